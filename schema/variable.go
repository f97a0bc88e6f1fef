package schema

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

// VariablePrefix starts the name of an environment variable that sets a variable.
const VariablePrefix = "SF_VAR_"

type variable struct {
	name, description   string
	at                  hcl.Range
	typ                 cty.Type
	typed               bool
	optionals           *typeexpr.Defaults
	fallback            *hcl.Attribute
	sensitive, nullable bool
	validations         hcl.Blocks
	given               *given
}

// given is a value from outside: text from a flag or the environment, or else a value.
type given struct {
	source string
	at     *hcl.Range
	text   *string
	value  cty.Value
	inside bool // it is from a file of the configuration's folder
}

var variableSchema = &hcl.BodySchema{
	Attributes: []hcl.AttributeSchema{{Name: "type"}, {Name: "default"}, {Name: "description"}, {Name: "sensitive"}, {Name: "nullable"}},
	Blocks:     []hcl.BlockHeaderSchema{{Type: "validation"}},
}

func (l *loader) declareVariable(block *hcl.Block) {
	if l.caller != nil {
		l.declareArgument(l.caller.source.variables[block.Labels[0]])
		return
	}
	v := l.decodeVariable(block)
	l.variables[v.name] = v
	l.define("var", v.name, block.DefRange, func(*scope) (cty.Value, bool) { return l.settle(v) })
}

func (l *loader) decodeVariable(block *hcl.Block) *variable {
	content := l.content(block.Body, variableSchema)
	v := &variable{
		name: block.Labels[0], at: block.DefRange, typ: cty.DynamicPseudoType, nullable: true,
		fallback: content.Attributes["default"], validations: content.Blocks,
	}
	if attribute := content.Attributes["type"]; attribute != nil {
		var diagnostics hcl.Diagnostics
		v.typ, v.optionals, diagnostics = typeexpr.TypeConstraintWithDefaults(attribute.Expr)
		v.typed = true
		l.Add(diagnostics...)
	}
	literals := l.literals()
	decodeValue(literals, content.Attributes["description"], &v.description)
	decodeValue(literals, content.Attributes["sensitive"], &v.sensitive)
	decodeValue(literals, content.Attributes["nullable"], &v.nullable)
	return v
}

// gatherValues reads every source of values, from the weakest to the strongest.
func (l *loader) gatherValues() {
	for name, v := range l.variables {
		if text, set := os.LookupEnv(VariablePrefix + name); set && l.commit == nil && (text != "" || !v.sensitive) {
			v.given = &given{source: "$" + VariablePrefix + name, text: &text}
		}
	}
	files, err := l.commit.filesIn(l.anchors.Dir, IsAutoVariableFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.Fail(nil, "Cannot list the variable files", "%s", Sentence(err))
	}
	for i, path := range append(files, l.options.VarFiles...) {
		l.readValues(path, i < len(files))
	}
	for _, assignment := range l.options.Vars {
		if name, text, found := strings.Cut(assignment, "="); found {
			l.give(strings.TrimSpace(name), &given{source: "-var", text: &text})
		} else {
			l.Fail(nil, "Invalid -var", "Write -var NAME=VALUE.")
		}
	}
	for name, saved := range l.options.Saved {
		value, err := ctyjson.Unmarshal(saved, cty.DynamicPseudoType)
		if err != nil {
			l.Fail(nil, "Damaged plan", "Its value for var.%s cannot be read. Make a new plan.", name)
			continue
		}
		fromPlan := &given{source: "the saved plan", value: value}
		if v := l.variables[name]; v != nil && v.given != nil && v.given.inside { // the plan may only have kept that value
			inside, _ := l.conform(v, v.given)
			fromPlan.inside = inside.RawEquals(value)
		}
		l.give(name, fromPlan)
	}
}

func (l *loader) readValues(path string, inside bool) {
	from := l.commit
	if from != nil && !inside && slices.Contains(from.Given, path) {
		from = machine()
	}
	if !from.reaches(path) || from != nil && from.Earlier && !from.Has(path) {
		return
	}
	name, file, diagnostics := from.parseFile(path)
	l.inputs[path] = true
	if file != nil && !slices.ContainsFunc(slices.Collect(maps.Values(l.variables)), func(v *variable) bool {
		return v.sensitive && bytes.Contains(file.Bytes, []byte(v.name))
	}) {
		l.config.Sources[name] = file
	} else {
		defer withhold(l.Report, len(l.Diagnostics))
	}
	if l.Add(diagnostics...); diagnostics.HasErrors() {
		return
	}
	attributes, diagnostics := file.Body.JustAttributes()
	l.Add(diagnostics...)
	for _, attribute := range attributesInOrder(attributes) {
		value, diagnostics := attribute.Expr.Value(nil)
		l.Add(diagnostics...)
		l.give(attribute.Name, &given{source: name, at: &attribute.Range, value: value, inside: inside})
	}
}

// withhold drops the details, which may quote a secret, of the parser's diagnostics from first on.
func withhold(report *Report, first int) {
	for _, diagnostic := range report.Diagnostics[first:] {
		if diagnostic.Subject != nil && diagnostic.Summary != undeclaredVariable {
			diagnostic.Detail = `The file sets a sensitive variable, so its text is withheld. Each line must read NAME = "value".`
		}
	}
}

const undeclaredVariable = "Undeclared variable"

func (l *loader) give(name string, value *given) {
	v := l.variables[name]
	if v == nil && l.commit != nil && l.commit.Earlier {
		return
	} else if v == nil {
		l.Fail(value.at, undeclaredVariable, "%s sets %q, which no variable block declares.%s",
			value.source, name, DidYouMean(name, slices.Collect(maps.Keys(l.variables))))
		return
	}
	v.given = value
}

func (l *loader) settle(v *variable) (cty.Value, bool) {
	if v.given == nil && v.fallback == nil && !v.sensitive && l.options.Ask != nil && !l.Diagnostics.HasErrors() &&
		(l.config.LockedAt == nil || len(v.validations) > 0) {
		if text, err := l.options.Ask(v.name, v.description); err == nil {
			v.given = &given{source: "your answer", text: &text}
		}
	}
	value, ok := l.defaultOf(v)
	switch {
	case v.given != nil && v.given.text == nil && v.given.value.IsNull() && !v.nullable && v.fallback != nil:
	case v.given != nil:
		if value, ok = l.conform(v, v.given); ok && !v.sensitive {
			l.config.Variables[v.name], _ = ctyjson.Marshal(value, cty.DynamicPseudoType) // it is known and unmarked
		}
	case v.fallback == nil && !v.sensitive: // planning needs no secret's value
		l.commit.gap("var." + v.name + ", which has no value")
		if ok = false; !l.options.AllowUnset {
			l.Fail(&v.at, "No value for var."+v.name, "Set it with -var %[1]s=VALUE, %[2]s%[1]s or a .sfvars file, or give it a default.", v.name, VariablePrefix)
		}
	}
	if v.sensitive {
		value = value.Mark(sensitive{v.name})
	}
	return value, ok
}

// defaultOf returns an unknown value for a variable that has no default.
func (e *evaluator) defaultOf(v *variable) (cty.Value, bool) {
	if v.fallback == nil {
		return cty.UnknownVal(v.typ.WithoutOptionalAttributesDeep()), true
	}
	fallback, diagnostics := v.fallback.Expr.Value(nil)
	e.Add(diagnostics...)
	value, ok := e.conform(v, &given{source: "the default", at: v.fallback.Expr.Range().Ptr(), value: fallback})
	return value, ok && !diagnostics.HasErrors()
}

func (e *evaluator) conform(v *variable, g *given) (cty.Value, bool) {
	value, at := g.value, g.at
	if at == nil {
		at = &v.at
	}
	fail := func(reason string) (cty.Value, bool) {
		if v.sensitive || g.text == nil && g.value.ContainsMarked() {
			reason = "it is not of type " + typeexpr.TypeString(v.typ)
		}
		e.Fail(at, "Invalid value for var."+v.name, "The value from %s does not fit: %s.", g.source, strings.TrimSuffix(reason, "."))
		return cty.DynamicVal, false
	}
	if g.text != nil {
		value = cty.StringVal(*g.text)
	}
	if g.text != nil && v.typed && !v.typ.IsPrimitiveType() {
		if checkNesting([]byte(*g.text), g.source, hclsyntax.LexExpression) != nil {
			return fail("it is nested too deeply")
		}
		expr, diagnostics := hclsyntax.ParseExpression([]byte(*g.text), g.source, hcl.InitialPos)
		if !diagnostics.HasErrors() {
			value, diagnostics = expr.Value(nil)
		}
		if diagnostics.HasErrors() {
			return fail(`write it as in HCL, such as ["a", "b"] or { a = 1 }`)
		}
	}
	if v.optionals != nil && !value.IsNull() {
		value = v.optionals.Apply(value)
	}
	value, err := convertItems(value, v.typ)
	switch {
	case err != nil:
		return fail(err.Error())
	case value.IsNull() && !v.nullable:
		return fail("it is null, and the variable is not nullable")
	}
	return value, value.IsWhollyKnown() || e.module != "" // a module may be given a resource, whose id is not known yet
}

// validate runs the validations of the variables that have been used, or of all.
func (l *loader) validate(all bool) {
	for _, name := range slices.Sorted(maps.Keys(l.variables)) {
		d := l.names["var"][name]
		if !all && !d.done {
			continue
		}
		l.resolve(d, d.at)
		for _, block := range l.variables[name].validations {
			l.newScope(&definition{}).holds(block, "Invalid value for "+d.address)
		}
	}
}
