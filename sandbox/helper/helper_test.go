package helper_test

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sandform/sandform/sandbox/helper"
)

func tinySource(body string) fstest.MapFS {
	return fstest.MapFS{"sandbox/helper/program/main.go": {Data: []byte("package main\nfunc main() {" + body + "}\n")}}
}

func TestVersionFollowsTheSourceButNotItsTests(t *testing.T) {
	tested := tinySource("")
	tested["sandbox/helper/program/main_test.go"] = &fstest.MapFile{Data: []byte("package main")}
	plain := helper.New(tinySource("")).Version()
	if helper.New(tested).Version() != plain || helper.New(tinySource("println()")).Version() == plain {
		t.Error("the version does not follow the source alone")
	}
}

func TestBinaryIsCompiledOnceWhateverTheGoSettings(t *testing.T) {
	buildCache, err := exec.Command("go", "env", "GOCACHE").Output()
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{
		"GOCACHE": strings.TrimSpace(string(buildCache)), "XDG_CACHE_HOME": t.TempDir(), "HOME": t.TempDir(),
		"GOFLAGS": "-mod=vendor -race", "GOOS": "plan9", "GOWORK": "/nowhere/go.work", "GO111MODULE": "off", "CGO_ENABLED": "1",
	} {
		t.Setenv(name, value)
	}
	binary, err := helper.New(tinySource("")).Binary(t.Context(), "arm64")
	if err != nil {
		t.Fatal(err)
	}
	if file, err := elf.NewFile(bytes.NewReader(binary)); err != nil || file.Machine != elf.EM_AARCH64 || file.Section(".interp") != nil {
		t.Errorf("not a static arm64 program: %v", err)
	}

	t.Setenv("PATH", t.TempDir())
	if again, err := helper.New(tinySource("")).Binary(t.Context(), "arm64"); err != nil || !bytes.Equal(again, binary) {
		t.Errorf("it was not cached: %v", err)
	}
	if _, err := helper.New(os.DirFS("../..")).Binary(t.Context(), "riscv64"); err == nil || !strings.Contains(err.Error(), "install Go") {
		t.Errorf("with no go command: %v", err)
	}
}
