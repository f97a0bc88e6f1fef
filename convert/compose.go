package convert

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sandform/sandform/internal/textfile"
)

// composeFile is a Compose project on its way to HCL.
type composeFile struct {
	*document
	variables
	model   *node
	dir     string         // what its paths are relative to
	written string         // the files' own text
	used    map[*node]bool // the definitions that some service names
}

// Compose converts Compose files, of which later ones override earlier ones. The result belongs beside the first.
func Compose(ctx context.Context, files ...string) (Result, error) {
	dir, err := filepath.Abs(filepath.Dir(files[0]))
	if err != nil {
		return Result{}, err
	}
	var written []byte
	for _, file := range files {
		text, err := textfile.Read(file)
		if err != nil {
			return Result{}, err
		}
		written = append(written, text...)
	}
	model, err := readCompose(ctx, files)
	if err != nil {
		return Result{}, err
	}
	name := composeName(cmp.Or(usualValue(model.at("name").text()), filepath.Base(dir)))
	f := &composeFile{
		document: newDocument(name), variables: variables{byName: map[string]*variable{}, projectName: name},
		model: model, dir: dir, written: string(written), used: map[*node]bool{},
	}
	if services := model.at("services"); services == nil || len(services.fields) == 0 {
		return Result{}, fmt.Errorf("%s has no services", files[0])
	}
	f.surveyAll(model.at("services"))
	f.surveyAll(model.at("secrets"))
	f.surveyAll(model.at("configs"))
	model.at("version").dismiss()
	f.noteDifferences()
	for name := range model.at("services").entries() { // first, so that none loses its name to a lookalike
		if identifier(name) == name {
			f.declare("sandbox", name)
		}
	}
	for name, node := range model.at("services").entries() {
		b, _ := f.declare("sandbox", name)
		if err := (&service{composeFile: f, name: name, node: node, block: b}).convert(); err != nil {
			return Result{}, err
		}
	}
	f.declareIn(f.document)
	f.noteTheRest(files)
	return f.result(), nil
}

// composeName is what Compose makes of a project's name.
func composeName(name string) string {
	return strings.TrimLeft(strings.Map(func(r rune) rune {
		if isNameCharacter(r) || r == '-' {
			return r
		}
		return -1
	}, strings.ToLower(name)), "_-")
}

// readCompose leaves YAML, extends, include and merging to the user's own Compose.
func readCompose(ctx context.Context, files []string) (*node, error) {
	args := []string{"docker", "compose"}
	if exec.CommandContext(ctx, "docker", "compose", "version").Run() != nil {
		args = []string{"docker-compose"}
	}
	for _, file := range files {
		args = append(args, "--file="+file)
	}
	// Resolving would join the folder to a path that starts with a variable, and normalising drops a build argument that has no value.
	args = append(args, "--profile=*", "config", "--format", "json", "--no-interpolate", "--no-path-resolution", "--no-normalize")
	var complaints bytes.Buffer
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Stderr = &complaints
	output, err := command.Output()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, errors.New("reading a Compose file needs Compose: install docker compose, or docker-compose")
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read by Compose: %s", strings.Join(files, " and "), cmp.Or(strings.TrimSpace(complaints.String()), err.Error()))
	}
	model, err := parseNodes(output)
	if err != nil {
		return nil, fmt.Errorf("%s config printed no JSON; upgrade Compose: %w", args[0], err)
	}
	return model, nil
}

func (f *composeFile) surveyAll(n *node) {
	if n == nil {
		return
	}
	f.survey(n.peek())
	for _, part := range n.items {
		f.surveyAll(part)
	}
	for _, part := range n.fields {
		f.surveyAll(part)
	}
}

func (f *composeFile) noteTheRest(files []string) {
	f.model.at("services").dismiss() // each has named its own
	for _, kind := range []string{"volumes", "networks", "secrets", "configs"} {
		for _, definition := range f.model.at(kind).entries() {
			if !f.used[definition] { // Compose would not make it either
				definition.dismiss()
			}
		}
	}
	f.noteUnread(f.project, f.model)
	if len(f.blocks["variable"]) > 0 {
		f.note(f.project, "A variable NAME is now set by $SF_VAR_NAME, -var or a *.auto.sfvars file, and no longer by $NAME.")
	}
	if _, err := os.Stat(filepath.Join(f.dir, ".env")); err == nil {
		f.note(f.project, ".env is not carried over. Set its variables in a *.auto.sfvars file, and what pass_env names in the environment.")
	}
	extension := filepath.Ext(files[0])
	override := strings.TrimSuffix(files[0], extension) + ".override" + extension
	if _, err := os.Stat(override); err == nil && len(files) == 1 {
		f.note(f.project, "%s is not carried over. To merge it, name both files.", filepath.Base(override))
	}
}

func (f *composeFile) noteUnread(on *block, n *node) {
	paths, _ := n.unread()
	for _, path := range paths {
		f.note(on, "%s is not carried over.", path)
	}
}

// hostPath spells a path relative to the project's folder where it lies in it.
func (f *composeFile) hostPath(text string) expr {
	if rel, err := filepath.Rel(f.dir, text); err == nil && filepath.IsLocal(rel) {
		text = filepath.ToSlash(rel)
	}
	if text != "" && !strings.ContainsAny(text[:1], "/~$.") && !filepath.IsAbs(text) {
		text = "./" + text
	}
	return f.expr(text)
}

// definition returns a top-level volume, network, secret or config that a service uses.
func (f *composeFile) definition(kind, name string) *node {
	definition := f.model.at(kind, name)
	f.used[definition] = true
	return definition
}

// resource declares a volume or a network.
func (f *composeFile) resource(kind, name string) *block {
	b, fresh := f.declare(kind, name)
	if definition := f.definition(kind+"s", name); fresh && definition != nil {
		definition.at("driver").dismissIf("local", "bridge")
		if external := definition.at("external"); !external.isNull() && external.peek() != "false" {
			f.note(b, "%s is external, which is not carried over: this %s is a new one.", definition.path, kind)
		}
		definition.at("external").dismiss()
		definition.at("name").dismissIf(name, f.projectName+"_"+name)
	}
	if kind == "volume" {
		f.noteNewVolumes()
	}
	return b
}
