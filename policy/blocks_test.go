package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
	"github.com/sandform/sandform/schema"
)

func TestARememberedVerdictIsTheEvaluatedOne(t *testing.T) {
	conditions := []string{
		`self.limits.memory < bytes("2GiB")`, `self["limits"]["pids"] > 64`, `self.limits[lower("PIDS")] > 64`, `self.limits.timeout == null`,
		`self.limits.timeout < 5`, `can(self.env.A)`, `self.env.A == "1"`, `self.health == null`, `try(self.health.retries, 0) < 2`,
		`self.user != "0:0"`, `endswith(self.address, "1")`, `lookup(self, "restart") == "no"`, `length(self.mount[*].target) == 0`,
		`length(self.filesystem.binds) == 0`, `length(keys(self.filesystem)) > 0`, `true`,
	}
	settings := [][]string{
		{`image = "x"`}, {`env = { A = 1 }`, `env = { A = 2 }`}, {`user = "root"`, `user = "5"`}, {`restart = "always"`},
		{`limits { memory = "4GiB" }`, `limits { pids = 32 }`, `limits { timeout = 1 }`},
		{`health { command = ["true"] }`}, {"mount {\ntmpfs = 1024\ntarget = \"/t\"\n}"},
	}
	file := filepath.Join(t.TempDir(), "main.sf.hcl")
	rapid.Check(t, func(t *rapid.T) {
		var text strings.Builder
		condition := strings.Join(rapid.SliceOfN(rapid.SampledFrom(conditions), 1, 2).Draw(t, "conditions"), " || ")
		fmt.Fprintf(&text, "project { name = \"p\" }\npolicy \"p\" {\ncondition = %s\nerror_message = self.address\n}\n", condition)
		for i := range 8 {
			fmt.Fprintf(&text, "sandbox \"s%d\" {\n", i)
			for _, choices := range settings {
				text.WriteString(rapid.SampledFrom(append([]string{""}, choices...)).Draw(t, "setting") + "\n")
			}
			text.WriteString("}\n")
		}
		if err := os.WriteFile(file, []byte(text.String()), 0o644); err != nil {
			t.Fatal(err)
		}
		config, err := schema.Load(schema.Location{Dir: filepath.Dir(file), Files: []string{file}}, schema.Options{Runtimes: []string{"docker", "process"}})
		if err != nil {
			t.Fatal(err)
		}
		judge := judgeBy(config.Policies[0])
		for _, s := range declaredSubjects(config) {
			if got, want := judge(s), evaluate(config.Policies[0], s); !reflect.DeepEqual(got, want) {
				t.Fatalf("%s: %v, but evaluating gives %v\n%s", s.address, got, want, &text)
			}
		}
	})
}
