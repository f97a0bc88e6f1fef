package schema

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// PolicyTarget is what a policy's self is.
type PolicyTarget string

// The things that a policy can apply to.
const (
	TargetSandbox PolicyTarget = "sandbox"
	TargetImage   PolicyTarget = "image"
	TargetChange  PolicyTarget = "change"
	TargetPlan    PolicyTarget = "plan"
)

func (t *PolicyTarget) parse(text string) error {
	return oneOf(t, text, TargetSandbox, TargetImage, TargetChange, TargetPlan)
}

// Level is what follows when a policy is not met.
type Level string

// The levels.
const (
	Deny Level = "deny"
	Warn Level = "warn"
)

func (l *Level) parse(text string) error { return oneOf(l, text, Deny, Warn) }

// Policy is a policy block.
type Policy struct {
	Name      string
	AppliesTo PolicyTarget
	Level     Level
	// Machine is set for a policy of the machine's or the user's, which a project cannot waive.
	Machine bool
	At      hcl.Range

	condition, message closure
	digest             func() policyDigest
}

// ReadsUnnamedFiles reports whether the condition reads a file that only judging names, so that an edit of it shows in no plan.
func (p *Policy) ReadsUnnamedFiles() bool { return !p.Machine && p.digest().unnamed != nil }

// closure is an expression with all that it names but self.
type closure struct {
	expr, repeated hcl.Expression
	ctx            *hcl.EvalContext
}

func (c closure) eval(self cty.Value) (cty.Value, hcl.Diagnostics) {
	ctx := c.ctx.NewChild()
	ctx.Variables = map[string]cty.Value{"self": self}
	return evalIn(ctx, c.expr, c.repeated)
}

// Judge evaluates the policy on self. The message says why it is not met.
// It is undecided when it depends on a value that is not known yet.
func (p *Policy) Judge(self cty.Value) (met, decided bool, message string, err error) {
	value, diagnostics := p.condition.eval(self)
	if !diagnostics.HasErrors() {
		var mistake *hcl.Diagnostic
		if met, decided, mistake = truthOf(value, p.condition.expr.Range()); mistake != nil {
			diagnostics = hcl.Diagnostics{mistake}
		}
	}
	if diagnostics.HasErrors() {
		return false, false, "", fmt.Errorf("%s: %s", diagnostics[0].Summary, diagnostics[0].Detail)
	}
	if met || !decided {
		return met, decided, "", nil
	}
	text, _ := p.message.eval(self) // a broken message must not hide the refusal
	return false, true, messageOf(text), nil
}

var policySchema = &hcl.BodySchema{
	Attributes: append(slices.Clip(conditionSchema.Attributes), hcl.AttributeSchema{Name: "applies_to"}, hcl.AttributeSchema{Name: "level"}),
}

func (l *loader) decodePolicy(block *hcl.Block) {
	content, s := l.content(block.Body, policySchema), l.newScope(&definition{})
	p := &Policy{Name: block.Labels[0], AppliesTo: TargetSandbox, Level: Deny, Machine: l.machine, At: block.DefRange}
	if slices.Contains(l.options.Builtins, p.Name) {
		l.Fail(&block.LabelRanges[0], "Name taken", "%s is a built-in policy. Give this one another name.", p.Name)
	}
	decodeValue(s, content.Attributes["applies_to"], &p.AppliesTo)
	decodeValue(s, content.Attributes["level"], &p.Level)
	self := cty.DynamicVal
	if kind := Kind(p.AppliesTo); l.options.AllowUnset && (kind == KindSandbox || kind == KindImage) {
		self = cty.UnknownVal(Subject{Spec: newSpec(kind)}.ValueAt("").Type()) // so that validate finds a misspelt attribute
	}
	s = s.with("self", self)
	for name, into := range map[string]*closure{"condition": &p.condition, "error_message": &p.message} {
		attribute := content.Attributes[name]
		if attribute == nil {
			return
		}
		s.eval(attribute.Expr) // for unknown names and functions
		into.expr, into.repeated = attribute.Expr, forRepeating(attribute.Expr, []string{"self"})
		into.ctx, _, _ = s.contextFor(attribute.Expr)
	}
	p.digest = sync.OnceValue(func() policyDigest { return digestOf(p.condition, s, l.config.Sources) })
	if l.config.Approval != nil && p.ReadsUnnamedFiles() {
		l.Fail(p.digest().unnamed, "Policy outside the approval",
			"This reads a file whose name depends on self, a for or a template's variable, so editing that file would loosen policy %q with no approval. "+
				`Read the files in a local, as in { for name in fileset("rules", "*") : name => file("rules/${name}") }, and use that.`, p.Name)
	}
	l.config.Policies = append(l.config.Policies, p)
}

// Waiver lifts one policy for some resources.
type Waiver struct {
	Policy  string
	On      []string `json:"on" sf:"required,ref=any" doc:"Addresses of blocks or instances, or \"plan\" for a policy on the plan."`
	Reason  string   `json:"reason" sf:"required" doc:"Why, for the reviewer."`
	Expires Date     `json:"expires,omitempty" doc:"The last day on which it holds, in UTC, as YYYY-MM-DD. Default: never."`
	Machine bool
	At      hcl.Range
}

// Date is a day, spelled YYYY-MM-DD.
type Date string

func (d *Date) parse(text string) error {
	*d = Date(strings.TrimSpace(text))
	if _, err := time.Parse(time.DateOnly, string(*d)); err != nil {
		return fmt.Errorf(`%q is not a date; write year, month and day, as in "2027-06-30"`, text)
	}
	return nil
}

// Expired reports whether the waiver's last day is over.
func (w *Waiver) Expired(now time.Time) bool {
	return w.Expires != "" && now.UTC().Format(time.DateOnly) > string(w.Expires)
}

// Waives reports whether a waiver lifts a policy from a resource today.
func (c *Config) Waives(policy string, address Address) bool {
	return slices.ContainsFunc(c.Waivers, func(w *Waiver) bool { return w.Policy == policy && w.Covers(address) && !w.Expired(time.Now()) })
}

// Covers reports whether the waiver names the resource, or its block.
func (w *Waiver) Covers(address Address) bool {
	return slices.ContainsFunc(w.On, func(on string) bool { return Address(on).Covers(address) })
}

func (w *Waiver) check(block *review) {
	if strings.TrimSpace(w.Reason) == "" {
		block.complain("reason", "Say why the policy does not apply.")
	}
	for i, on := range w.On {
		if on != string(TargetPlan) {
			w.On[i] = string(ParseAddress(on))
		}
	}
}

func (l *loader) decodeWaiver(block *hcl.Block) {
	w := &Waiver{Policy: block.Labels[0], Machine: l.machine, At: block.DefRange}
	at, ok := decodeBlock(l.newScope(&definition{}), block, w)

	names, unwaivable := slices.Clone(l.options.Builtins), true
	for _, p := range l.config.Policies {
		names = append(names, p.Name)
		unwaivable = unwaivable && (p.Name != w.Policy || p.Machine)
	}
	switch {
	case !slices.Contains(names, w.Policy):
		l.Fail(&block.LabelRanges[0], "Unknown policy", "There is no policy %q to waive.%s", w.Policy, DidYouMean(w.Policy, names))
	case unwaivable && !l.machine && !slices.Contains(l.options.Builtins, w.Policy):
		l.Fail(&block.LabelRanges[0], "Cannot be waived", "%s is a policy of this machine or user, which no project can waive.", w.Policy)
	case ok:
		l.config.Waivers = append(l.config.Waivers, w)
	}
	for _, on := range w.On {
		address := Address(on)
		if ok && !l.machine && address.Name() != "" && !l.declares(address) {
			unused := Mistake(at.find("on", ""), "Waiver for nothing", "There is no %s. Correct it, or remove it.", on)
			unused.Severity = hcl.DiagWarning
			l.Add(unused)
		}
	}
}
