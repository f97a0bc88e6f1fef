package convert

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandform/sandform/schema"
)

// convertedRules converts rules in a new working directory, beside a file inc, and loads the result from a folder below.
func convertedRules(t *testing.T, rules, inc string, vars ...string) (Result, *schema.Sandbox, error) {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("HOME", "/home/user")
	write := func(name, text string) {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write("rules", rules)
	write("inc", inc)
	result, err := PySandboxes("rules")
	if err != nil {
		return result, nil, err
	}
	file := filepath.Join(t.TempDir(), "main.sf.hcl")
	write(file, string(result.HCL)+`sandbox "s" {}`+"\n")
	location := schema.Location{Dir: filepath.Dir(file), Files: []string{file}}
	config, err := schema.Load(location, schema.Options{Vars: vars, Runtimes: []string{schema.RuntimeProcess}})
	if err != nil {
		return result, nil, err
	}
	return result, config.Resources[0].Spec.Sandbox, nil
}

// granted spells a sandbox's files and environment, with CWD for the working directory.
func granted(s *schema.Sandbox) string {
	var words []string
	for kind, paths := range map[string][]schema.HostPath{"read": s.Filesystem.Read, "write": s.Filesystem.Write} {
		for _, path := range paths {
			words = append(words, kind+":"+string(path))
		}
	}
	for _, pattern := range s.Filesystem.Hide {
		words = append(words, fmt.Sprint("hide:", pattern))
	}
	for name, value := range s.Env {
		words = append(words, name+"="+value)
	}
	for _, name := range s.PassEnv {
		words = append(words, "pass:"+name)
	}
	for _, secret := range s.Secrets {
		words = append(words, "secret:"+secret.Name+"="+secret.FromEnv)
	}
	slices.Sort(words)
	here, _ := os.Getwd()
	return strings.ReplaceAll(strings.Join(words, " "), here, "CWD")
}

func TestPySandboxesGrantsNoMore(t *testing.T) {
	const include = "include \"inc\"\n"
	for name, test := range map[string]struct {
		rules, inc, vars      string
		grants, note, refusal string
		has, lacks            string // in the result
	}{
		"a value after a pass":    {rules: "env=A=${A}\nenv=A=fixed", grants: "A=fixed", note: "a later rule sets A"},
		"a value after a pattern": {rules: "env=A*=${A*}\nenv=AB=fixed", grants: "AB=fixed", note: "env=A*=${A*}: a later rule"},
		"a value after a secret":  {rules: "env=A=${B}\nenv=A=fixed", grants: "A=fixed"},
		"a secret after a pass":   {rules: "env=A=${A:-x}\nenv=A=${B}", grants: "secret:A=B"},
		"a pass after a value":    {rules: "env=A=fixed\nenv=A=${A}", grants: "A=fixed pass:A"},
		"a default after a value": {rules: "env=A=fixed\nenv=A=${A:-x}", grants: "A=x pass:A"},
		"? is no wildcard":        {rules: "env=A?=${A?}", note: "no wildcard"},
		"a dollar before a name":  {rules: "env=A=5$${B:-x}", grants: "A=5$x"},
		"unenv of a variable":     {rules: "env=K=${K}\nunenv=${U}", grants: "pass:K", note: "unenv=${U}: ", has: "# unenv=${U}"},

		"an included read in a write": {rules: "expose-rw=.\n" + include, inc: "expose-ro=./sub\nexpose-rw=/x", grants: "read:CWD/sub write:CWD"},
		"an included read alone":      {rules: include, inc: "expose-ro=./sub\nenv=A=${A}", has: `include "inc.hcl"`},
		"an included value":           {rules: "env=A=${A}\n" + include, inc: "env=A=fixed", has: `include "inc.hcl"`},
		"an overridden include":       {rules: include + "env=A=x", inc: "env=A=${A}", grants: "A=x", note: "rules:2 overrides inc:1", lacks: "inc.hcl"},
		"an include that is unset":    {rules: include + "unenv=A", inc: "env=A=${A}", note: "merge the two", lacks: "inc.hcl"},
		"an include that is denied":   {rules: include + "net=DENY|*|*|9000|IN", inc: "net=ALLOW|tcp|*|9000|IN", lacks: "inc.hcl"},
		"an include's own unenv":      {rules: include, inc: "env=A=${A}\nunenv=A\nnet=ALLOW|*|*|9000|*", has: "inc.hcl", lacks: "9000"},
		"an include by a variable":    {rules: `include "${F:-inc}"`, inc: "ignore=.env", grants: "hide:.env", lacks: "inc.hcl"},

		"this platform": {
			rules: "expose-rw=/a\ninclude-platform=linux \"inc\"", inc: "expose-ro=/a/b", grants: "read:/a/b write:/a", has: `platform = "linux"`,
		},
		"another platform":    {rules: "expose-rw=/a\ninclude-platform=win32 \"inc\"", inc: "expose-ro=/b", grants: "write:/a", has: `platform = "windows"`},
		"not a sys.platform":  {rules: `include-platform=windows "inc"`, note: "linux, darwin or win32", lacks: "inc.hcl"},
		"no platform":         {rules: `include-platform="inc"`, refusal: `include-platform=PLATFORM "FILE"`},
		"an unfinished quote": {rules: `include-platform=linux "inc`, refusal: `include-platform=PLATFORM "FILE"`},

		"HOME in a default":     {rules: "expose-ro=${X:-${HOME}/x}", grants: "read:/home/user/x"},
		"PWD in a default":      {rules: "expose-ro=${X:-${PWD}/x}", grants: "read:CWD/x"},
		"a variable in one":     {rules: "expose-ro=${X:-${Y:-/y}/x}", vars: "Y=/z", grants: "read:/z/x"},
		"two defaults":          {rules: "expose-rw=${D:-.}\nexpose-ro=${D:-/etc}", grants: "read:/etc write:CWD"},
		"an absolute value":     {rules: "expose-ro=${D:-.}", vars: "D=/abs", grants: "read:/abs"},
		"a relative value":      {rules: "expose-ro=${D:-/abs}\nexpose-ro=${E}", vars: "D=d E=e", grants: "read:CWD/d read:CWD/e"},
		"a value in the home":   {rules: "expose-ro=${D:-.}", vars: "D=~/d", grants: "read:~/d"},
		"an empty default":      {rules: "expose-ro=${Y:-}", note: "the path is empty", refusal: "path cannot be empty"},
		"an empty default, set": {rules: "expose-ro=${Y:-}", vars: "Y=/y", grants: "read:/y"},
		"no default":            {rules: "expose-ro=${D}/x\nenv=A=-${D}", refusal: "SF_VAR_D"},
		"a wrong reference":     {rules: "ignore=${A:=.env}", refusal: "${NAME:-DEFAULT}"},
		"too many references":   {rules: "env=A=" + strings.Repeat("${A:-", 101), refusal: "at most 100"},
		"a locked variable":     {rules: "learn=false\nexpose-ro=${D:-/d}", grants: "read:/d", note: "The lock refuses $SF_VAR_D", lacks: "now set by"},
		"a locked one, set":     {rules: "learn=false\nexpose-ro=${D:-/d}", vars: "D=/", refusal: "validation"},

		"CR line ends":        {rules: "# rules\rlearn=false\rexpose-ro=/a\r", grants: "read:/a", has: "locked"},
		"a doubtful line end": {rules: "# rules\u2028learn=false", refusal: "may or may not end the line"},
		"a close comment":     {rules: "ignore=.env#secrets\nenv=A='#'", grants: "A='#' hide:.env"},
		"a star in a path":    {rules: "ignore=/a/*.pem\nignore=/b/key*", grants: "hide:/a/**/*.pem hide:/b/key*"},
	} {
		t.Run(name, func(t *testing.T) {
			result, sandbox, err := convertedRules(t, test.rules, test.inc, strings.Fields(test.vars)...)
			switch {
			case (err != nil) != (test.refusal != "") || err != nil && !strings.Contains(err.Error(), test.refusal):
				t.Errorf("the error is %v, not %q", err, test.refusal)
			case err == nil && granted(sandbox) != test.grants:
				t.Errorf("it grants %q, not %q", granted(sandbox), test.grants)
			}
			if notes := strings.Join(result.Notes, "\n"); !strings.Contains(notes, test.note) {
				t.Errorf("the notes lack %q:\n%s", test.note, notes)
			}
			if text := string(result.HCL); !strings.Contains(text, test.has) || test.lacks != "" && strings.Contains(text, test.lacks) {
				t.Errorf("it should have %q and lack %q", test.has, test.lacks)
			}
			if t.Failed() {
				t.Logf("%s", result.HCL)
			}
		})
	}
}

// TestPySandboxesLeaksNoVariable plays rules in order, as py-sandboxes does, on a host that sets every variable.
func TestPySandboxesLeaksNoVariable(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		var rules []string
		holds := map[string]string{} // which of the host's variables each of the sandbox's has
		name := rapid.SampledFrom([]string{"A", "AB", "B"})
		for range rapid.IntRange(1, 6).Draw(r, "rules") {
			to, from := name.Draw(r, "to"), name.Draw(r, "from")
			switch rapid.IntRange(0, 3).Draw(r, "kind") {
			case 0:
				rules, holds[to] = append(rules, "env="+to+"=${"+from+"}"), from
			case 1:
				rules, holds[to] = append(rules, "env="+to+"=fixed"), ""
			case 2:
				rules, holds[to] = append(rules, "unenv="+to), ""
			case 3:
				rules, holds["A"], holds["AB"] = append(rules, "env=A*=${A*}"), "A", "AB"
			}
		}
		result, sandbox, err := convertedRules(t, strings.Join(rules, "\n"), "")
		if err != nil {
			r.Fatalf("%v\n%s", err, result.HCL)
		}
		for _, passed := range strings.Fields(strings.Replace(strings.Join(sandbox.PassEnv, " "), "A*", "A AB", 1)) {
			if holds[passed] != passed {
				r.Fatalf("%q passes %s", rules, passed)
			}
		}
		for _, secret := range sandbox.Secrets {
			if holds[secret.Name] != secret.FromEnv {
				r.Fatalf("%q passes %s as %s", rules, secret.FromEnv, secret.Name)
			}
		}
	})
}
