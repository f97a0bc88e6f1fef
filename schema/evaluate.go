package schema

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// longestChain bounds how many definitions may each need the next.
const longestChain = 10_000

// sensitive marks a value that must not be shown or stored.
type sensitive struct {
	variable string // that it comes from, if any
}

// evaluator evaluates one namespace's variables, locals and resources on demand, each once.
type evaluator struct {
	*pass
	*namespace
}

// pass is one evaluation of a configuration, with all its modules.
type pass struct {
	*Report
	commit         *Commit // nil on the machine
	anchors        Anchors
	base           *hcl.EvalContext
	chain          []*definition
	inputs         map[string]bool
	functionInputs map[string]bool      // those of them that functions have read
	elsewhere      map[string]elsewhere // by the name of a file
	folders        []HostPath           // the modules'
	contents       map[hcl.Body]*hcl.BodyContent
	projections    map[projection]*definition
	// subject returns a resource as expressions see it.
	subject func(*Resource) Subject
	// copies is set in a later pass, which leaves the first one's definitions as they are.
	copies map[*definition]*definition
}

// namespace is the names of the root, or of one instance of a module.
type namespace struct {
	module Address
	names  map[string]map[string]*definition // "local" → "x" → its definition
	unused bool                              // it only checks a module that has no instance
}

func newNamespace(module Address) *namespace {
	n := &namespace{module: module, names: map[string]map[string]*definition{}}
	for _, root := range []Kind{"var", "local", kindProfile, kindSite, KindImage, KindVolume, KindNetwork, KindSandbox, KindModule} {
		n.names[string(root)] = map[string]*definition{}
	}
	return n
}

// definition is anything that an expression can name.
type definition struct {
	address string
	at      hcl.Range
	// compute runs once, and reports whether there is a usable value.
	compute func(*scope) (cty.Value, bool)
	home    *namespace
	block   *resourceBlock // nil unless it is a resource
	call    *moduleCall    // nil unless it is a module block
	derived bool           // its value may hold a resource's, so a later pass works it out again

	progress
}

type progress struct {
	started, done, ok bool
	converted         bool // a resource's value has been filled in
	value             cty.Value
	needs             []Address // the resource blocks that it refers to, through any locals and modules
	needed            map[*definition]bool
	resources         []*definition // those of needs
}

// newEvaluator returns an evaluator with no names.
func newEvaluator(anchors Anchors, report *Report) *evaluator {
	e := &evaluator{namespace: newNamespace(""), pass: &pass{
		Report: report, anchors: anchors, inputs: map[string]bool{}, functionInputs: map[string]bool{},
		contents: map[hcl.Body]*hcl.BodyContent{},
		subject:  (*Resource).declared, elsewhere: map[string]elsewhere{}, projections: map[projection]*definition{},
	}}
	e.base = e.newBase()
	return e
}

// again returns an evaluator of the same names, which sees resources through subject.
func (e *evaluator) again(subject func(*Resource) Subject) *evaluator {
	later := *e.pass
	later.Report, later.subject, later.projections, later.copies = &Report{}, subject, map[projection]*definition{}, map[*definition]*definition{}
	return &evaluator{&later, e.namespace}
}

// current returns a definition as this pass has it.
func (p *pass) current(d *definition) *definition {
	if p.copies == nil || d == nil {
		return d
	}
	if p.copies[d] == nil {
		fresh := *d
		if fresh.converted = false; d.derived {
			fresh.progress = progress{}
		}
		p.copies[d] = &fresh
	}
	return p.copies[d]
}

// unnamed returns a definition that no expression of this namespace can name.
func (e *evaluator) unnamed(address string, at hcl.Range, compute func(*scope) (cty.Value, bool)) *definition {
	return &definition{address: string(Address(address).in(e.module)), at: at, compute: compute, home: e.namespace}
}

func (e *evaluator) define(root, name string, at hcl.Range, compute func(*scope) (cty.Value, bool)) *definition {
	d := e.unnamed(root+"."+name, at, compute)
	if first, taken := e.names[root][name]; taken {
		e.Add(declaredTwice(d.address, at, first.at))
		return d
	}
	e.names[root][name] = d
	return d
}

func declaredTwice(name string, at, first hcl.Range) *hcl.Diagnostic {
	return Mistake(&at, "Declared twice", "%s is also declared at %s line %d. Rename or remove one.", name, first.Filename, first.Start.Line)
}

// resolve evaluates d, which something at usedAt needs.
func (e *evaluator) resolve(d *definition, usedAt hcl.Range) bool {
	switch {
	case d.done:
		return d.ok
	case d.started:
		var circle []string
		for _, link := range e.chain[slices.Index(e.chain, d):] {
			circle = append(circle, link.address)
		}
		e.Fail(&usedAt, "Circular reference", "%s → %s. Remove one of these references.", strings.Join(circle, " → "), d.address)
		return false
	case len(e.chain) >= longestChain:
		e.Fail(&usedAt, "Chain of references too long", "The limit is %d definitions that each need the next.", longestChain)
		return false
	}
	d.started = true
	e.chain = append(e.chain, d)
	d.value, d.ok = d.compute(e.inside(d.home).newScope(d))
	e.chain = e.chain[:len(e.chain)-1]
	d.done = true
	return d.ok
}

// scope is where one definition's expressions are evaluated.
type scope struct {
	*evaluator
	owner     *definition
	constants map[hcl.Expression]cty.Value      // what is the same for every instance
	repeats   map[hcl.Expression]hcl.Expression // the rest, from forRepeating
	bound     map[string]cty.Value              // each, count, self and iterators
	// dry checks names but evaluates nothing, for a block that has no instance.
	dry bool
	// rootBase, if set, stands in for the functions and paths of the configuration's own folder.
	rootBase *hcl.EvalContext
}

func (e *evaluator) newScope(owner *definition) *scope {
	return &scope{evaluator: e, owner: owner, constants: map[hcl.Expression]cty.Value{}, repeats: map[hcl.Expression]hcl.Expression{}, dry: e.unused}
}

// literals returns a scope with no names, for what decides what there is to evaluate.
func (e *evaluator) literals() *scope {
	return e.inside(newNamespace("")).newScope(&definition{})
}

func (e *evaluator) inside(n *namespace) *evaluator { return &evaluator{e.pass, n} }

// require evaluates d, and makes the scope's owner need what d stands for.
func (s *scope) require(d *definition, usedAt hcl.Range) bool {
	if d == nil || !s.resolve(d, usedAt) {
		return false
	}
	s.owner.need(d)
	return true
}

// with returns the scope with one more name.
func (s scope) with(name string, value cty.Value) *scope {
	bound := make(map[string]cty.Value, len(s.bound)+1)
	maps.Copy(bound, s.bound)
	bound[name], s.bound = value, bound
	return &s
}

func (s scope) dryRun() *scope {
	s.dry = true
	return &s
}

// eval evaluates an expression. When it is not ok, the cause has been reported, here or earlier.
func (s *scope) eval(expr hcl.Expression) (cty.Value, bool) {
	if value, known := s.constants[expr]; known {
		return value, true
	}
	ctx, constant, ok := s.contextFor(expr)
	if s.dry {
		return cty.DynamicVal, false
	} else if !ok {
		return s.commit.miss()
	}
	start := s.commit.mark()
	value, diagnostics := evalIn(ctx, expr, s.repeatable(expr, constant))
	if start.lost() { // even if try() has hidden it
		return s.commit.miss()
	}
	s.Add(diagnostics...)
	if diagnostics.HasErrors() {
		return cty.DynamicVal, false
	}
	if constant {
		s.constants[expr] = value
	}
	return value, true
}

// repeatable returns the form of an expression that all the instances of a block share.
func (s *scope) repeatable(expr hcl.Expression, constant bool) hcl.Expression {
	switch {
	case s.commit != nil: // it must see each use of a file that it lacks
		return expr
	case constant:
		return forRepeating(expr, nil)
	case s.repeats[expr] == nil:
		s.repeats[expr] = forRepeating(expr, slices.Collect(maps.Keys(s.bound)))
	}
	return s.repeats[expr]
}

// evalIn evaluates an expression by way of an equivalent, and keeps sensitive values out of its errors.
func evalIn(ctx *hcl.EvalContext, expr, equivalent hcl.Expression) (cty.Value, hcl.Diagnostics) {
	value, diagnostics := equivalent.Value(ctx)
	if len(diagnostics) > 0 && slices.ContainsFunc(expr.Variables(), func(use hcl.Traversal) bool {
		root, _ := use[:1].TraverseAbs(ctx)
		return root.ContainsMarked()
	}) {
		for _, diagnostic := range diagnostics {
			diagnostic.Detail = "The expression uses a sensitive value, so the details are withheld."
			diagnostic.Expression = nil
		}
	}
	return value, diagnostics
}

// contextFor gathers what the expression names, and no more, so that its cost does not grow with the configuration.
func (s *scope) contextFor(expr hcl.Expression) (ctx *hcl.EvalContext, constant, ok bool) {
	ctx, constant, ok = cmp.Or(s.elsewhere[expr.Range().Filename].base, s.rootBase, s.base).NewChild(), true, true
	ctx.Variables = map[string]cty.Value{}
	gathered := map[string]map[string]cty.Value{}
	gather := func(root, name string, value cty.Value) {
		if gathered[root] == nil {
			gathered[root] = map[string]cty.Value{}
		}
		gathered[root][name] = value
	}
	var picks []*pick
	for _, use := range expr.Variables() {
		root := use.RootName()
		if value, isBound := s.bound[root]; isBound {
			ctx.Variables[root], constant = value, false
			continue
		}
		if root == "path" {
			if (len(use) == 1 || stepName(use[1]) == "cwd") && s.commit.gap("path.cwd") {
				ok = false
			}
			continue
		}
		switch d, name := s.lookUp(use); {
		case !s.require(d, use.SourceRange()):
			ok = false
		case d.call != nil:
			picks = s.addPick(picks, d.call, use, expr)
		default:
			gather(root, name, s.valueOfDefinition(d))
		}
	}
	for _, p := range picks {
		value, picked := s.valueOfPick(p)
		gather(string(KindModule), p.call.Labels[0], value)
		ok = ok && picked
	}
	for root, values := range gathered {
		ctx.Variables[root] = cty.ObjectVal(values)
	}
	return ctx, constant, ok
}

func (d *definition) need(other *definition) {
	if d.needed[other] || other.block == nil && len(other.needs) == 0 {
		return
	}
	if d.needed == nil {
		d.needed = map[*definition]bool{}
	}
	if d.needed[other] = true; other.block != nil {
		d.needs, d.resources = append(d.needs, other.block.address), append(d.resources, other)
		return
	}
	for _, resource := range other.resources {
		d.need(resource)
	}
}

func (s *scope) lookUp(use hcl.Traversal) (*definition, string) {
	root, at := use.RootName(), use.SourceRange().Ptr()
	definitions, known := s.names[root]
	if !known {
		hint, special := map[string]string{
			"each":  " It exists only in a block that sets for_each.",
			"count": " It exists only in a block that sets count.",
			"self":  " It exists only in a policy or a postcondition.",
		}[root]
		if !special {
			hint = DidYouMean(root, slices.Collect(maps.Keys(s.names))) + " Text needs quotes around it."
		}
		s.Fail(at, "Unknown name", "There is no %q here.%s", root, hint)
		return nil, ""
	}
	name := ""
	if len(use) > 1 {
		name = stepName(use[1])
	}
	if name == "" {
		s.Fail(at, "Incomplete reference", "Name one of them, as in %s.example.", root)
	} else if definitions[name] == nil && (s.commit == nil || !s.commit.partial) {
		hint := ""
		if s.worthAHint(at, "Not declared", len(definitions)) {
			hint = DidYouMean(name, slices.Collect(maps.Keys(definitions)))
		}
		s.Fail(at, "Not declared", "There is no %s.%s.%s", root, name, hint)
	}
	return s.current(definitions[name]), name
}

func stepName(step hcl.Traverser) string {
	switch step := step.(type) {
	case hcl.TraverseRoot:
		return step.Name
	case hcl.TraverseAttr:
		return step.Name
	case hcl.TraverseIndex:
		if step.Key.Type() == cty.String {
			return step.Key.AsString()
		}
	}
	return ""
}

// concrete reports whether a value can go into a plan, and complains if not.
func (s *scope) concrete(value cty.Value, name string, at hcl.Range) bool {
	switch {
	case value.ContainsMarked():
		s.Fail(&at, "Sensitive value in the open",
			"%s would show in plans, records and docker inspect. Pass the value in a sandbox's env or a secret block.", name)
	case !value.IsWhollyKnown():
		s.Fail(&at, "Not known at plan time", "%s uses a value that only an image or apply reveals. Only outputs can.", name)
	default:
		return true
	}
	return false
}

// holds checks a validation, precondition or postcondition block. One that cannot be decided yet holds.
func (s *scope) holds(block *hcl.Block, summary string) bool {
	content := s.content(block.Body, conditionSchema)
	condition, message := content.Attributes["condition"], content.Attributes["error_message"]
	if condition == nil || message == nil {
		return false
	}
	value, ok := s.eval(condition.Expr)
	if !ok {
		s.dryRun().eval(message.Expr)
		return false
	}
	met, decided, mistake := truthOf(value, condition.Expr.Range())
	if mistake != nil {
		s.Add(mistake)
		return false
	}
	if met || !decided {
		s.dryRun().eval(message.Expr)
		return true
	}
	text, _ := s.eval(message.Expr)
	s.Fail(condition.Expr.Range().Ptr(), summary, "%s", messageOf(text))
	return false
}

var conditionSchema = &hcl.BodySchema{
	Attributes: []hcl.AttributeSchema{{Name: "condition", Required: true}, {Name: "error_message", Required: true}},
}

func truthOf(value cty.Value, at hcl.Range) (met, decided bool, mistake *hcl.Diagnostic) {
	value, _ = value.UnmarkDeep()
	value, err := convert.Convert(value, cty.Bool)
	if err != nil || value.IsNull() {
		return false, false, Mistake(&at, "Invalid condition", "A condition must be true or false.")
	}
	return value.IsKnown() && value.True(), value.IsKnown(), nil
}

func messageOf(value cty.Value) string {
	if value.ContainsMarked() {
		return "The condition is not met. Its message uses a sensitive value, so it is withheld."
	}
	if text, err := convert.Convert(value, cty.String); err == nil && text.IsKnown() && !text.IsNull() {
		return strings.TrimSpace(text.AsString())
	}
	return "The condition is not met."
}
