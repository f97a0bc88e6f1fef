package schema

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"testing"

	"github.com/sandform/sandform/internal/bounded"
)

func FuzzLoad(f *testing.F) {
	examples, _ := filepath.Glob("../examples/*/*.sf.hcl")
	for _, example := range examples {
		text, _ := os.ReadFile(example)
		f.Add(string(text), false)
	}
	f.Add(projectBlock+`variable "v" { default = ["a"] }
locals { a = "%{for x in var.v}${upper(x)}%{endfor}" }
volume "v" {}
sandbox "s" {
  for_each = toset(var.v)
  image = "a:1"
  user = "1:2"
  env = { A = local.a }
  limits { memory = "1.5GiB" }
  network { publish = ["[::1]:80:8080/udp"] }
  dynamic "mount" {
    for_each = [1]
    content { target = "/t${mount.value}" }
  }
}
moved {
  from = sandbox.old[0]
  to = sandbox.s["a"]
}`, false)
	f.Add(`{"project":{"name":"p"},"sandbox":{"s":{"image":"a:${1}","network":{"allow":["a.test:1"]},"limits":{"timeout":"1m"}}}}`, true)
	// These could read any file of this machine, or ask for work by a number.
	unbounded := regexp.MustCompile(`\b(include|(template)?file(base64|sha256|set|exists)?|from_file|module|script|signers|seccomp|count|range)\b|\\u`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string, isJSON bool) {
		if unbounded.MatchString(text) {
			return
		}
		bounded.Check(t, len(text))
		path := filepath.Join(dir, map[bool]string{false: "main.sf.hcl", true: "main.sf.json"}[isJSON])
		loaded := func(text []byte) (*Config, error) {
			if err := os.WriteFile(path, text, 0o600); err != nil {
				t.Fatal(err)
			}
			return Load(Location{Dir: dir, Files: []string{path}}, Options{Runtimes: []string{RuntimeDocker, RuntimeProcess, RuntimeJS}})
		}
		config, err := loaded([]byte(text))
		if err != nil {
			if err.Error() == "" {
				t.Fatal("it is refused with no reason")
			}
			return
		} else if isJSON {
			return
		}
		formatted, err := Format(path)
		if err != nil {
			t.Fatalf("it loads, and cannot be formatted: %v", err)
		}
		again, err := loaded(formatted)
		if err != nil || len(again.Resources) != len(config.Resources) {
			t.Fatalf("formatted, it no longer loads as it did: %v\n%s", err, formatted)
		}
		for i, resource := range config.Resources {
			if !reflect.DeepEqual(resource.Spec, again.Resources[i].Spec) {
				t.Fatalf("formatting changes %s:\n%s", resource.Address, formatted)
			}
		}
	})
}
