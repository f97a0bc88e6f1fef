package schema

import (
	"encoding/json"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandform/sandform/audit/scan"
)

func accessOf(differences []Difference) Access {
	access := Same
	for _, d := range differences {
		access = access.And(d.Access)
	}
	return access
}

// expand lets a case be one line: a semicolon is a line break.
func expand(text string) string {
	return strings.NewReplacer(";", "\n", "{", "{\n", "}", "\n}\n").Replace(text)
}

func TestAccessGoesByMeaning(t *testing.T) {
	specOf := func(rules string) Spec {
		resources := mustLoad(t, mainFile("volume \"v\" {}\nsandbox \"s\" {\n"+expand(rules)+"\n}"), Options{}).Resources
		return resources[len(resources)-1].Spec
	}
	allow := func(rules string) string { return "network {allow = [" + rules + "]}" }
	files := func(rules string) string { return "filesystem {" + rules + "}" }
	token := func(hosts string) string { return `credential "T" {from_env = "TOKEN"; hosts = [` + hosts + `]}` }
	for _, c := range []struct {
		before, after string
		access, back  Access
	}{
		{allow(`"*.a.test:443"`), allow(`"b.a.test:443"`), Narrows, Widens},
		{allow(`"*.a.test:443"`), allow(`"*.a.test:443", "*.b.a.test:443"`), Same, Same},
		{allow(`"*.a.test:443"`), allow(`"a.test:443"`), Widens, Widens},
		{allow(`"*"`), allow(`"a.test:443", "192.0.2.0/24:80/udp"`), Narrows, Widens},
		{allow(`"*"`), allow(`"10.0.0.1:443"`), Widens, Widens},
		{allow(`"*"`), allow(`"192.0.2.1:53"`), Widens, Widens},
		{allow(`"10.0.0.0/8:*"`), allow(`"10.1.0.0/16:80"`), Narrows, Widens},
		{allow(`"0.0.0.0/0:*"`), allow(`"127.0.0.1:80"`), Widens, Widens},
		{allow(`"a.test:1-9"`), allow(`"a.test:1-4", "a.test:5-9"`), Same, Same},
		{allow(`"a.test:1-9"`), allow(`"a.test:1-4", "a.test:6-9"`), Narrows, Widens},
		{allow(`"a.test:1"`), allow(`"a.test:1/udp"`), Widens, Widens},
		{`network {deny = ["*.test"]}`, `network {deny = ["*.test"]; allow = ["a.test:1"]}`, Same, Same},
		{`network {deny = ["a.test:1"]}`, `network {deny = ["*.test"]}`, Narrows, Widens},
		{`network {deny = ["a.test"]}`, ``, Widens, Narrows},
		{allow(`"10.0.0.1:1"`), `network {allow = ["10.0.0.1:1"]; hosts = {"a.test" = "10.0.0.1"}}`, Widens, Narrows},
		{allow(`"a.test:1"`), `network {allow = ["a.test:1"]; hosts = {"a.test" = "10.0.0.1"}}`, Widens, Widens},
		{`network {publish = ["0.0.0.0:80:80"]}`, `network {publish = ["80"]}`, Narrows, Widens},
		{`network {publish = ["0.0.0.0:80:80"]}`, `network {publish = ["80:81"]}`, Widens, Widens},

		{files(`read = ["./a"]`), files(`read = ["./a/f"]`), Narrows, Widens},
		{files(`read = ["./a"]`), files(`read = ["./a", "./a/f"]`), Same, Same},
		{files(`read = ["./a"]`), files(`read = ["./ab"]`), Widens, Widens},
		{files(`read = [".."]`), files(`read = ["./a", "../b"]`), Narrows, Widens},
		{files(`write = ["./a"]`), files(`read = ["./a"]`), Narrows, Widens},
		{files(`write = [".."]`), files(`write = ["../src"]`), Narrows, Widens},
		{files(`read = ["./a"]`), files(`list = ["./a/b"]`), Narrows, Widens},
		{files(`list = ["./a"]`), files(`list = ["./a", "./a/b"]`), Widens, Narrows},
		{files(`write = ["./a"]`), files(`write = ["./a"]; read = ["./a/keep"]`), Narrows, Widens},
		{files(`write = ["./a"]`), files(`write = ["./a", "./a/.git/hooks"]`), Widens, Narrows},
		{files(`write = ["./out"]; read = ["/usr/share", "~/.gitconfig"]`), files(`write = ["./out"]`), Narrows, Widens},
		{files(`hide = ["a.pem"]`), files(`hide = ["*.pem"]`), Narrows, Widens},
		{files(`hide = ["keys"]; read = ["./a"]`), files(`hide = ["keys"]; read = ["./a/keys/old"]`), Widens, Widens},
		{files(`hide = [".env"]; read = ["./a"]`), files(`hide = [".env"]; read = ["./a/src"]`), Narrows, Widens},
		{`mount {volume = volume.v; target = "/v"; writable = true}`, `mount {volume = volume.v; target = "/v"}`, Narrows, Widens},
		{`mount {volume = volume.v; target = "/v"}`, `mount {volume = volume.v; target = "/w"}`, Same, Same},
		{`mount {source = "./a"; target = "/a"}`, `mount {source = "./a/b"; target = "/b"}`, Narrows, Widens},
		{`mount {tmpfs = "2MiB"; target = "/t"}`, `mount {tmpfs = "1MiB"; target = "/t"}`, Narrows, Widens},

		{`pass_env = ["LC_*"]`, `pass_env = ["LC_ALL", "LC_T*"]`, Narrows, Widens},
		{`pass_env = ["L?"]`, `pass_env = ["L*"]`, Widens, Narrows},
		{``, `secret "S" {from_env = "S"}`, Widens, Narrows},
		{token(`"*.a.test"`), token(`"b.a.test:443"`), Narrows, Widens},
		{`pass_env = ["T*"];` + token(`"a.test"`), `pass_env = ["T*"]`, Widens, Widens},
		{`limits {timeout = "1s"}`, ``, Widens, Narrows},
		{`audit {}`, ``, Widens, Narrows},
		{`audit {ignore = ["/tmp/**"]}`, `audit {ignore = ["/tmp/a/*.log"]}`, Narrows, Widens},
		{`audit {}`, `audit {on_drift = "stop"}`, Narrows, Widens},
		{`audit {on_drift = "replace"}`, `audit {on_drift = "stop"}`, Same, Same},
		{`user = "root"`, `user = "1000"`, Narrows, Widens},
		{`privileges {capabilities = ["ALL"]}`, `privileges {capabilities = ["CHOWN"]}`, Narrows, Widens},
		{`privileges {devices = ["/dev/fuse"]}`, `privileges {devices = ["/dev/fuse:r"]}`, Narrows, Widens},
		{`privileges {seccomp = "unconfined"}`, ``, Narrows, Widens},
		{``, `on_demand = true`, Narrows, Widens},
	} {
		before, after := specOf(c.before), specOf(c.after)
		if access, back := accessOf(Diff(before, after)), accessOf(Diff(after, before)); access != c.access || back != c.back {
			t.Errorf("%s\nto %s\nis %q, and back %q", c.before, c.after, access, back)
		}
	}

	spec := specOf(`limits {memory = "2GiB"; pids = 99}; network {allow = ["a.test:1"]; deny = ["b.test"]}; audit {}`)
	for want, differences := range map[Access][]Difference{Widens: Diff(Spec{}, spec), Narrows: Diff(spec, Spec{})} {
		var marked []string
		for _, d := range differences {
			if d.Access != Same {
				marked = append(marked, d.Path+" "+string(d.Access))
			}
		}
		if got := strings.Join(marked, ", "); got != strings.ReplaceAll("runtime X, network.allow X, limits.memory X", "X", string(want)) {
			t.Errorf("a sandbox that comes or goes has %s", got)
		}
	}
}

func TestACoveringPatternMatchesAllThatItCovers(t *testing.T) {
	pattern := rapid.StringMatching(`(/a/|/a/b/)?([ab*?]|\[ab\]|\{a,b\}){1,3}(/\*\*)?|/a/\*\*`)
	var names []string
	for name := range strings.FieldsSeq("a b aa ab ba bb aab aba abb bab abab") {
		names = append(names, "/"+name, "/a/"+name, "/a/b/"+name, "/"+name+"/a")
	}
	rapid.Check(t, func(t *rapid.T) {
		patterns := rapid.SliceOfN(pattern, 12, 12).Draw(t, "patterns")
		for _, outer := range patterns {
			for _, inner := range patterns {
				for _, name := range names {
					passes := func(pattern string) bool { matches, _ := path.Match(pattern, path.Base(name)); return matches }
					if !strings.ContainsAny(outer+inner, "[{") && nameCovers(outer, inner) && passes(inner) && !passes(outer) ||
						ignoreCovers(Pattern(outer), Pattern(inner)) && scan.Ignores([]string{inner}).Match(name) && !scan.Ignores([]string{outer}).Match(name) {
						t.Fatalf("%s is said to cover %s, but misses %s", outer, inner, name)
					}
				}
			}
		}
	})
}

const guarded = `include "lock.hcl" {}
variable "most" { default = 2 }
locals {
  least = 1
  here  = [abspath("."), path.cwd, "x"]
  other = 1
}
sandbox "s" { count = 2 }
policy "p" {
  condition     = self.limits.cpus <= var.most && self.limits.cpus >= local.least && !contains(local.here, file("banned.txt"))
  error_message = "Too big."
}
waiver "p" {
  on      = ["sandbox.s"]
  reason  = "It is old."
  expires = "2030-01-01"
}
approval {
  required = 2
  signers  = "signers"
  when     = "always"
}
`

func TestGuardrailsGoByMeaning(t *testing.T) {
	const lock = "project { locked = true }"
	guardrailsOf := func(old, replacement string) *Guardrails {
		files := mainFile(guarded)
		files["signers"], files["banned.txt"], files["lock.hcl"] = "ann key\ncat key\ndan key\n", "banned", lock
		for name, text := range files {
			files[name] = strings.Replace(text, old, replacement, 1)
		}
		return mustLoad(t, files, Options{}).Guardrails(nil)
	}
	before := guardrailsOf("", "")
	for _, c := range []struct {
		old, replacement string
		access           Access // "" for no difference at all
	}{
		{"", "", ""}, // in another folder
		{"Too big.", "Too large.", ""}, {"It is old.", "It is new.", ""}, {"sandbox \"s\"", "\n\nsandbox \"s\"", ""},
		{" <= var.most", "<= /* cores */ var.most", ""}, {`"banned.txt")`, "\n\"banned.txt\",\n)", ""}, {"other = 1", "other = 2", ""},
		{"least = 1", "least = 2 - 1", ""}, {"ann key", "# a comment\nann key", ""},
		{"<= var.most", "< var.most", Widens}, {"default = 2", "default = 3", Widens}, {"least = 1", "least = 0", Widens},
		{`"x"]`, `"y"]`, Widens}, {"  error_message", "level = \"warn\"\nerror_message", Widens},
		{"  error_message", "applies_to = \"image\"\nerror_message", Widens},
		{"2030-01-01", "2030-01-02", Widens}, {`expires = "2030-01-01"`, "", Widens}, {"2030-01-01", "2029-12-31", Narrows},
		{`["sandbox.s"]`, `["sandbox.s[0]"]`, Narrows}, {`["sandbox.s"]`, `["sandbox.s", "plan"]`, Widens},
		{"required = 2", "required = 1", Widens}, {"required = 2", "required = 3", Narrows}, {`"always"`, `"widens"`, Widens},
		{"ann key", "ann key\nbob key", Widens}, {"locked = true", "locked = false", Widens},
	} {
		differences := DiffGuardrails(before, guardrailsOf(c.old, c.replacement))
		if c.access == "" && differences != nil || c.access != "" && accessOf(differences) != c.access {
			t.Errorf("%q for %q: %+v", c.replacement, c.old, differences)
		}
	}

	files := mainFile(guarded)
	files["signers"], files["banned.txt"], files["lock.hcl"] = "ann key\ncat key\ndan key\n", "", lock
	if differences := DiffGuardrails(before, mustLoad(t, files, Options{}).Guardrails(nil)); accessOf(differences) != Widens {
		t.Errorf("a change in a file that a policy reads: %+v", differences)
	}
	access, back := accessOf(DiffGuardrails(before, nil)), accessOf(DiffGuardrails(&Guardrails{Policies: before.Policies}, nil))
	if access != Widens || back != Widens {
		t.Errorf("dropping the guardrails is %q, and a policy %q", access, back)
	}
}

func TestAPolicyInJSONHasItsMeaningToo(t *testing.T) {
	entry := func(most int, text string) string {
		config, _ := json.Marshal(map[string]any{
			"project": map[string]string{"name": "p"}, "locals": map[string]int{"most": most},
			"policy": map[string]any{"p": map[string]string{"condition": `${self.limits.cpus <= local.most && file("f") != ""}`, "error_message": "No."}},
		})
		return mustLoad(t, map[string]string{"main.sf.json": string(config), "f": text}, Options{}).Guardrails(nil).Policies[0]
	}
	if first := entry(1, "a"); first != entry(1, "a") || first == entry(2, "a") || first == entry(1, "b") {
		t.Errorf("%s does not follow what the condition reads", first)
	}
}

func TestAPolicyIsPinnedToAllThatItReads(t *testing.T) {
	const approval = `approval { signers = "signers" }`
	filesOf := func(condition, rest, rule string) map[string]string {
		files := mainFile(rest + "\npolicy \"p\" {\ncondition = " + condition + "\nerror_message = \"No.\"\n}\n")
		files["signers"], files["rule"], files["fixed.tpl"], files["open.tpl"] = "ann key", rule, `${file("rule")}${n}`, `${file(n)}`
		files["l.sf.json"] = `{"locals": {"both": {"here": "${abspath(\".\")}", "rule": "${file(\"rule\")}"}}}`
		return files
	}
	entry := func(condition, rest, rule string) string {
		return mustLoad(t, filesOf(condition, approval+"\n"+rest, rule), Options{}).Guardrails(nil).Policies[0]
	}
	for condition, rest := range map[string]string{
		`templatefile("fixed.tpl", { n = self.name }) != ""`:                   "",
		`local.both.rule != ""`:                                                "",
		`file(sensitive("rule")) != ""`:                                        "",
		`alltrue([for n in self.pass_env : n != file("${path.module}/rule")])`: "",
		`local.rules[self.name] != ""`:                                         `locals { rules = { for name in fileset(".", "r*") : name => file(name) } }`,
	} {
		if first := entry(condition, rest, "a"); first != entry(condition, rest, "a") || first == entry(condition, rest, "b") {
			t.Errorf("%s does not follow its file", condition)
		}
	}
	if entry(`local.a != ["x"]`, `locals { a = ["x"] }`, "") == entry(`local.a != ["x"]`, `locals { a = tolist(["x"]) }`, "") {
		t.Error("a change of type turns the verdict round, and is no change")
	}
	for _, condition := range []string{
		`file(self.name) != ""`, `fileexists("ok/${self.name}")`, `length(fileset(".", self.name)) > 0`,
		`alltrue([for name in ["rule"] : file(name) != ""])`, `alltrue([for path in [{ root = "rule" }] : file(path.root) != ""])`,
		`templatefile("open.tpl", { n = "rule" }) != ""`, `templatefile(self.name, {}) != ""`, `templatefile(["fixed.tpl", { n = 1 }]...) != ""`,
	} {
		mustLoad(t, filesOf(condition, "", "a"), Options{})
		if _, err := load(t, filesOf(condition, approval, "a"), Options{}); err == nil || !strings.Contains(err.Error(), "Policy outside the approval") {
			t.Errorf("%s under an approval block: %v", condition, err)
		}
	}
}

func TestANewSourceIsARead(t *testing.T) {
	copying := func(source HostPath, target string) Spec {
		return Spec{Image: &Image{From: "a", Copy: []Copy{{source, target}}}}
	}
	building := func(context HostPath, network bool) Spec {
		return Spec{Image: &Image{Build: &Build{Context: context, Network: network}}}
	}
	from := func(base string) Spec { return Spec{Image: &Image{From: base}} }
	for i, c := range []struct {
		before, after Spec
		access, back  Access
	}{
		{from("a"), from("b"), Same, Same},
		{from("a"), from("oci:/srv/private"), Widens, Narrows},
		{from("a"), copying("~/.ssh", "/k"), Widens, Narrows},
		{Spec{}, copying("~/.ssh", "/k"), Widens, Narrows},
		{copying("./app", "/a"), copying("./app", "/b"), Same, Same},
		{copying("./app", "/a"), copying("./app/link", "/a"), Widens, Widens},
		{building("./app", false), building("/root", false), Widens, Widens},
		{Spec{Image: &Image{}}, Spec{Image: &Image{Build: &Build{Network: true}}}, Widens, Narrows},
		{Spec{Sandbox: &Sandbox{Script: "1"}}, Spec{Sandbox: &Sandbox{Snapshot: "/other/heap"}}, Widens, Narrows},
	} {
		if access, back := accessOf(Diff(c.before, c.after)), accessOf(Diff(c.after, c.before)); access != c.access || back != c.back {
			t.Errorf("case %d is %q, and back %q", i, access, back)
		}
	}
}

func TestBaselineEntries(t *testing.T) {
	shared, lacking := "sandbox.s: port tcp/80", `sandbox.s["a"] lacks: port tcp/80`
	for _, c := range []struct {
		before, after []string
		access        Access
	}{{nil, []string{shared}, Widens}, {[]string{shared, lacking}, nil, Narrows}, {[]string{shared, lacking}, []string{shared}, Widens}} {
		if access := accessOf(DiffGuardrails(&Guardrails{Baselines: c.before}, &Guardrails{Baselines: c.after})); access != c.access {
			t.Errorf("%q to %q is %q", c.before, c.after, access)
		}
	}
}
