package schema

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// Include is an include block. Its values are literal, as they decide what there is to evaluate.
type Include struct {
	Optional bool   `json:"optional,omitempty" doc:"A missing file is no error. One that cannot be read always is."`
	Platform string `json:"platform,omitempty" doc:"linux, darwin or windows. Anywhere else the file is not read."`
}

func (i *Include) check(block *review) {
	if i.Platform != "" {
		if err := oneOf(&i.Platform, i.Platform, "linux", "darwin", "windows"); err != nil {
			block.complain("platform", "%s", Sentence(err))
		}
	}
}

// elsewhere is the folder of a file that is not in the configuration's.
type elsewhere struct {
	dir  HostPath // in the form of the includes that led there, so that it holds in any checkout
	base *hcl.EvalContext
}

// reading is one pass over files and what they include.
type reading struct {
	*loader
	schema   *hcl.BodySchema
	seen     map[string]bool // by real path
	own      []string        // the files that were not included
	ofModule bool
	chain    []string
	blocks   hcl.Blocks
	parsed   bool
}

// file adds a file's blocks. A machine's file gives a project only its profiles, since its policies load by themselves.
func (r *reading) file(path string, dir HostPath, profilesOnly bool) {
	real := r.commit.realFile(path)
	if r.inputs[path] = true; r.seen[real] || !r.commit.reaches(path) {
		return
	}
	r.seen[real] = true
	name, file, diagnostics := r.commit.parseFile(path)
	if file != nil {
		r.config.Sources[name] = file
	}
	if r.Add(diagnostics...); diagnostics.HasErrors() {
		r.parsed = false
		return
	}
	if dir != "." {
		r.elsewhere[name] = elsewhere{dir, r.baseIn(r.anchors.Abs(dir))}
	}
	r.chain = append(r.chain, real)
	for _, block := range r.content(file.Body, r.schema).Blocks {
		switch {
		case block.Type == "include":
			r.include(block, dir, profilesOnly)
		case r.ofModule && !profilesOnly && r.refusedInModule(block):
		case block.Type == "project" && !slices.Contains(r.own, path): // so a file that can stand alone can be included too
			r.takeLocks(hcl.Blocks{block})
		case !profilesOnly || block.Type == kindProfile || block.Type == "locals":
			r.blocks = append(r.blocks, block)
		}
	}
	r.chain = r.chain[:len(r.chain)-1]
}

func (r *reading) include(block *hcl.Block, dir HostPath, profilesOnly bool) {
	var options Include
	var named HostPath
	start := r.commit.mark()
	if _, ok := decodeBlock(r.literals(), block, &options); !ok {
		r.parsed = false
		if start.lost() {
			r.Fail(&block.DefRange, "Invalid include", "Its settings depend on more than the commit.")
		}
		return
	}
	if options.Platform != "" && options.Platform != runtime.GOOS {
		r.commit.skipInclude(r.anchors.Abs(cleanHostPath(block.Labels[0]).from(dir)), options.Platform)
		return
	}
	fail := func(summary, detail string, args ...any) {
		r.Fail(&block.LabelRanges[0], summary, detail, args...)
		r.parsed = false
	}
	if err := named.parse(block.Labels[0]); err != nil {
		fail("Invalid include", "%s", Sentence(err))
		return
	}
	named = named.from(dir)
	path := r.anchors.Abs(named)
	r.inputs[path] = true // even if it is missing, so that no sandbox can make it
	if !r.commit.reaches(path) {
		return
	}
	info, err := r.commit.stat(path)
	if named.inHome() && r.anchors.Home == "" {
		err = fs.ErrNotExist
	}
	switch circle := slices.Index(r.chain, r.commit.realFile(path)); {
	case errors.Is(err, fs.ErrNotExist) && options.Optional:
	case errors.Is(err, fs.ErrNotExist):
		fail("No such file", "%s does not exist. Correct it, or set optional = true.", path)
	case err != nil:
		fail("Cannot read "+block.Labels[0], "%s", Sentence(err))
	case !info.Mode().IsRegular():
		fail("Invalid include", "%s is not a file.", path)
	case circle >= 0:
		fail("Circular include", "%s. Remove one of these includes.", displayChain(append(r.chain[circle:], r.chain[circle])))
	case len(r.chain) >= MaxNesting:
		fail("Nested too deeply", "The limit is %d includes within each other.", MaxNesting)
	default:
		machines := !r.machine && slices.ContainsFunc(r.options.PolicyDirs, func(dir string) bool {
			return IsConfigFile(path) && r.commit.realFile(dir) == r.commit.realFile(filepath.Dir(path))
		})
		r.file(path, HostPath("..").from(named), profilesOnly || machines)
	}
}

// from returns a path that was written in the folder dir.
func (p HostPath) from(dir HostPath) HostPath {
	if p == "" || p.inHome() || p.isAbs() {
		return p
	}
	return cleanHostPath(string(dir) + "/" + string(p))
}

// baseIn returns the functions, and path.module, of a file in another folder.
func (e *evaluator) baseIn(dir string) *hcl.EvalContext {
	there := &evaluator{pass: &pass{anchors: Anchors{Dir: dir, Home: e.anchors.Home}, inputs: e.inputs, functionInputs: e.functionInputs, commit: e.commit}}
	base := there.newBase()
	paths := base.Variables["path"].AsValueMap() // absolute, as a value may be used in a third folder
	paths["module"], paths["root"] = cty.StringVal(filepath.ToSlash(dir)), cty.StringVal(filepath.ToSlash(e.anchors.Dir))
	base.Variables["path"] = cty.ObjectVal(paths)
	return base
}

// anchor returns what makes the host paths in an attribute's value start at the configuration's folder, or nil if they do.
func (s *scope) anchor(attribute *hcl.Attribute, value cty.Value) func(HostPath) HostPath {
	there, isElsewhere := s.elsewhere[attribute.Range.Filename]
	if !isElsewhere && len(s.folders) == 0 {
		return nil
	}
	var relative map[HostPath]HostPath
	return func(path HostPath) HostPath {
		if !path.isAbs() {
			return path.from(cmp.Or(there.dir, "."))
		}
		if relative == nil {
			relative = s.fromFolders(value)
		}
		return cmp.Or(relative[cleanHostPath(string(path))], path)
	}
}

// fromFolders finds the paths that were made from a module's path.module or path.root, and their forms that hold in any checkout.
func (s *scope) fromFolders(value cty.Value) map[HostPath]HostPath {
	relative, folders := map[HostPath]HostPath{}, s.folders
	if s.module != "" {
		folders = append(slices.Clip(folders), ".")
	}
	for _, item := range cty.DeepValues(value) {
		if item.Type() != cty.String || item.IsNull() {
			continue
		}
		text := strings.TrimPrefix(strings.TrimPrefix(item.AsString(), FromOCIPrefix), FromArchivePrefix)
		for _, folder := range folders {
			if abs := filepath.ToSlash(s.anchors.Abs(folder)); Within(text, abs) {
				relative[cleanHostPath(text)] = cleanHostPath(string(folder) + "/" + text[len(abs):])
			}
		}
	}
	return relative
}

// rebase passes an attribute's host paths through anchor.
func rebase(target reflect.Value, name string, anchor func(HostPath) HostPath) {
	switch value := target.Addr().Interface().(type) {
	case *HostPath:
		*value = anchor(*value)
	case *[]HostPath:
		for i, path := range *value {
			(*value)[i] = anchor(path)
		}
	case *[]Pattern:
		for i, pattern := range *value {
			switch path := HostPath(pattern); {
			case name != "hide" || !strings.Contains(string(pattern), "/"):
			case path.isAbs():
				(*value)[i] = Pattern(anchor(path))
			case anchor(".") != ".": // it may also be relative to a grant, so it stays too
				*value = append(*value, Pattern(anchor(path)))
			}
		}
	case *string:
		for _, prefix := range []string{FromOCIPrefix, FromArchivePrefix} {
			if source, found := strings.CutPrefix(*value, prefix); found && (name == "from" || name == "image") {
				*value = prefix + string(anchor(HostPath(source)))
			}
		}
		if name == "seccomp" && strings.ContainsAny(*value, "/.") {
			*value = string(anchor(HostPath(*value)))
		}
	}
}
