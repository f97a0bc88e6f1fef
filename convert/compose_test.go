package convert

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
	"github.com/sandform/sandform/sandbox"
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

// convertedCompose converts a Compose file that has an env_file, values.env, and returns the file's path too.
func convertedCompose(t *testing.T, compose, values string) (Result, string) {
	if _, err := exec.LookPath("docker-compose"); err != nil {
		t.Skip("no docker-compose; run scripts/test-tools")
	}
	dir := t.TempDir()
	written(t, dir, "values.env", values)
	file := written(t, dir, "compose.yaml", compose)
	result, err := Compose(t.Context(), file)
	if err != nil {
		t.Fatal(err)
	}
	return result, file
}

func written(t *testing.T, dir, name, text string) string {
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, name)
}

// specsOf loads a result.
func specsOf(t *testing.T, result Result, vars ...string) map[schema.Address]schema.Spec {
	dir := t.TempDir()
	location := schema.Location{Dir: dir, Files: []string{written(t, dir, "main.sf.hcl", string(result.HCL))}}
	config, err := schema.Load(location, schema.Options{Vars: vars, Runtimes: []string{schema.RuntimeDocker}})
	if err != nil {
		t.Fatalf("%v\n%s", err, result.HCL)
	}
	specs := map[schema.Address]schema.Spec{}
	for _, r := range config.Resources {
		specs[r.Address] = r.Spec
	}
	return specs
}

func TestNothingChangesInSilence(t *testing.T) {
	result, _ := convertedCompose(t, `services:
  db:
    build: {context: ., args: [VERSION, GIVEN=1]}
    volumes: [/data, "./a:/b:${MODE:-ro}", {type: tmpfs, target: /t, read_only: true}]
    networks: [back]
    environment: {URL: "postgres://me:${PW}@db/x", OTHER: "${API_TOKEN}", PASSWORD: "${SHOWN}"}
    command: [run, "${SHOWN}"]
    env_file: values.env
  web: {image: x, scale: 2, volumes: ["db-data:/data", /cache]}
volumes: {db-data: {}}
networks: {back: {internal: "${CLOSED:-true}"}}
`, "DB_PASSWORD=hunter2\nCONNECTION=db hunter2\n")
	for _, want := range []string{"a variable in its mode", "read_only is not carried over", "replicas now share", "var.SHOWN may be a secret"} {
		if !strings.Contains(strings.Join(result.Notes, "\n"), want) {
			t.Errorf("no note says %q: %q", want, result.Notes)
		}
	}
	if strings.Contains(string(result.HCL), "hunter2") {
		t.Errorf("a secret of the env_file is written:\n%s", result.HCL)
	}
	vars := []string{"PW=a", "API_TOKEN=b", "SHOWN=c"}
	usual, other := specsOf(t, result, vars...), specsOf(t, result, append(vars, "VERSION=2", "CLOSED=false")...)
	db := usual["sandbox.db"].Sandbox
	if slices.ContainsFunc(usual["sandbox.web[0]"].Sandbox.Mounts, func(m schema.Mount) bool { return slices.Contains(db.Mounts, m) }) {
		t.Errorf("an anonymous volume has become a shared one:\n%s", result.HCL)
	}
	got := fmt.Sprint(usual["image.db"].Image.Build.Args, other["image.db"].Image.Build.Args, db.Network.Allow, other["sandbox.db"].Sandbox.Network.Allow, db.Env)
	if want := "map[GIVEN:1] map[GIVEN:1 VERSION:2] [] [*] map[PASSWORD:c]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAContainersSecretsAreNotWritten(t *testing.T) {
	spec := &schema.Sandbox{
		Image: "x", User: "1", Env: map[string]string{"TOKEN": "secret0"},
		Command: []string{"run", "--password=secret1", "--requirepass", "secret2", "--token=secret0", "--port", "80", "a=b"},
		Labels:  map[string]string{"db.password": "secret3", "db-password": "secret4", "url": "https://me:secret5@host", "team": "red"},
		Health:  &schema.Health{Command: []string{"ping", "redis://:secret6@host"}, Interval: 1e9, Timeout: 1e9, Retries: 1},
		Mounts:  []schema.Mount{{Target: "/data", Volume: strings.Repeat("a", 64)}, {Target: "/other", Volume: "data"}},
	}
	result := Container(&sandbox.Container{Name: "c", Spec: spec}, schema.ImageConfig{})
	if text := fmt.Sprint(string(result.HCL), result.Notes); regexp.MustCompile(`secret\d`).MatchString(text) {
		t.Fatal(text)
	}
	s := specsOf(t, result, "TOKEN=secret0", "command_1=secret1", "command_3=secret2", "label_db_password=secret4", "label_db_password_=secret3",
		"label_url=https://me:secret5@host", "health_1=redis://:secret6@host")["sandbox.c"].Sandbox
	if !slices.Equal(s.Command, spec.Command) || !maps.Equal(s.Labels, spec.Labels) || s.Mounts[0].Volume == s.Mounts[1].Volume {
		t.Errorf("%s", result.HCL)
	}
}

// TestAgreesWithCompose holds the result's values to those that Compose itself works out.
func TestAgreesWithCompose(t *testing.T) {
	result, file := convertedCompose(t, interpolated, envFile)
	vars := []string{"FLAGS=-a  -b", "NAME=n"}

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
	s := specsOf(t, result, vars...)["sandbox.a"].Sandbox
	if diff := cmp.Diff(model.Services.A, service{s.Command, s.Entrypoint, s.Env}, cmpopts.EquateEmpty()); diff != "" || len(s.Env) != 12 {
		t.Errorf("%s\n%s", diff, result.HCL)
	}
}
