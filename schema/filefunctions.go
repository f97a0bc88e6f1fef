package schema

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
)

// addFileFunctions adds the functions that take a path, which is relative to the configuration's folder.
func (e *evaluator) addFileFunctions(functions map[string]function.Function) {
	abs := func(name cty.Value) string {
		path := cleanHostPath(name.AsString())
		if path.inHome() {
			e.commit.gap("the home folder")
		}
		return e.anchors.Abs(path)
	}
	input := func(name cty.Value) string {
		e.inputs[abs(name)], e.functionInputs[abs(name)] = true, true
		return abs(name)
	}
	read := func(name cty.Value, how func(path string) ([]byte, error)) ([]byte, error) {
		data, err := how(input(name))
		if e.commit != nil && errors.Is(err, fs.ErrNotExist) {
			e.commit.gap(e.commit.shown(abs(name)) + ", which is not committed")
		}
		return data, err
	}
	readText := func(name cty.Value) ([]byte, error) {
		text, err := read(name, e.commit.Read)
		if err == nil && !utf8.Valid(text) {
			err = fmt.Errorf("%s is not text; use filebase64", name.AsString())
		}
		return text, err
	}

	functions["abspath"] = textMap(func(name string) string { return filepath.ToSlash(abs(cty.StringVal(name))) })
	functions["pathexpand"] = textMap(func(name string) string {
		if HostPath(name).inHome() {
			return abs(cty.StringVal(name))
		}
		return name
	})
	functions["file"] = lift(cty.String, func(args []cty.Value) (cty.Value, error) {
		text, err := readText(args[0])
		return cty.StringVal(string(text)), err
	}, cty.String)
	for name, encode := range encodings() {
		functions["file"+name] = lift(cty.String, func(args []cty.Value) (cty.Value, error) {
			data, err := read(args[0], e.commit.readBytes)
			return cty.StringVal(encode(data)), err
		}, cty.String)
	}
	functions["fileexists"] = lift(cty.Bool, func(args []cty.Value) (cty.Value, error) {
		info, err := e.commit.stat(input(args[0]))
		if errors.Is(err, fs.ErrNotExist) {
			return cty.False, nil
		}
		return cty.BoolVal(err == nil && info.Mode().IsRegular()), err
	}, cty.String)
	functions["fileset"] = lift(cty.Set(cty.String), func(args []cty.Value) (cty.Value, error) {
		names, err := doublestar.Glob(e.commit.dirFS(input(args[0])), args[1].AsString(), doublestar.WithFilesOnly(), doublestar.WithFailOnIOErrors())
		if err != nil {
			return cty.NilVal, err
		}
		values := make([]cty.Value, len(names))
		for i, name := range names {
			values[i] = cty.StringVal(name)
		}
		return convert.Convert(uniform(cty.TupleVal(values)), cty.Set(cty.String))
	}, cty.String, cty.String)

	inTemplates := maps.Clone(functions) // without templatefile, which could then call itself for ever
	functions["templatefile"] = lift(anything, func(args []cty.Value) (cty.Value, error) {
		if t := args[1].Type(); !t.IsMapType() && !t.IsObjectType() {
			return cty.NilVal, function.NewArgErrorf(1, "it must be a map of the template's variables")
		}
		text, err := readText(args[0])
		if err != nil {
			return cty.NilVal, err
		}
		return renderTemplate(args[0].AsString(), text, &hcl.EvalContext{Variables: args[1].AsValueMap(), Functions: inTemplates})
	}, cty.String, anything)
}

func renderTemplate(name string, text []byte, ctx *hcl.EvalContext) (cty.Value, error) {
	if tooDeep := checkNesting(text, name, hclsyntax.LexTemplate); tooDeep != nil {
		return cty.NilVal, tooDeep
	}
	template, diagnostics := hclsyntax.ParseTemplate(text, name, hcl.InitialPos)
	value := cty.NilVal
	if !diagnostics.HasErrors() {
		value, diagnostics = template.Value(ctx)
	}
	return value, errors.Join(diagnostics.Errs()...)
}
