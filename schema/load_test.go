package schema

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"
	"golang.org/x/text/encoding/unicode"
)

const projectBlock = "project { name = \"p\" }\n"

// load writes files into a new folder and loads it.
func load(t testing.TB, files map[string]string, options Options) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for i, name := range options.VarFiles {
		options.VarFiles[i] = filepath.Join(dir, name)
	}
	location, err := Find(dir, true, "")
	if err != nil {
		t.Fatal(err)
	}
	options.Runtimes = []string{RuntimeDocker, RuntimeProcess}
	return Load(location, options)
}

func mustLoad(t testing.TB, files map[string]string, options Options) *Config {
	t.Helper()
	config, err := load(t, files, options)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func mainFile(text string) map[string]string {
	return map[string]string{"main.sf.hcl": projectBlock + text}
}

func outputsOf(t *testing.T, config *Config) map[string]string {
	t.Helper()
	outputs, err := config.Outputs(func(Address) (Subject, bool) { return Subject{}, false })
	if err != nil {
		t.Fatal(err)
	}
	spelled := map[string]string{}
	for _, output := range outputs {
		text, err := ctyjson.SimpleJSONValue{Value: cty.UnknownAsNull(output.Value)}.MarshalJSON()
		if err != nil {
			t.Fatal(err)
		}
		spelled[output.Name] = string(text)
	}
	return spelled
}

func TestVariablesTakeTheStrongestSource(t *testing.T) {
	files := mainFile(`output "all" { value = [var.a, var.b, var.c, var.d, var.e] }` + "\n")
	for _, name := range "abcde" {
		files["main.sf.hcl"] += fmt.Sprintf("variable \"%c\" { default = \"default\" }\n", name)
		if name > 'a' {
			t.Setenv(VariablePrefix+string(name), "env")
		}
	}
	files["x.auto.sfvars"] = "c = \"auto\"\nd = \"auto\"\ne = \"auto\"\n"
	files["named.json"] = `{"d": "file", "e": "file"}`
	config := mustLoad(t, files, Options{VarFiles: []string{"named.json"}, Vars: []string{"e=fl=ag"}})
	if got, want := outputsOf(t, config)["all"], `["default","env","auto","file","fl=ag"]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestVariableTypes(t *testing.T) {
	files := mainFile(`
variable "v" {
  type = list(object({ port = number, open = optional(bool, true) }))
  validation {
    condition     = length(var.v) < 2
    error_message = "One at most, not ${length(var.v)}."
  }
}
output "v" { value = var.v }`)
	config := mustLoad(t, files, Options{Vars: []string{`v=[{port = "80"}]`}})
	if got, want := outputsOf(t, config)["v"], `[{"open":true,"port":80}]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if again := mustLoad(t, files, Options{Saved: config.Variables}); !cmp.Equal(outputsOf(t, again), outputsOf(t, config)) {
		t.Error("the saved value differs")
	}
	for assignment, want := range map[string]string{
		`v=[{port = 1}, {port = 2}]`: "One at most, not 2.",
		`v=[{port = "x"}]`:           "a number is required",
		`v=[`:                        "write it as in HCL",
		`w=1`:                        `Did you mean "v"?`,
		`v`:                          "Write -var NAME=VALUE",
	} {
		if _, err := load(t, files, Options{Vars: []string{assignment}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", assignment, err, want)
		}
	}
	if _, err := load(t, files, Options{}); err == nil || !strings.Contains(err.Error(), "No value for var.v") {
		t.Errorf("got %v", err)
	}
	mustLoad(t, files, Options{AllowUnset: true})
}

func TestErrorsWithholdSensitiveValues(t *testing.T) {
	const declaration = "variable \"token\" {\n type = string\n sensitive = true\n}\n"
	for name, files := range map[string]map[string]string{
		"function": {"main.sf.hcl": `locals { x = file(var.token) }`},
		"key":      {"main.sf.hcl": `locals { x = { for k in [var.token, var.token] : k => 1 } }`},
		"for_each": {"main.sf.hcl": `volume "v" { for_each = toset([var.token]) }`},
		"message":  {"main.sf.hcl": "output \"o\" {\n value = 1\n precondition {\n condition = false\n error_message = var.token\n}\n}"},
		"output":   {"main.sf.hcl": `output "o" { value = upper(var.token) }`},
		"syntax":   {"x.auto.sfvars": `token = hush"`},
		"bare":     {"x.auto.sfvars": `token = hush()`},
	} {
		t.Setenv("SF_VAR_token", "hush")
		files["main.sf.hcl"] = projectBlock + declaration + files["main.sf.hcl"]
		if _, err := load(t, files, Options{}); err == nil || strings.Contains(strings.ToLower(err.Error()), "hush") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestFunctions(t *testing.T) {
	for expression, want := range map[string]string{
		`file("text")`:                                                  `"a\nb\n"`,
		`filebase64("text")`:                                            `"77u/YQ0KYg0K"`,
		`[fileexists("text"), fileexists("no")]`:                        `[true,false]`,
		`fileset(path.module, "te*")`:                                   `["template","text"]`,
		`templatefile("template", { names = ["x", "y"] })`:              `"X;Y;"`,
		`[try(local.none.x, "fallback"), can(tonumber("x"))]`:           `["fallback",false]`,
		`[bytes("512m"), bytes("512MiB"), bytes("512 MB")]`:             `[536870912,536870912,536870912]`,
		`duration("1m30s")`:                                             `90`,
		`base64decode(base64encode("é"))`:                               `"é"`,
		`substr(sha256("abc"), 0, 8)`:                                   `"ba7816bf"`,
		`yamldecode("a: [1]")`:                                          `{"a":[1]}`,
		`jsondecode(jsonencode({ a = null }))`:                          `{"a":null}`,
		`[length("né"), length({ a = 1 }), length([1, 2])]`:             `[2,1,2]`,
		`[replace("a.b", ".", "-"), replace("ab", "/a|b/", "x")]`:       `["a-b","xx"]`,
		`[coalesce("", null, "c"), one([]), one(["x"])]`:                `["c",null,"x"]`,
		`[lookup({ a = 1 }, "b", null), lookup({ a = 1 }, "a")]`:        `[null,1]`,
		`[index(["a", "b"], "b"), sum([1, 2.5])]`:                       `[1,3.5]`,
		`[alltrue([]), alltrue([true, false]), anytrue([false, true])]`: `[true,false,true]`,
		`transpose({ a = ["x", "y"], b = ["x"] })`:                      `{"x":["a","b"],"y":["a"]}`,
		`length(setproduct([1, 2], ["a", "b"]))`:                        `4`,
		`[startswith("ab", "a"), strcontains("ab", "c")]`:               `[true,false]`,
		`nonsensitive(sensitive("x"))`:                                  `"x"`,
	} {
		files := mainFile("locals { none = {} }\noutput \"o\" { value = " + expression + " }")
		files["text"], files["template"] = "\ufeffa\r\nb\r\n", "%{ for name in names }${upper(name)};%{ endfor }"
		if got := outputsOf(t, mustLoad(t, files, Options{}))["o"]; got != want {
			t.Errorf("%s = %s, want %s", expression, got, want)
		}
	}
}

const repeated = `
volume "v" { count = 2 }
sandbox "s" {
  for_each = { "a b" = 1 }
  image    = "busybox"
  dynamic "mount" {
    for_each = volume.v
    iterator = it
    content {
      volume = it.value
      target = "/v${it.key + each.value}"
    }
  }
  dynamic "secret" {
    for_each = toset(["A"])
    labels   = [secret.key]
    content { from_env = secret.value }
  }
  dynamic "health" {
    for_each = []
    content { command = [health.value] }
  }
}
`

const repeatedJSON = `{
  "project": {"name": "p"},
  "volume": {"v": {"count": 2}},
  "sandbox": {"s": {
    "for_each": {"a b": 1}, "image": "busybox", "depends_on": ["volume.v"],
    "mount": [{"volume": "${volume.v[1]}", "target": "/v2"}, {"volume": "${volume.v[0]}", "target": "/v1"}],
    "secret": {"A": {"from_env": "A"}}
  }}
}`

func TestEveryFormOfAFileReadsTheSame(t *testing.T) {
	clean := mustLoad(t, mainFile(repeated), Options{}).Resources[2]
	want := []Mount{{Target: "/v1", Volume: "volume.v[0]"}, {Target: "/v2", Volume: "volume.v[1]"}}
	if s := clean.Spec.Sandbox; clean.Address != `sandbox.s["a b"]` || !cmp.Equal(s.Mounts, want) || s.Secrets[0].Name != "A" || s.Health != nil {
		t.Fatalf("got %s: %+v", clean.Address, s)
	}

	windows := strings.ReplaceAll(projectBlock+repeated, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(repeatedJSON)
	for name, text := range map[string]string{
		"crlf.sf.hcl": windows, "bom.sf.hcl": "\ufeff" + windows, "utf16.sf.hcl": little, "plain.sf.json": repeatedJSON, "utf16.sf.json": big,
	} {
		got := mustLoad(t, map[string]string{name: text}, Options{}).Resources[2]
		if differences := Diff(clean.Spec, got.Spec); differences != nil || !cmp.Equal(got.DependsOn, []Address{"volume.v"}) {
			t.Errorf("%s: %+v, needs %v", name, differences, got.DependsOn)
		}
	}
}

func TestLimitsAreRefused(t *testing.T) {
	nest := func(open, shut string, depth int) string {
		return strings.Repeat(open, depth) + "1" + strings.Repeat(shut, depth)
	}
	local := func(value string) map[string]string { return mainFile("locals {\n x = " + value + "\n}\n") }
	for name, test := range map[string]struct {
		files map[string]string
		want  string
	}{
		"size":         {mainFile(strings.Repeat("#\n", 9<<20)), "larger than the limit of 16 MiB"},
		"brackets":     {local(nest("[", "]", 200)), "Nested too deeply"},
		"many":         {local(strings.Repeat("(", 15<<20)), "Nested too deeply"},
		"negations":    {local(nest("-", "", 1<<20)), "Nested too deeply"},
		"conditionals": {local(nest("true ? 1 : ", "", 1000)), "Nested too deeply"},
		"sums":         {local(nest("1 + ", "", 1<<20)), "Nested too deeply"},
		"directives":   {local(`"` + nest("%{ if true }", "%{ endif }", 300) + `"`), "Nested too deeply"},
		"json":         {map[string]string{"a.sf.json": `{"locals": {"x": ` + nest("[", "]", 1<<20) + "}}"}, "Nested too deeply"},
		"json text":    {map[string]string{"a.sf.json": `{"locals": {"x": "${` + nest("(", ")", 300) + `}"}}`}, "Nested too deeply"},
		"count":        {mainFile(`volume "v" { count = 1e12 }`), "Too many instances"},
		"in all":       {mainFile("volume \"v\" { count = 60000 }\nnetwork \"n\" { count = 40001 }"), "Too many instances"},
		"product":      {local("setproduct(range(1000), range(1000), range(1000))"), "over 100,000"},
	} {
		if _, err := load(t, test.files, Options{}); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %.300v, want %s", name, err, test.want)
		}
	}
	mustLoad(t, local(nest("[", "]", 199)), Options{})
	mustLoad(t, local("["+strings.Repeat("true ? -1 : 2,\n", 1000)+"]"), Options{})
}

func TestWaiverHoldsThroughItsLastDay(t *testing.T) {
	waiver := Waiver{Expires: "2027-06-30"}
	last := time.Date(2027, 6, 30, 23, 59, 59, 0, time.UTC)
	if waiver.Expired(last) || !waiver.Expired(last.Add(time.Second)) {
		t.Error("it should expire at the end of the day, in UTC")
	}
}
