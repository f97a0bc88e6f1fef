package audit

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"

	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/schema"
)

const worker = schema.Address("sandbox.worker")

func fileAt(path, content string) File {
	return File{Path: scan.Text(path), Change: Added, Type: scan.Regular, Mode: "0644", Owner: "1:1", SHA256: content}
}

func drawSnapshot(t *rapid.T) Snapshot {
	var s Snapshot
	for _, name := range []string{"/a", "/b\xff\n", `/c\x41"`} {
		if content := rapid.SampledFrom([]string{"", "1", "2"}).Draw(t, "content"); content != "" {
			s.Files = append(s.Files, fileAt(name, content))
		}
		if rapid.Bool().Draw(t, "runs") {
			s.Processes = append(s.Processes, Process{Name: scan.Text(name), Path: "/bin/x", Identity: "7"})
			s.Ports = append(s.Ports, Port{Protocol: "tcp", Number: uint16(len(name)), Address: "::", Identity: "8"})
		}
		if rapid.Bool().Draw(t, "named") {
			s.Globals, s.Altered = append(s.Globals, Name(name)), append(s.Altered, Patch{Name("Array." + name), rapid.SampledFrom([]string{"1", "2"}).Draw(t, "patch")})
		}
	}
	return s
}

func TestEachInstanceKeepsItsOwnApproval(t *testing.T) {
	dir := t.TempDir()
	instances := []schema.Address{worker + `["a"]`, worker + `["b\n"]`, worker + "[2]"}
	rapid.Check(t, func(t *rapid.T) {
		approved := map[schema.Address]Snapshot{}
		for _, address := range instances {
			approved[address] = drawSnapshot(t)
		}
		b := NewBaseline(approved)
		for _, address := range rapid.SliceOfN(rapid.SampledFrom(instances), 0, 3).Draw(t, "accepted") {
			approved[address] = drawSnapshot(t)
			b.Accept(address, approved[address])
		}
		if err := b.Save(dir, instances[0]); err != nil {
			t.Fatal(err)
		}
		loaded, err := Load(dir, instances[1])
		if err != nil {
			t.Fatal(err)
		}
		for address, snapshot := range approved {
			if got, want := loaded.approved(address), insideOf(snapshot); !got.minus(want).empty() || !want.minus(got).empty() {
				t.Fatalf("%s: got %+v, want %+v", address, got, want)
			}
		}
	})
}

func TestSaveWritesOneEntryALine(t *testing.T) {
	dir := t.TempDir()
	shared := Snapshot{Files: []File{fileAt("/b", "2"), fileAt("/a", "1")}}
	b := NewBaseline(map[schema.Address]Snapshot{worker + "[0]": shared, worker + "[1]": shared})
	b.Accept(worker+"[1]", Snapshot{Files: shared.Files[1:], Ports: []Port{{Protocol: "tcp", Number: 80, Address: "::"}}})
	if err := b.Save(dir, worker); err != nil {
		t.Fatal(err)
	}
	const want = `{
  "version": 1,
  "files": [
    {"path":"/a","change":"added","type":"file","mode":"0644","owner":"1:1","sha256":"1"},
    {"path":"/b","change":"added","type":"file","mode":"0644","owner":"1:1","sha256":"2"}
  ],
  "instances": {
    "sandbox.worker[1]": {
      "ports": [
        {"protocol":"tcp","port":80,"address":"::"}
      ],
      "without": {
        "files": [
          {"path":"/b","change":"added","type":"file","mode":"0644","owner":"1:1","sha256":"2"}
        ]
      }
    }
  }
}
`
	if got, err := os.ReadFile(filepath.Join(dir, "baselines", "sandbox.worker.json")); string(got) != want {
		t.Errorf("%v\n%s", err, got)
	}
}

func TestLoadNamesTheLineOfAMistake(t *testing.T) {
	dir := t.TempDir()
	if b, err := Load(dir, worker); b != nil || err != nil {
		t.Fatalf("with no file: %v, %v", b, err)
	}
	if err := new(Baseline).Save(dir, worker); err != nil {
		t.Fatal(err)
	}
	const head = "{\n\"version\": 1,\n"
	for text, says := range map[string]string{
		"":                                    ":1: unexpected end",
		"[]":                                  ":1: a baseline is an object",
		"{\n\"version\": 2, \"new\": 1}":      ":2: this baseline has version 2",
		head + "<<<<<<< HEAD\n":               ":3: invalid character",
		head + `"flies": []}`:                 `:3: unknown field "flies"`,
		head + `"files": {}}`:                 ":3: expected [",
		head + "\"ports\": [\n{\"port\":1}]}": ":4: a port needs",
		head + "\"files\": [\n{\"path\":\"/a\",\"change\":\"removed\"},\n{\"path\":\"a\"}]}": `:5: "a" is not a clean`,
		"\xef\xbb\xbf{\r\n\"version\": 1,\r\n\"files\": [\r\n{\"size\":1}]}":                 `:4: unknown field "size"`,
	} {
		if err := os.WriteFile(Path(dir, worker), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(dir, worker); err == nil || !strings.Contains(err.Error(), "sandbox.worker.json"+says) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
