package sandform

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/sandform/sandform/plan"
)

const (
	mainFile = "-- main.sf.hcl --\nproject { name = \"p\" }\n"
	// private is in a file beside the repository, and in no document.
	private = "private-text.test"
)

// repository is a real one, with the files secret and outside/rules.sf.hcl beside it.
type repository struct {
	*testing.T
	dir string
}

func newRepository(t *testing.T, initFlags ...string) repository {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("there is no git")
	}
	beside, _ := filepath.EvalSymlinks(t.TempDir())
	t.Setenv("HOME", beside)
	t.Setenv("XDG_CONFIG_HOME", filepath.Join(beside, ".config"))
	r := repository{t, filepath.Join(beside, "repo")}
	r.write("-- ../secret --\n" + private + "\n-- ../outside/rules.sf.hcl --\n" + allowing("profile", private) + "-- README --")
	r.git(append([]string{"init", "-q", "-b", "main"}, initFlags...)...)
	return r
}

func allowing(block string, host string) string {
	return fmt.Sprintf("%s \"default\" {\n network { allow = [\"%s:443\"] }\n}\n", block, host)
}

func (r repository) feed(input string, args ...string) string {
	r.Helper()
	git := exec.Command("git", append([]string{"-c", "user.name=Test", "-c", "user.email=test@example.test"}, args...)...)
	git.Dir, git.Stdin = r.dir, strings.NewReader(input)
	output, err := git.CombinedOutput()
	if err != nil {
		r.Fatalf("git %s: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (r repository) git(args ...string) string { r.Helper(); return r.feed("", args...) }

// write takes a txtar archive, in which "NAME -> TARGET" is a link. BESIDE is the folder that holds the repository.
func (r repository) write(archive string) {
	r.Helper()
	for _, file := range txtar.Parse([]byte(strings.ReplaceAll(archive, "BESIDE", filepath.Dir(r.dir)))).Files {
		name, target, isLink := strings.Cut(file.Name, " -> ")
		path := filepath.Join(r.dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, file.Data, 0o700)
		}
		if err != nil {
			r.Fatal(err)
		}
	}
}

// commit makes the archive all that the next commit has.
func (r repository) commit(archive string) {
	r.Helper()
	r.git("rm", "-rqf", "--ignore-unmatch", ".")
	r.write(archive)
	r.git("add", "-A")
	r.git("commit", "-q", "--allow-empty", "-m", "Change")
}

func (r repository) against(source Source, ref string) (*plan.Document, error) {
	source.Dir = filepath.Join(r.dir, source.Dir)
	return Against(r.Context(), source, ref)
}

// expect compares HEAD with its parent. It returns the document as JSON.
func (r repository) expect(source Source, changes ...string) string {
	r.Helper()
	document, err := r.against(source, "HEAD~")
	if err != nil {
		r.Fatal(err)
	}
	var got []string
	for _, c := range document.ResourceChanges {
		if c.Action() != plan.NoOp || c.PreviousAddress != "" || c.Kept {
			got = append(got, strings.TrimSpace(fmt.Sprint(c.Address, " ", c.Action(), " ", c.Access, " ", c.PreviousAddress)))
		}
	}
	text, err := json.Marshal(document)
	if diff := cmp.Diff(changes, got); diff != "" || err != nil || document.Mode != plan.ModeAgainst || strings.Contains(string(text), private) {
		r.Errorf("%s\n%v\n%s", diff, err, text)
	}
	return string(text)
}

func (r repository) refuses(source Source, ref, want string) {
	r.Helper()
	if _, err := r.against(source, ref); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), private) {
		r.Errorf("against %q: got %v, want %q", ref, err, want)
	}
}

func TestAgainstMarksChanges(t *testing.T) {
	const (
		audited     = "sandbox %q {\n audit {}\n mount {\n volume = volume.%s\n target = \"/d\"\n }\n}\nvolume %[2]q {}\n"
		waiver      = "waiver \"root_user\" {\n on = [%q]\n reason = \"Old.\"\n}\n"
		baseline    = "-- baselines/%s.json --\n{\"version\": 1, \"processes\": [%s]}\n"
		process     = `{"name": "sh", "user": 1}`
		policy      = "policy \"p\" {\n condition = self.user != \"root\"\n error_message = \"No.\"\n}\n"
		approval    = "approval { signers = \"signers\" }\n-- signers --\n"
		seccomp     = "sandbox \"a\" {\n privileges { seccomp = \"./s.json\" }\n}\n-- s.json --\n"
		copied      = "image \"i\" {\n from = \"scratch\"\n copy {\n source = %q\n target = \"/\"\n }\n}\n"
		rooted      = "profile \"default\" {\n runtime = \"docker\"\n filesystem { writable_root = %t }\n}\n"
		ignoring    = "sandbox \"a\" {\n lifecycle { ignore_changes = [%s] }\n}\n"
		unreachable = `profile "default" { workdir = file("~/secret") }`
		reader      = "sandbox \"a\" {\n filesystem { read = [\"./data\"] }\n}\n"
	)
	f := fmt.Sprintf
	moved := func(from, to string) string { return f("moved {\n from = %s\n to = %s\n}\n", from, to) }
	original := f(audited, "a", "v") + f(waiver, "sandbox.a") + f(baseline, "sandbox.a", process)
	inModule := `module "m" { source = "./m" }` + "\n" + moved("sandbox.a", "module.m.sandbox.b") + moved("volume.v", "module.m.volume.w") +
		f(waiver, "module.m.sandbox.b") + "-- m/main.sf.hcl --\n" + f(audited, "b", "w")
	movedIn := []string{"module.m.sandbox.b no-op same sandbox.a", "module.m.volume.w no-op same volume.v"}
	for name, c := range map[string]struct {
		before, after string
		want          []string
	}{
		"nothing":           {original, "# A remark.\n" + original, nil},
		"a wider host":      {allowing("sandbox", "a.example.test"), allowing("sandbox", "*.example.test"), []string{"sandbox.default update widens"}},
		"a narrower host":   {allowing("sandbox", "*.example.test"), allowing("sandbox", "a.example.test"), []string{"sandbox.default update narrows"}},
		"a new sandbox":     {"", `sandbox "a" {}`, []string{"sandbox.a create widens"}},
		"deletion":          {f(audited, "a", "v"), "", []string{"sandbox.a delete narrows", "volume.v no-op same"}},
		"forgetting":        {`sandbox "a" {}`, "removed {\n from = sandbox.a\n lifecycle { destroy = false }\n}", []string{"sandbox.a forget widens"}},
		"a move":            {original, inModule + f(baseline, "sandbox.a", process), movedIn},
		"a moved baseline":  {original, inModule + f(baseline, "module.m.sandbox.b", process), movedIn},
		"more after a move": {original, inModule + f(baseline, "module.m.sandbox.b", process+`, {"name": "nc", "user": 1}`), append(movedIn, "project update widens")},
		"a baseline by way of a move": {
			original, f(audited, "a", "v") + f(waiver, "sandbox.a") + moved("sandbox.z", "sandbox.a") + f(baseline, "sandbox.z", `{"name": "nc", "user": 1}`),
			[]string{"project update widens"},
		},
		"a deleted baseline": {original, f(audited, "a", "v") + f(waiver, "sandbox.a"), []string{"project update widens"}},
		"a move onto another": {
			allowing("sandbox", "a.test") + `sandbox "b" {}`, moved("sandbox.default", "sandbox.b") + strings.Replace(allowing("sandbox", "a.test"), "default", "b", 1),
			[]string{"sandbox.b update widens", "sandbox.default delete narrows"},
		},
		"a dropped policy":       {policy, "", []string{"project update widens"}},
		"a new policy":           {"", policy, []string{"project update narrows"}},
		"another signer":         {approval + "a", approval + "a\nb", []string{"project update widens"}},
		"another seccomp":        {seccomp + `{"defaultAction": "SCMP_ACT_ERRNO"}`, seccomp + `{"defaultAction": "SCMP_ACT_ALLOW"}`, []string{"sandbox.a replace widens"}},
		"a grant made a link":    {reader + "-- data/file --", reader + "-- data -> BESIDE/outside --", []string{"sandbox.a update widens"}},
		"a link as it was":       {reader + "-- data -> other --", reader + "-- data -> other --", nil},
		"a build's context":      {"image \"i\" {\n build { context = \"./c\" }\n}\n-- c/Dockerfile --\nFROM a", "image \"i\" {\n build { context = \"./c\" }\n}\n-- c/Dockerfile --\nFROM b", []string{"image.i replace same"}},
		"a copied secret":        {f(copied, "./app"), f(copied, "~/.ssh"), []string{"image.i replace widens"}},
		"a wider profile":        {allowing("profile", "a.test"), allowing("profile", "*.a.test"), []string{"profile.default update widens"}},
		"a new profile":          {"", allowing("profile", "a.test"), []string{"profile.default update widens"}},
		"a profile for images":   {f(rooted, false), f(rooted, true), []string{"profile.default update widens"}},
		"a profile out of reach": {unreachable, unreachable, []string{"profile.default update widens"}},
		"a profile's env":        {`profile "default" {}`, `profile "default" { env = { A = 1 } }`, nil},
		"ignoring a grant":       {f(ignoring, "env"), f(ignoring, "env, network.allow"), []string{"sandbox.a update widens"}},
		"ignoring no more":       {f(ignoring, "network"), f(ignoring, "env, network.allow"), nil},
		"a mended mistake":       {"sandbox {", `sandbox "a" {}`, []string{"sandbox.a create widens", "project update widens"}},
		"files through links": {
			allowing("sandbox", "a.test"), allowing("sandbox", `${trimspace(templatefile("link/${one(fileset("link", "**"))}", {}))}`) + "-- link -> d/../e --\n-- d/f --\n-- e/host --\r\na.test\r\n", nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRepository(t)
			r.commit(mainFile + c.before)
			r.commit(mainFile + c.after)
			r.expect(Source{}, c.want...)
		})
	}
}

func TestAgainstPointsAtAGuardrailAndNamesItsBlindSpot(t *testing.T) {
	const policy = "policy \"p\" {\n condition = fileexists(self.name)\n error_message = \"No.\"\n}\n"
	r := newRepository(t)
	r.commit(mainFile + policy)
	r.commit(mainFile + policy + "waiver \"p\" {\n on = [\"plan\"]\n reason = \"Old.\"\n}\n")
	document := r.expect(Source{}, "project update widens")
	if !strings.Contains(document, `main.sf.hcl","line":6`) || !strings.Contains(document, "the files that policy.p names") {
		t.Error(document)
	}
}

func TestAgainstReadsNothingOutsideTheCommits(t *testing.T) {
	const plain = "sandbox \"a\" {}\n"
	env := func(expr string) string { return "sandbox \"a\" { env = { A = " + expr + " } }\n" }
	sandbox, project := []string{"sandbox.a update widens", "project update widens"}, []string{"project update widens"}
	for name, c := range map[string]struct {
		after, unchecked string
		want             []string
	}{
		"file":             {env(`file("../secret")`), "/secret, as it leads out", sandbox},
		"absolute file":    {env(`filebase64("BESIDE/secret")`), "/secret, as it leads out", sandbox},
		"home":             {env(`file("~/secret")`), "the home folder", sandbox},
		"template":         {env(`templatefile("t", {})`) + "-- t --\n${file(\"../secret\")}", "/secret", sandbox},
		"try":              {env(`try(file("../secret"), null)`), "/secret", sandbox},
		"fileexists":       {env(`fileexists("../secret") ? "x" : null`), "/secret", sandbox},
		"fileset":          {env(`join(",", fileset("..", "*"))`), "leads out", sandbox},
		"fileset's link":   {env(`join(",", fileset("d", "**"))`) + "-- d/l -> ../../outside --", "d/l", sandbox},
		"link":             {env(`file("l")`) + "-- l -> ../secret --", "l, as it leads out of the repository to", sandbox},
		"absolute link":    {env(`file("l/rules.sf.hcl")`) + "-- l -> BESIDE/outside --", "l/rules.sf.hcl", sandbox},
		"circle of links":  {env(`file("l")`) + "-- l -> l --", "too many links", sandbox},
		"git's own":        {env(`file(".git/HEAD")`), ".git/HEAD", sandbox},
		"untracked":        {env(`file("untracked")`), "untracked, which is not committed", sandbox},
		"cwd":              {env(`path.cwd`), "path.cwd", sandbox},
		"pathexpand":       {env(`pathexpand("~")`), "the home folder", sandbox},
		"SF_VAR":           {"variable \"v\" {}\n" + env("var.v"), "var.v, which has no value", sandbox},
		"include":          {plain + `include "../outside/rules.sf.hcl" {}`, "outside/rules.sf.hcl", project},
		"include in home":  {plain + `include "~/outside/rules.sf.hcl" { optional = true }`, "~/outside/rules.sf.hcl", project},
		"another platform": {plain + `include "more.hcl" { platform = "windows" }`, "included on windows", project},
		"linked rules":     {plain + "-- more.sf.hcl -> ../outside/rules.sf.hcl --", "more.sf.hcl", project},
		"linked values":    {plain + "-- a.auto.sfvars -> ../secret --", "a.auto.sfvars", project},
		"signers":          {plain + `approval { signers = "../secret" }`, "/secret", project},
		"waiver":           {plain + "waiver \"root_user\" {\n on = [file(\"../secret\")]\n reason = \"x\"\n}", "/secret", project},
		"module": {
			"module \"m\" { source = \"../outside\" }\n" + env("module.m.x"), "/outside", []string{"module.m update widens", "sandbox.a update widens", "project update widens"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRepository(t)
			t.Setenv("SF_VAR_v", private)
			r.commit(mainFile + plain)
			r.commit(mainFile + c.after)
			r.write("-- untracked --\n" + private)
			if _, text, _ := strings.Cut(r.expect(Source{}, c.want...), `"unchecked"`); !strings.Contains(text, c.unchecked) {
				t.Errorf("%q is not among the unchecked: %s", c.unchecked, text)
			}
		})
	}
}

func TestAgainstIgnoresTheMachineAndTheWorkingTree(t *testing.T) {
	r := newRepository(t)
	const secrets = "variable \"v\" { default = \"x\" }\ninclude \"~/outside/rules.sf.hcl\" {}\nsandbox \"a\" {\n env = { V = var.v }\n" +
		"secret \"A\" { from_file = \"../secret\" }\n%s}\n"
	r.commit(mainFile + fmt.Sprintf(secrets, ""))
	r.commit(mainFile + fmt.Sprintf(secrets, "secret \"B\" { from_env = \"SF_VAR_v\" }\n"))
	t.Setenv("SF_VAR_v", private)
	t.Setenv("GIT_DIR", filepath.Join(r.dir, "nowhere"))
	r.write("-- main.sf.hcl --\nbroken {\n-- more.sf.hcl --\nbroken {\n-- a.auto.sfvars --\nv = \"" + private + "\"\n-- ../.config/sandform/a.sf.hcl --\nbroken {")
	if text := r.expect(Source{}, "sandbox.a replace widens"); !strings.Contains(text, "what depends on ~/outside") {
		t.Error(text)
	}
}

func TestAgainstTakesTheCallersVariables(t *testing.T) {
	r := newRepository(t)
	config := "-- infra/main.sf.hcl --\nproject { name = var.name }\nvariable \"name\" {}\nvariable \"host\" {}\n" + allowing("sandbox", "${var.host}")
	r.commit(config + "-- infra/prod.sfvars --\nhost = \"a.example.test\"")
	r.commit(config + "variable \"new\" {}\n-- infra/prod.sfvars --\nhost = \"*.example.test\"")
	r.write("-- ../own.sfvars --\nname = \"p\"\n-- infra/untracked.sfvars --\nhost = \"b.test\"")
	source := Source{Dir: "infra", Vars: []string{"new=1"}, VarFiles: []string{"../../own.sfvars", "prod.sfvars"}}
	r.expect(source, "sandbox.default update widens") // each commit has its own prod.sfvars
	r.expect(Source{Dir: "infra", Vars: []string{"new=1", "name=p"}, VarFiles: []string{"untracked.sfvars"}})
	r.refuses(Source{Dir: "infra", Vars: []string{"typo=1"}}, "HEAD~", "no variable block declares")

	r.commit(config + "variable \"new\" {}\noutput \"o\" { value = file(\"../../own.sfvars\") }\n-- infra/prod.sfvars -> ../../secret --")
	if text := r.expect(source, "sandbox.default update widens", "project update widens"); !strings.Contains(text, "own.sfvars, as it leads out") {
		t.Error(text)
	}
}

func TestAgainstFindsTheConfiguration(t *testing.T) {
	r := newRepository(t, "--object-format=sha256")
	nested := strings.Replace(mainFile, "main", ".sandform/main", 1)
	r.commit("-- README --")
	r.commit("-- README --\nmore")
	r.refuses(Source{}, "HEAD~", "there is no configuration")
	r.commit(mainFile + `sandbox "a" {}`)
	r.expect(Source{}, "sandbox.a create widens")
	r.expect(Source{File: "main.sf.hcl"}, "sandbox.a create widens")
	r.commit(nested + `sandbox "a" {}`)
	r.expect(Source{}, "project update widens")
	r.commit(strings.Replace(nested, `"p"`, `"q"`, 1) + `sandbox "a" {}`)
	r.expect(Source{Dir: "some/where"}, "sandbox.a update same", "project update widens")
	r.commit("-- README --")
	r.expect(Source{}, "sandbox.a delete narrows")
	r.commit("-- .sandform -> ../outside --\n-- infra -> ../outside --")
	r.git("init", "-q", "../outside")
	r.refuses(Source{}, "HEAD~2", "cannot follow .sandform")
	r.refuses(Source{Dir: "infra"}, "HEAD~2", "cannot follow infra")
	r.commit(mainFile + "sandbox {")
	r.refuses(Source{}, "HEAD~3", "main.sf.hcl line 2")
	r.refuses(Source{Dir: ".."}, "HEAD", "not in a git repository")
}

func TestAgainstTakesOnlyARef(t *testing.T) {
	r := newRepository(t)
	r.commit(mainFile)
	r.git("tag", "-a", "-m", "Release", "v1")
	r.git("update-ref", "refs/remotes/origin/main", "HEAD")
	r.commit(mainFile + `sandbox "a" {}`)
	r.git("branch", "origin/main")
	for _, ref := range []string{"", "--output=../written", "-p", "HEAD\nHEAD", "HEAD --all", "HEAD:.", ":/Change"} {
		r.refuses(Source{}, ref, "is not a git ref")
	}
	for _, ref := range []string{"missing", "HEAD~9", "v1..HEAD", "HEAD^{tree}", "$(true)"} {
		r.refuses(Source{}, ref, "has no commit")
	}
	r.refuses(Source{}, "origin/main", "is ambiguous")
	r.git("replace", "HEAD^{tree}", "v1^{tree}")
	for _, ref := range []string{"v1", "refs/remotes/origin/main", r.git("rev-parse", "--short", "HEAD~")} {
		if document, err := r.against(Source{}, ref); err != nil || document.Totals().Widening != 1 {
			t.Errorf("against %s: %+v, %v", ref, document, err)
		}
	}
}

func TestAgainstMakesGitRunNothing(t *testing.T) {
	r := newRepository(t)
	r.write("-- ../program --\n#!/bin/sh\ntouch BESIDE/ran\nexit 1")
	program := filepath.Join(filepath.Dir(r.dir), "program")
	config := strings.Replace(mainFile, "main", "infra/main", 1)
	// infra/ has all that git takes for a repository of its own.
	extras := "\n-- .gitattributes --\n* filter=x diff=x export-ignore\n-- infra/HEAD --\nref: refs/heads/main\n-- infra/objects/keep --\n-- infra/refs/keep --\n" +
		"-- infra/config --\n[core]\nbare = false\nworktree = .\nfsmonitor = " + program
	r.commit(config + extras)
	r.commit(config + `sandbox "a" {}` + extras)
	blob := r.git("rev-parse", "HEAD:infra/main.sf.hcl")
	for _, key := range []string{"filter.x.smudge", "filter.x.clean", "diff.x.textconv", "core.fsmonitor", "core.pager", "remote.origin.uploadpack"} {
		r.git("config", key, program)
	}
	r.expect(Source{Dir: "infra"}, "sandbox.a create widens")

	r.git("config", "remote.origin.url", r.dir)
	r.git("config", "remote.origin.promisor", "true")
	if err := os.Remove(filepath.Join(r.dir, ".git", "objects", blob[:2], blob[2:])); err != nil {
		t.Fatal(err)
	}
	r.refuses(Source{Dir: "infra"}, "HEAD~", "partial clone")
	if _, err := os.Stat(filepath.Join(r.dir, "..", "ran")); err == nil {
		t.Error("git ran the program")
	}
}

func TestAgainstBoundsWhatItReads(t *testing.T) {
	r := newRepository(t)
	r.commit(mainFile)
	r.git("tag", "base")
	blob := func(text string) string { return "100644 blob " + r.feed(text, "hash-object", "-w", "--stdin") }
	commit := func(config string, entries ...string) {
		entries = append(entries, blob("project { name = \"p\" }\n"+config)+"\tmain.sf.hcl")
		r.git("update-ref", "HEAD", r.git("commit-tree", "-p", "base", "-m", "Change", r.feed(strings.Join(entries, "\n")+"\n", "mktree", "--missing")))
	}
	vast := blob("")
	for range 12 { // a trillion files in thirteen objects
		var entries string
		for name := range 10 {
			entries += fmt.Sprintf("%s\t%d\n", vast, name)
		}
		vast = "040000 tree " + r.feed(entries, "mktree")
	}
	large := []string{vast + "\tvast", blob(strings.Repeat("a", 17<<20)) + "\thuge", blob(strings.Repeat("a", 15<<20)) + "\tbig"}

	commit(`sandbox "a" {}`, large...)
	r.expect(Source{}, "sandbox.a create widens") // what is not read does not count
	commit(`locals { x = try(fileset("vast", "**"), []) }`, large...)
	r.refuses(Source{}, "base", "1,000,000 names")
	commit(`locals { x = can(file("huge")) }`, large...)
	r.refuses(Source{}, "base", "limit of 16 MiB")
	commit(`locals { x = [for i in range(20) : filemd5("big")] }`, large...)
	r.refuses(Source{}, "base", "limit of 256 MiB")
	commit("", blob("")+"\tmain.sf.hcl")
	r.refuses(Source{}, "base", "twice")

	commit(`module "m" { source = "./sub" }`, "160000 commit "+strings.Repeat("1", 40)+"\tsub")
	if text := r.expect(Source{}, "module.m update widens", "project update widens"); !slices.Contains(strings.Fields(text), "submodule") {
		t.Error(text)
	}
}
