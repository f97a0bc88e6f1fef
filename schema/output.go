package schema

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

type output struct {
	name      string
	value     hcl.Expression
	sensitive bool
}

// Output is an output's value. It is unknown where only apply can reveal it.
type Output struct {
	Name      string
	Value     cty.Value
	Sensitive bool
}

var outputSchema = &hcl.BodySchema{
	Attributes: []hcl.AttributeSchema{{Name: "value", Required: true}, {Name: "description"}, {Name: "sensitive"}, {Name: "depends_on"}},
	Blocks:     []hcl.BlockHeaderSchema{{Type: "precondition"}},
}

// declareOutput declares one of a module's, which its caller evaluates on demand.
func (l *loader) declareOutput(block *hcl.Block) {
	attributes := l.content(block.Body, outputSchema).Attributes
	d := l.unnamed("output."+block.Labels[0], block.DefRange, func(s *scope) (cty.Value, bool) {
		var secret bool
		if attributes["value"] == nil || !decodeValue(s, attributes["sensitive"], &secret) || !s.dependOn(attributes["depends_on"]) {
			return cty.DynamicVal, false
		}
		value, ok := s.eval(attributes["value"].Expr)
		if secret {
			value = value.Mark(sensitive{})
		}
		return value, ok
	})
	d.derived, l.outputs[block.Labels[0]] = true, d
}

func (l *loader) decodeOutput(block *hcl.Block) {
	content, s := l.content(block.Body, outputSchema), l.newScope(&definition{})
	attribute := content.Attributes["value"]
	if attribute == nil {
		return
	}
	o := &output{name: block.Labels[0], value: attribute.Expr}
	decodeValue(s, content.Attributes["description"], new(string))
	decodeValue(s, content.Attributes["sensitive"], &o.sensitive)
	s.dependOn(content.Attributes["depends_on"])
	for _, condition := range content.Blocks {
		s.holds(condition, "Unmet precondition")
	}
	value, _ := s.eval(o.value)
	if l.caller != nil { // it is neither shown nor stored
		return
	}
	if value.ContainsMarked() && !o.sensitive {
		l.Fail(o.value.Range().Ptr(), "Sensitive value in the open", "This output uses a sensitive value. Add sensitive = true to it.")
	}
	l.config.outputs = append(l.config.outputs, o)
}

// Outputs evaluates the outputs over resources as subject returns them.
// A resource that it does not know is seen as declared.
func (c *Config) Outputs(subject func(Address) (Subject, bool)) ([]Output, error) {
	if len(c.outputs) == 0 {
		return nil, nil
	}
	e := c.evaluator.again(func(r *Resource) Subject {
		if known, ok := subject(r.Address); ok {
			return known
		}
		return r.declared()
	})
	outputs := make([]Output, len(c.outputs))
	for i, o := range c.outputs {
		value, _ := e.newScope(&definition{}).eval(o.value)
		bare, marks := value.UnmarkDeep()
		outputs[i] = Output{Name: o.name, Value: bare, Sensitive: o.sensitive || len(marks) > 0}
	}
	if e.Diagnostics.HasErrors() {
		return nil, &Mistakes{Diagnostics: e.Diagnostics, Sources: c.Sources}
	}
	return outputs, nil
}
