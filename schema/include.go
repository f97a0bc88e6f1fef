package schema

import (
	"errors"
	"io/fs"
	"os"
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
	schema *hcl.BodySchema
	seen   map[string]bool // by real path
	own    []string        // the files that were not included
	chain  []string
	blocks hcl.Blocks
	parsed bool
}

// file adds a file's blocks. A machine's file gives a project only its profiles, since its policies load by themselves.
func (r *reading) file(path string, dir HostPath, profilesOnly bool) {
	real := realFile(path)
	if r.inputs[path] = true; r.seen[real] {
		return
	}
	r.seen[real] = true
	name, file, diagnostics := parseFile(path)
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
		case block.Type == "project" && !slices.Contains(r.own, path): // so a file that can stand alone can be included too
			r.takeLocks(hcl.Blocks{block})
		case !profilesOnly || block.Type == kindProfile || block.Type == "locals":
			r.blocks = append(r.blocks, block)
		}
	}
	r.chain = r.chain[:len(r.chain)-1]
}

func realFile(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

func (r *reading) include(block *hcl.Block, dir HostPath, profilesOnly bool) {
	var options Include
	var named HostPath
	if _, ok := decodeBlock(newEvaluator(r.anchors, r.Report, r.base).newScope(&definition{}), block, &options); !ok {
		r.parsed = false
		return
	}
	if options.Platform != "" && options.Platform != runtime.GOOS {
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
	info, err := os.Stat(path)
	if named.inHome() && r.anchors.Home == "" {
		err = fs.ErrNotExist
	}
	switch circle := slices.Index(r.chain, realFile(path)); {
	case errors.Is(err, fs.ErrNotExist) && options.Optional:
	case errors.Is(err, fs.ErrNotExist):
		fail("No such file", "%s does not exist. Correct it, or set optional = true.", path)
	case err != nil:
		fail("Cannot read "+block.Labels[0], "%s", Sentence(err))
	case !info.Mode().IsRegular():
		fail("Invalid include", "%s is not a file.", path)
	case circle >= 0:
		var names []string
		for _, file := range append(r.chain[circle:], r.chain[circle]) {
			names = append(names, displayName(file))
		}
		fail("Circular include", "%s. Remove one of these includes.", strings.Join(names, " → "))
	case len(r.chain) >= MaxNesting:
		fail("Nested too deeply", "The limit is %d includes within each other.", MaxNesting)
	default:
		machines := !r.machine && slices.ContainsFunc(r.options.PolicyDirs, func(dir string) bool {
			return IsConfigFile(path) && realFile(dir) == realFile(filepath.Dir(path))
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
	there := &evaluator{anchors: Anchors{Dir: dir, Home: e.anchors.Home}, inputs: e.inputs}
	base := there.newBase()
	paths := base.Variables["path"].AsValueMap() // absolute, as a value may be used in a third folder
	paths["module"], paths["root"] = cty.StringVal(filepath.ToSlash(dir)), cty.StringVal(filepath.ToSlash(e.anchors.Dir))
	base.Variables["path"] = cty.ObjectVal(paths)
	return base
}

// rebase makes the host paths of an attribute that was written in another folder start at the configuration's.
func rebase(target reflect.Value, name string, dir HostPath) {
	switch value := target.Addr().Interface().(type) {
	case *HostPath:
		*value = value.from(dir)
	case *[]HostPath:
		for i, path := range *value {
			(*value)[i] = path.from(dir)
		}
	case *[]Pattern:
		for _, pattern := range *value { // one with a slash may also be relative to a grant, so it stays too
			if name == "hide" && strings.Contains(string(pattern), "/") {
				*value = append(*value, Pattern(HostPath(pattern).from(dir)))
			}
		}
	case *string:
		for _, prefix := range []string{FromOCIPrefix, FromArchivePrefix} {
			if source, found := strings.CutPrefix(*value, prefix); found && (name == "from" || name == "image") {
				*value = prefix + string(HostPath(source).from(dir))
			}
		}
		if name == "seccomp" && strings.ContainsAny(*value, "/.") {
			*value = string(HostPath(*value).from(dir))
		}
	}
}
