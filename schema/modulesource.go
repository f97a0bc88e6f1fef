package schema

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// Limits on modules, past which a configuration is refused.
const (
	MaxModuleDepth     = 16
	MaxModuleFolders   = 1_000
	MaxModuleInstances = 10_000
	// maxDeclarations bounds the blocks and locals of all their instances together.
	maxDeclarations = 500_000
)

// moduleSource is a module's folder, read once however many blocks name it.
type moduleSource struct {
	blocks    hcl.Blocks
	variables map[string]*variable
	outputs   []string
	arguments *hcl.BodySchema
	depth     int  // 1 with no module of its own
	checked   bool // it has had an instance
	missing   bool // it is out of a commit's reach
}

var sourceSchema = &hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "source", Required: true}}}

// readModules reads the folders that blocks name, even for no instance, so that all of them are protected. chain is the folders that led here.
func (l *loader) readModules(blocks hcl.Blocks, chain []string) (parsed bool) {
	parsed = true
	for _, block := range blocks.OfType(string(KindModule)) {
		content, _, diagnostics := block.Body.PartialContent(sourceSchema)
		if l.Add(diagnostics...); !diagnostics.HasErrors() {
			l.callees[block] = l.readModule(content.Attributes["source"], chain)
		}
		parsed = parsed && l.callees[block] != nil
	}
	return parsed
}

func (l *loader) readModule(attribute *hcl.Attribute, chain []string) *moduleSource {
	at, text := attribute.Expr.Range().Ptr(), ""
	if value, diagnostics := attribute.Expr.Value(nil); diagnostics.HasErrors() || setInto(&text, value) != nil {
		l.Fail(at, "Invalid source", "It must be written out, as it decides what there is to evaluate.")
		return nil
	} else if !strings.HasPrefix(text, "./") && !strings.HasPrefix(text, "../") {
		l.Fail(at, "Invalid source", `A module is a local folder, starting with "./" or "../". Nothing is downloaded.`)
		return nil
	}
	dir := cleanHostPath(text)
	if there, isElsewhere := l.elsewhere[at.Filename]; isElsewhere {
		dir = dir.from(there.dir)
	}
	chain = append(slices.Clip(chain), l.commit.realFile(l.anchors.Abs(dir)))
	source, known := l.sources[dir]
	depth := len(chain) - 1
	if source != nil {
		depth += source.depth - 1
	}
	switch circle := slices.Index(chain, chain[len(chain)-1]); {
	case circle < len(chain)-1:
		l.Fail(at, "Circular modules", "%s. Remove one of these module blocks.", displayChain(chain[circle:]))
	case depth > MaxModuleDepth:
		l.Fail(at, "Nested too deeply", "The limit is %d modules within each other.", MaxModuleDepth)
	case known:
		return source
	case len(l.sources) >= MaxModuleFolders:
		l.Fail(at, "Too many modules", "A configuration may use at most 1,000 folders. Split it into projects.")
	default:
		l.sources[dir] = nil // and it stays so after a mistake
		l.sources[dir] = l.readFolder(dir, at, chain)
		return l.sources[dir]
	}
	return nil
}

func (l *loader) readFolder(dir HostPath, at *hcl.Range, chain []string) *moduleSource {
	path := l.anchors.Abs(dir)
	l.inputs[path], l.folders = true, append(l.folders, dir) // the whole folder, so that no sandbox can add a file to it
	if !l.commit.reaches(path) {
		return &moduleSource{missing: true}
	}
	files, err := l.commit.filesIn(path, IsConfigFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		l.Fail(at, "No such module", "%s does not exist. Correct the source.", displayName(path))
		return nil
	case err != nil:
		l.Fail(at, "Cannot read the module", "%s", Sentence(err))
		return nil
	case len(files) == 0:
		l.Fail(at, "No such module", "There is no *.sf.hcl file in %s. Correct the source.", displayName(path))
		return nil
	}
	blocks, parsed := l.readFiles(files, dir)
	if !l.readModules(blocks, chain) || !parsed {
		return nil
	}
	source := &moduleSource{blocks: blocks, variables: map[string]*variable{}, depth: 1}
	for _, block := range blocks {
		switch block.Type {
		case "variable":
			source.variables[block.Labels[0]] = l.decodeVariable(block)
		case "output":
			source.outputs = append(source.outputs, block.Labels[0])
		case string(KindModule):
			source.depth = max(source.depth, 1+l.callees[block].depth)
		}
	}
	source.arguments = l.argumentSchema(source.variables)
	return source
}

func (l *loader) argumentSchema(variables map[string]*variable) *hcl.BodySchema {
	reserved := append(metaArguments(), sourceSchema.Attributes...)
	arguments := &hcl.BodySchema{Attributes: slices.Clip(reserved)}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if slices.ContainsFunc(reserved, func(a hcl.AttributeSchema) bool { return a.Name == name }) {
			l.Fail(&variables[name].at, "Name taken", "A module block has a %s of its own. Give this variable another name.", name)
			continue
		}
		arguments.Attributes = append(arguments.Attributes, hcl.AttributeSchema{Name: name, Required: variables[name].fallback == nil})
	}
	return arguments
}

// refusedInModule keeps the guardrails in the root, where a reviewer looks for them.
func (l *loader) refusedInModule(block *hcl.Block) bool {
	at, reason := &block.DefRange, ""
	switch block.Type {
	case "project":
		reason = "A module is part of the project that uses it. Remove this block."
	case "approval", "policy_pack":
		reason = "It holds for the whole project. Move it to the root."
	case kindSite:
		reason = "Only the root says where things run. Declare it there, and pass it in a variable."
	case "policy":
		reason = "A policy holds for the whole project. Move it to the root, or use a validation, precondition or postcondition."
	case "waiver":
		reason = `Only the root can lift a policy. Move it there, with on = ["module.NAME.sandbox.NAME"].`
	case kindProfile:
		if content, _, _ := block.Body.PartialContent(lockSchema); content.Attributes["locked"] != nil { // decoding it reports its mistakes
			at, reason = &content.Attributes["locked"].Range, "The lock holds for the whole project. Set it in the root."
		} else if block.Labels[0] == defaultProfile {
			reason = "The root's default profile holds in every module. Give this one another name, and list it in profiles."
		}
	}
	if reason != "" {
		l.Fail(at, "Not allowed in a module", "%s", reason)
	}
	return reason != ""
}

func displayChain(paths []string) string {
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = displayName(path)
	}
	return strings.Join(names, " → ")
}
