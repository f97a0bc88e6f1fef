package convert

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
	"github.com/sandform/sandform/schema"
)

func TestTextStaysText(t *testing.T) {
	awkward := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"$", "{", "}", "%", `"`, `\`, "\n", "\x1b", "~", "a", " ", "é"})).Draw(t, "parts"), "")
	})
	rapid.Check(t, func(t *rapid.T) {
		before, after := awkward.Draw(t, "before"), awkward.Draw(t, "after")
		spelled := variables{byName: map[string]*variable{}}.expr(escaped(before) + "${X}" + escaped(after))
		parsed, diagnostics := hclsyntax.ParseExpression([]byte(spelled), "", hcl.InitialPos)
		if diagnostics.HasErrors() {
			t.Fatalf("%s: %v", spelled, diagnostics)
		}
		value, diagnostics := parsed.Value(&hcl.EvalContext{Variables: map[string]cty.Value{"var": cty.ObjectVal(map[string]cty.Value{"X": cty.StringVal("x")})}})
		if diagnostics.HasErrors() || value.AsString() != before+"x"+after {
			t.Fatalf("%s comes to %#v: %v", spelled, value, diagnostics)
		}
	})
}

const interpolated = `services:
  a:
    image: x
    command: run ${FLAGS} --name="${NAME:-two words}" '$$HOME' a\ b "c\"d\n" $NAME"s" "" && never
    entrypoint: [sh, "${UNSET:-${NAME}}", "$${literal}", "%{ if }"]
    env_file: values.env
    environment:
      ALTERNATIVE: ${NAME:+yes}${UNSET:+no}
      DEFAULTS: ${UNSET:-one} ${UNSET-two} ${ALWAYS:-same}
      REQUIRED: ${NAME:?say it}
      COST: 5$$${NAME}
      NUMBER: 1.5
      OVERRIDDEN: here
`

const envFile = `# a comment
export PLAIN=a b # another
OVERRIDDEN=there
DOUBLE="one\ntwo \"${NAME}\" \$NAME"
SINGLE='${NAME} \n'
LINES="one
two"
HASH=a#b
EMPTY=
`

// TestAgreesWithCompose holds the result's values to those that Compose itself works out.
func TestAgreesWithCompose(t *testing.T) {
	if _, err := exec.LookPath("docker-compose"); err != nil {
		t.Skip("no docker-compose; run scripts/test-tools")
	}
	dir := t.TempDir()
	write := func(name string, text []byte) string {
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o644); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	write("values.env", []byte(envFile))
	file := write("compose.yaml", []byte(interpolated))
	result, err := Compose(t.Context(), file)
	if err != nil {
		t.Fatal(err)
	}
	vars := []string{"FLAGS=-a  -b", "NAME=n"}
	config, err := schema.Load(schema.Location{Dir: dir, Files: []string{write("main.sf.hcl", result.HCL)}}, schema.Options{Vars: vars, Runtimes: []string{schema.RuntimeDocker}})
	if err != nil {
		t.Fatalf("%v\n%s", err, result.HCL)
	}

	type service struct {
		Command, Entrypoint []string
		Environment         map[string]string
	}
	command := exec.CommandContext(t.Context(), "docker-compose", "-f", file, "config", "--format", "json")
	command.Env = vars
	output, err := command.Output()
	var model struct{ Services struct{ A service } }
	if err != nil || json.Unmarshal([]byte(strings.ReplaceAll(string(output), "$$", "$")), &model) != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	s := config.Resources[len(config.Resources)-1].Spec.Sandbox
	if diff := cmp.Diff(model.Services.A, service{s.Command, s.Entrypoint, s.Env}, cmpopts.EquateEmpty()); diff != "" || len(s.Env) != 12 {
		t.Errorf("%s\n%s", diff, result.HCL)
	}
}
