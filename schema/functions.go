package schema

import (
	"bytes"
	"compress/gzip"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	yaml "github.com/zclconf/go-cty-yaml"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

// newBase returns what every expression can use. No function reads the clock or
// chance, so that the plan after an apply is empty.
func (e *evaluator) newBase() *hcl.EvalContext {
	here, _ := os.Getwd()
	functions := map[string]function.Function{
		"try": tryfunc.TryFunc, "can": tryfunc.CanFunc,

		"abs": stdlib.AbsoluteFunc, "ceil": stdlib.CeilFunc, "floor": stdlib.FloorFunc, "log": stdlib.LogFunc,
		"max": stdlib.MaxFunc, "min": stdlib.MinFunc, "parseint": stdlib.ParseIntFunc, "pow": stdlib.PowFunc, "signum": stdlib.SignumFunc,

		"chomp": stdlib.ChompFunc, "format": stdlib.FormatFunc, "formatlist": stdlib.FormatListFunc, "indent": stdlib.IndentFunc,
		"join": stdlib.JoinFunc, "lower": stdlib.LowerFunc,
		"split": stdlib.SplitFunc, "strrev": stdlib.ReverseFunc, "substr": stdlib.SubstrFunc, "title": stdlib.TitleFunc,
		"trim": stdlib.TrimFunc, "trimprefix": stdlib.TrimPrefixFunc, "trimspace": stdlib.TrimSpaceFunc,
		"trimsuffix": stdlib.TrimSuffixFunc, "upper": stdlib.UpperFunc, "formatdate": stdlib.FormatDateFunc, "timeadd": stdlib.TimeAddFunc,
		"replace":    lift(cty.String, replace, cty.String, cty.String, cty.String),
		"startswith": textTest(strings.HasPrefix), "endswith": textTest(strings.HasSuffix), "strcontains": textTest(strings.Contains),
		"basename": textMap(path.Base), "dirname": textMap(path.Dir), "urlencode": textMap(url.QueryEscape),

		"chunklist": stdlib.ChunklistFunc, "coalescelist": stdlib.CoalesceListFunc, "compact": stdlib.CompactFunc,
		"concat": stdlib.ConcatFunc, "contains": stdlib.ContainsFunc, "distinct": distinctFunc(), "element": stdlib.ElementFunc,
		"flatten": stdlib.FlattenFunc, "keys": stdlib.KeysFunc, "merge": stdlib.MergeFunc, "range": stdlib.RangeFunc,
		"reverse": stdlib.ReverseListFunc, "setintersection": stdlib.SetIntersectionFunc, "setsubtract": stdlib.SetSubtractFunc,
		"setunion": stdlib.SetUnionFunc, "slice": stdlib.SliceFunc, "sort": stdlib.SortFunc, "values": stdlib.ValuesFunc,
		"zipmap":  stdlib.ZipmapFunc,
		"alltrue": lift(cty.Bool, allTrue, cty.List(cty.Bool)), "anytrue": lift(cty.Bool, anyTrue, cty.List(cty.Bool)),
		"length": lift(cty.Number, length, anything), "one": lift(anything, one, anything), "sum": lift(cty.Number, sum, cty.List(cty.Number)),
		"index": lift(cty.Number, index, anything, anything), "transpose": lift(anything, transpose, cty.Map(cty.List(cty.String))),
		"coalesce": variadic(coalesce), "lookup": variadic(lookup), "setproduct": variadic(setProduct),

		"tobool": stdlib.MakeToFunc(cty.Bool), "tonumber": stdlib.MakeToFunc(cty.Number), "tostring": stdlib.MakeToFunc(cty.String),
		"tolist": stdlib.MakeToFunc(cty.List(anything)), "tomap": stdlib.MakeToFunc(cty.Map(anything)), "toset": stdlib.MakeToFunc(cty.Set(anything)),
		"sensitive":    remark(func(v cty.Value) cty.Value { return v.Mark(sensitive{}) }),
		"nonsensitive": remark(func(v cty.Value) cty.Value { bare, _ := v.UnmarkDeep(); return bare }),
		"issensitive":  remark(func(v cty.Value) cty.Value { return cty.BoolVal(v.IsMarked()) }),

		"csvdecode": stdlib.CSVDecodeFunc, "jsondecode": stdlib.JSONDecodeFunc, "jsonencode": stdlib.JSONEncodeFunc,
		"yamldecode": yaml.YAMLDecodeFunc, "yamlencode": yaml.YAMLEncodeFunc,
		"base64decode": lift(cty.String, base64Decode, cty.String), "base64gzip": textMap(base64Gzip),
		"base64encode": textMap(func(text string) string { return encodings()["base64"]([]byte(text)) }),

		"bytes": lift(cty.Number, func(args []cty.Value) (cty.Value, error) {
			var size Bytes
			err := size.parse(args[0].AsString())
			return cty.NumberIntVal(int64(size)), err
		}, cty.String),
		"duration": lift(cty.Number, func(args []cty.Value) (cty.Value, error) {
			var length Duration
			err := length.parse(args[0].AsString())
			return decimal(time.Duration(length).Seconds()), err
		}, cty.String),
	}
	for name, encode := range encodings() {
		if name != "base64" {
			functions[name] = textMap(func(text string) string { return encode([]byte(text)) })
		}
	}
	e.addFileFunctions(functions)
	new(patterns).addFunctions(functions)
	return &hcl.EvalContext{Functions: functions, Variables: map[string]cty.Value{"path": cty.ObjectVal(map[string]cty.Value{
		"module": cty.StringVal("."), "root": cty.StringVal("."), "cwd": cty.StringVal(filepath.ToSlash(here)),
	})}}
}

var anything = cty.DynamicPseudoType

// encodings each have a function for text and a "file" one.
func encodings() map[string]func([]byte) string {
	return map[string]func([]byte) string{
		"base64":       base64.StdEncoding.EncodeToString,
		"md5":          func(data []byte) string { return fmt.Sprintf("%x", md5.Sum(data)) },
		"sha1":         func(data []byte) string { return fmt.Sprintf("%x", sha1.Sum(data)) },
		"sha256":       func(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) },
		"sha512":       func(data []byte) string { return fmt.Sprintf("%x", sha512.Sum512(data)) },
		"base64sha256": func(data []byte) string { sum := sha256.Sum256(data); return base64.StdEncoding.EncodeToString(sum[:]) },
	}
}

type implementation func(args []cty.Value) (cty.Value, error)

// lift makes a function whose arguments reach it unmarked and not null, and known at their top level.
func lift(result cty.Type, call implementation, types ...cty.Type) function.Function {
	spec := &function.Spec{Type: function.StaticReturnType(result)}
	for i, t := range types {
		spec.Params = append(spec.Params, function.Parameter{Name: fmt.Sprintf("argument %d", i+1), Type: t})
	}
	spec.Impl = func(args []cty.Value, _ cty.Type) (cty.Value, error) { return call(args) }
	return function.New(spec)
}

func variadic(call implementation) function.Function {
	return function.New(&function.Spec{
		VarParam: &function.Parameter{Name: "arguments", Type: anything, AllowNull: true, AllowDynamicType: true},
		Type:     function.StaticReturnType(anything),
		Impl:     func(args []cty.Value, _ cty.Type) (cty.Value, error) { return call(args) },
	})
}

func remark(change func(cty.Value) cty.Value) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Name: "value", Type: anything, AllowNull: true, AllowDynamicType: true, AllowMarked: true, AllowUnknown: true}},
		Type:   function.StaticReturnType(anything),
		Impl:   func(args []cty.Value, _ cty.Type) (cty.Value, error) { return change(args[0]), nil },
	})
}

func textMap(change func(string) string) function.Function {
	return lift(cty.String, func(args []cty.Value) (cty.Value, error) { return cty.StringVal(change(args[0].AsString())), nil }, cty.String)
}

func textTest(test func(text, part string) bool) function.Function {
	return lift(cty.Bool, func(args []cty.Value) (cty.Value, error) {
		return cty.BoolVal(test(args[0].AsString(), args[1].AsString())), nil
	}, cty.String, cty.String)
}

func replace(args []cty.Value) (cty.Value, error) {
	if old := args[1].AsString(); len(old) > 1 && old[0] == '/' && old[len(old)-1] == '/' {
		return stdlib.RegexReplace(args[0], cty.StringVal(old[1:len(old)-1]), args[2])
	}
	return stdlib.Replace(args[0], args[1], args[2])
}

func base64Decode(args []cty.Value) (cty.Value, error) {
	data, err := base64.StdEncoding.DecodeString(args[0].AsString())
	if err == nil && !utf8.Valid(data) {
		err = errors.New("the result is not UTF-8 text")
	}
	return cty.StringVal(string(data)), err
}

func base64Gzip(text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(text)) // a Buffer cannot fail
	_ = writer.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

func fold(list, start cty.Value, combine func(cty.Value, cty.Value) cty.Value) (cty.Value, error) {
	for _, item := range list.Elements() {
		if item.IsNull() && item.Type() == cty.Bool {
			item = cty.False
		} else if item.IsNull() {
			return cty.NilVal, errors.New("the list holds null")
		}
		start = combine(start, item)
	}
	return start, nil
}

func allTrue(args []cty.Value) (cty.Value, error) { return fold(args[0], cty.True, cty.Value.And) }
func anyTrue(args []cty.Value) (cty.Value, error) { return fold(args[0], cty.False, cty.Value.Or) }
func sum(args []cty.Value) (cty.Value, error)     { return fold(args[0], cty.Zero, cty.Value.Add) }

func length(args []cty.Value) (cty.Value, error) {
	switch t := args[0].Type(); {
	case t == cty.String:
		return stdlib.Strlen(args[0])
	case t.IsObjectType():
		return cty.NumberIntVal(int64(len(t.AttributeTypes()))), nil
	case t.IsListType() || t.IsMapType():
		return args[0].Length(), nil
	}
	return stdlib.Length(args[0])
}

func one(args []cty.Value) (cty.Value, error) {
	if !isList(args[0].Type()) || args[0].LengthInt() > 1 {
		return cty.NilVal, errors.New("it takes a list or a set with at most one item")
	}
	return append(args[0].AsValueSlice(), cty.NullVal(anything))[0], nil
}

func index(args []cty.Value) (cty.Value, error) {
	if t := args[0].Type(); !t.IsListType() && !t.IsTupleType() {
		return cty.NilVal, errors.New("it takes a list")
	}
	for position, item := range args[0].Elements() {
		if same := item.Equals(args[1]); !same.IsKnown() {
			return cty.UnknownVal(cty.Number), nil
		} else if same.True() {
			return position, nil
		}
	}
	return cty.NilVal, errors.New("the list does not hold that item")
}

// distinctFunc finds repeats by their hashes, where the library's compares every two items.
func distinctFunc() function.Function {
	return function.New(&function.Spec{
		Params:       []function.Parameter{{Name: "list", Type: cty.List(anything)}},
		Type:         func(args []cty.Value) (cty.Type, error) { return args[0].Type(), nil },
		RefineResult: (*cty.RefinementBuilder).NotNull,
		Impl: func(args []cty.Value, list cty.Type) (cty.Value, error) {
			if !args[0].IsWhollyKnown() {
				return cty.UnknownVal(list), nil
			} else if args[0].LengthInt() == 0 {
				return args[0], nil
			}
			seen := cty.NewValueSet(list.ElementType())
			return cty.ListVal(slices.DeleteFunc(args[0].AsValueSlice(), func(item cty.Value) bool {
				defer seen.Add(item)
				return seen.Has(item)
			})), nil
		},
	})
}

func transpose(args []cty.Value) (cty.Value, error) {
	if !args[0].IsWhollyKnown() {
		return cty.DynamicVal, nil
	}
	keys := map[string][]cty.Value{}
	for key, items := range args[0].Elements() {
		var names []string
		if err := setInto(&names, items); err != nil {
			return cty.NilVal, err
		}
		for _, name := range names {
			keys[name] = append(keys[name], key)
		}
	}
	if len(keys) == 0 {
		return cty.MapValEmpty(cty.List(cty.String)), nil
	}
	lists := map[string]cty.Value{}
	for name, list := range keys {
		lists[name] = cty.ListVal(list)
	}
	return cty.MapVal(lists), nil
}

func coalesce(args []cty.Value) (cty.Value, error) {
	args = slices.DeleteFunc(slices.Clone(args), func(v cty.Value) bool { return v.IsNull() || v.RawEquals(cty.StringVal("")) })
	if len(args) == 0 {
		return cty.NilVal, errors.New("every argument is null or empty")
	}
	return stdlib.Coalesce(args...)
}

func lookup(args []cty.Value) (cty.Value, error) {
	if len(args) < 2 || len(args) > 3 || args[0].IsNull() || args[1].IsNull() || !args[0].Type().IsMapType() && !args[0].Type().IsObjectType() {
		return cty.NilVal, errors.New("it takes a map, a key and a default")
	}
	value, diagnostics := hcl.Index(args[0], args[1], nil)
	switch {
	case !diagnostics.HasErrors():
		return value, nil
	case len(args) == 3:
		return args[2], nil
	}
	return cty.NilVal, errors.New("the map does not have that key, and there is no default")
}

func setProduct(args []cty.Value) (cty.Value, error) {
	size := 1
	for _, factor := range args {
		if !factor.IsNull() && isList(factor.Type()) {
			size = min(size*factor.LengthInt(), MaxInstances+1)
		}
	}
	if size > MaxInstances {
		return cty.NilVal, errors.New("the product has over 100,000 items, which is the limit")
	}
	return stdlib.SetProduct(args...)
}
