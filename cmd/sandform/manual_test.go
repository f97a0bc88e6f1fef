//go:build unix

package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// excuses say why no script runs the block, or the command, that holds some text.
var excuses = []struct{ held, why string }{
	{"┌─ images ──┐", "It is a drawing. TestLayering holds the imports to it."},
	{"name: sandform-plan", "These are the only roles that TestKubernetes has; prepareNamespace reads them from the page."},
	{"apparmor_parser --replace", "It would load a profile into the kernel of the machine that runs the test."},
	{"scripts/test ", "It is what runs this test."},
}

func excuse(text string) string {
	for _, e := range excuses {
		if strings.Contains(text, e.held) {
			return e.why
		}
	}
	return ""
}

// The scripts of testdata/manual follow the pages with readerCommands. scripts/test-release runs those for installing.
func TestManual(t *testing.T) {
	t.Run("language", func(t *testing.T) { runScripts(t, "manual/language", nil) })
	for _, runtime := range []*driver{processDriver, dockerDriver, jsDriver} {
		t.Run(runtime.name, func(t *testing.T) { runScripts(t, "manual/"+runtime.name, runtime) })
	}
}

func TestKubernetesManual(t *testing.T) {
	t.Parallel()
	runScripts(t, "manual/kubernetes", kubernetesDriver)
}

// scriptedBlocks has the place of each block that a script saves or types.
func scriptedBlocks(t *testing.T) map[string]bool {
	scripted := map[string]bool{}
	use := regexp.MustCompile(`(?m)^(save|type) (\S+) '([^']+)'`)
	scripts, _ := fs.Glob(os.DirFS(repository), "testdata/manual/*/*.txtar")
	for _, script := range scripts {
		text, err := os.ReadFile(filepath.Join(repository, script))
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range use.FindAllStringSubmatch(string(text), -1) {
			block, err := findSnippet(match[2], match[3])
			if err != nil {
				t.Errorf("%s: %v", script, err)
			} else if (match[1] == "type") == (len(block.steps()) > 0) {
				scripted[block.place] = true
			}
		}
	}
	return scripted
}

// An HCL block that is whole needs no script, as it is validated here.
func TestManualHasNoBlockThatIsNotRun(t *testing.T) {
	scripted := scriptedBlocks(t)
	for _, p := range manual() {
		for _, block := range p.blocks {
			if block.language == "hcl" {
				checkHCL(t, block, scripted[block.place])
			} else if !scripted[block.place] && (excuse(block.text) == "" || len(block.steps()) > 1) {
				t.Errorf("%s: no script in testdata/manual saves or types this block; see readerCommands", block.place)
			}
		}
	}
}

func checkHCL(t *testing.T, block snippet, scripted bool) {
	dir := filepath.Join(t.TempDir(), ".sandform")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	files, commands := map[string]string{"main.sf.hcl": block.text}, [][]string{{"fmt", "-check"}}
	if !regexp.MustCompile(`(?m)^project \{`).MatchString(block.text) {
		files["project.sf.hcl"] = `project { name = "manual" }` + "\n"
	}
	if !scripted {
		commands = append(commands, []string{"validate"})
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, args := range commands {
		command := exec.Command(filepath.Join(workshop, "bin", "sandform"), args...)
		command.Dir, command.Env = filepath.Dir(dir), []string{"HOME=" + t.TempDir()}
		if output, err := command.CombinedOutput(); err != nil || strings.Contains(string(output), "Warning") {
			t.Errorf("%s: sandform %s: %v\n%s", block.place, args[0], err, output)
		}
	}
}

func TestManualLinks(t *testing.T) {
	byPath, listed := map[string]*page{}, map[string]bool{"README.md": true}
	for _, p := range manual() {
		byPath[p.path] = p
	}
	for _, p := range manual() {
		for _, link := range p.links {
			file, anchor, _ := strings.Cut(link.text, "#")
			target := filepath.Join(filepath.Dir(p.path), file)
			if file == "" {
				target = p.path
			}
			if _, err := os.Stat(filepath.Join(repository, target)); err != nil && !strings.HasPrefix(file, "https://") {
				t.Errorf("%s: there is no %s", link.place, target)
			} else if to := byPath[target]; to != nil && anchor != "" && !to.anchors[anchor] {
				t.Errorf("%s: %s has no heading #%s", link.place, target, anchor)
			}
			listed[target] = listed[target] || p.path == "README.md"
		}
	}
	for path := range byPath {
		if !listed[path] {
			t.Errorf("README.md does not lead to %s", path)
		}
	}
}

// everyCommand returns a command and all below it, with the flags that cobra adds when it runs.
func everyCommand(command *cobra.Command) []*cobra.Command {
	command.InitDefaultHelpFlag()
	command.InheritedFlags() // this merges them into Flags
	all := []*cobra.Command{command}
	for _, below := range command.Commands() {
		all = append(all, everyCommand(below)...)
	}
	return all
}

func flagIn(word string) string {
	if match := regexp.MustCompile(`^\[?-([a-z][a-z-]+)($|[=\[\]])`).FindStringSubmatch(word); match != nil {
		return match[1]
	}
	return ""
}

// mention reads code such as "sandform plan -json", "plan -json" or "-json". It returns no command for any other.
func mention(root *cobra.Command, code string) (command *cobra.Command, flags []string, unknown string) {
	code, named := strings.CutPrefix(code, "sandform ")
	command = root
	for i, word := range strings.Fields(code) {
		below := slices.IndexFunc(command.Commands(), func(c *cobra.Command) bool { return c.Name() == word })
		switch {
		case word == "--" || word == "|" || word == "&&" || word == "#":
			return command, flags, ""
		case flagIn(word) != "":
			flags = append(flags, flagIn(word))
		case below >= 0:
			command = command.Commands()[below]
		case i == 0 && !named:
			return nil, nil, ""
		case named && command.HasSubCommands() && regexp.MustCompile(`^[a-z]+$`).MatchString(word):
			return command, flags, word
		}
	}
	return command, flags, ""
}

func TestManualNamesEachCommandAndFlagAndNoOther(t *testing.T) {
	root := newApp().commands()
	root.InitDefaultCompletionCmd()
	commands := everyCommand(root)
	documented := map[string]bool{}
	for name, p := range manual() {
		code := slices.Clone(p.spans)
		for _, block := range p.blocks {
			for _, step := range block.steps() {
				code = append(code, snippet{block.place, "", step.command})
			}
		}
		for _, span := range code {
			command, flags, unknown := mention(root, span.text)
			if unknown != "" {
				t.Errorf("%s: %s has no command %s", span.place, command.CommandPath(), unknown)
			}
			// In these pages a flag by itself is that of a test or a benchmark.
			if command == nil || command == root && (name == "development" || name == "performance") {
				continue
			}
			documented[name+" "+command.CommandPath()] = true
			for _, flag := range flags {
				has := func(c *cobra.Command) bool { return (c == command || command == root) && c.Flags().Lookup(flag) != nil }
				if documented[name+" -"+flag] = true; !slices.ContainsFunc(commands, has) {
					t.Errorf("%s: %s has no flag -%s", span.place, command.CommandPath(), flag)
				}
			}
		}
	}
	for _, command := range commands {
		if command.HasSubCommands() || command.Parent().Name() == "completion" {
			continue
		}
		if !documented["commands "+command.CommandPath()] {
			t.Errorf("docs/commands.md lacks %s", command.CommandPath())
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			for name := range manual() {
				if documented[name+" "+command.CommandPath()] && documented[name+" -"+flag.Name] {
					return
				}
			}
			t.Errorf("no page has both %s and its flag -%s", command.CommandPath(), flag.Name)
		})
	}
}
