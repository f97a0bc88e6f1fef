package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// Options are what a configuration is loaded with.
type Options struct {
	VarFiles []string                   // absolute
	Vars     []string                   // NAME=VALUE
	Saved    map[string]json.RawMessage // a saved plan's Config.Variables
	// Ask, if set, supplies the text of a variable that has no value.
	Ask func(name, description string) (string, error)
	// AllowUnset checks what can be checked without the variables that have no
	// value. What depends on them is left out of the result.
	AllowUnset bool
	// ProjectOnly evaluates the project block and nothing else.
	ProjectOnly bool
	// Suffix is added to the project's name, to make a twin that owns nothing of the project's.
	Suffix string
	// Named, if set, is told the project's name and one of its sites, before the rest is evaluated.
	Named func(project, site string)
	// Run, if set, picks Config.OneShot. It needs no files.
	Run *Run
	// LockedAt, if set, locks the configuration from outside it.
	LockedAt *hcl.Range

	Runtimes   []string // the runtimes that exist
	Builtins   []string // the names of the built-in policies
	PolicyDirs []string // folders whose policies always load
}

type loader struct {
	*evaluator
	options Options
	config  *Config
	machine bool // loading a folder of PolicyDirs

	variables   map[string]*variable
	profiles    map[string][]*layer
	resources   []*definition
	instances   int
	objectNames map[string]Address
}

func newLoader(config *Config, options Options, e *evaluator) *loader {
	return &loader{
		evaluator: e, options: options, config: config, variables: map[string]*variable{}, objectNames: map[string]Address{},
		profiles: map[string][]*layer{},
	}
}

// fileSchema takes a machine's blocks, or a project's.
func fileSchema(machine bool) *hcl.BodySchema {
	schema := &hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: "project"}, {Type: "locals"}}}
	labelled := []string{"include", kindProfile, "policy", "policy_pack", "waiver"}
	if !machine {
		schema.Blocks = append(schema.Blocks, []hcl.BlockHeaderSchema{{Type: "approval"}, {Type: "moved"}, {Type: "removed"}}...)
		labelled = append(labelled, "variable", "output", "image", "volume", "network", "sandbox")
	}
	for _, name := range labelled {
		schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: name, LabelNames: []string{"name"}})
	}
	return schema
}

// Load reads and evaluates a configuration. Its error is a *Mistakes.
func Load(location Location, options Options) (*Config, error) {
	config := &Config{Anchors: AnchorsAt(location.Dir), Sources: Sources{}, Variables: map[string]json.RawMessage{}, LockedAt: options.LockedAt}
	config.evaluator = newEvaluator(config.Anchors, &Report{}, nil)
	l := newLoader(config, options, config.evaluator)

	if location.foundAs != "" {
		l.inputs[location.foundAs] = true
	}
	blocks, parsed := l.read(location.Files)
	if parsed && options.Run != nil {
		blocks = append(blocks, l.bareBlocks(blocks, len(location.Files) > 0)...)
	}
	if parsed {
		l.evaluate(blocks)
	}
	slices.SortStableFunc(l.Diagnostics, func(a, b *hcl.Diagnostic) int {
		x, y := cmp.Or(a.Subject, &hcl.Range{}), cmp.Or(b.Subject, &hcl.Range{})
		return cmp.Or(cmp.Compare(x.Filename, y.Filename), x.Start.Byte-y.Start.Byte)
	})
	if l.Diagnostics.HasErrors() {
		return nil, &Mistakes{Diagnostics: l.Diagnostics, Sources: config.Sources}
	}
	l.checkCredentials()
	config.Warnings = l.Diagnostics
	config.Inputs = slices.Sorted(maps.Keys(l.inputs))
	return config, nil
}

// read parses files and declares what they name. After a syntax error, the rest would only mislead.
func (l *loader) read(paths []string) (blocks hcl.Blocks, parsed bool) {
	r := &reading{loader: l, schema: fileSchema(l.machine), own: paths, seen: map[string]bool{}, parsed: true}
	for _, path := range paths {
		r.file(path, ".", false)
	}
	blocks, parsed = r.blocks, r.parsed
	l.takeLocks(blocks.OfType("project"))

	first := map[string]*hcl.Block{}
	return slices.DeleteFunc(blocks, func(block *hcl.Block) bool {
		key := block.Type
		if len(block.Labels) > 0 {
			name := block.Labels[0]
			if key += "." + name; !madeOf(name, "_-") || name[0] == '-' || name[0] >= '0' && name[0] <= '9' || len(name) > 63 {
				l.Fail(&block.LabelRanges[0], "Invalid name", "A name is 1 to 63 letters, digits, _ and -, starting with a letter or _.")
				return true
			}
		}
		repeats := slices.Contains([]string{"locals", "waiver", "moved", "removed", kindProfile}, block.Type) || l.machine && block.Type == "project"
		if other := first[key]; other != nil && !repeats {
			l.Add(declaredTwice(key, block.DefRange, other.DefRange))
			return true
		}
		first[key] = block
		l.declare(block)
		return false
	}), parsed
}

func (l *loader) declare(block *hcl.Block) {
	switch block.Type {
	case "variable":
		l.declareVariable(block)
	case kindProfile:
		if !l.machine { // there it applies only through an include
			l.declareProfile(block)
		}
	case "locals":
		attributes, diagnostics := block.Body.JustAttributes()
		l.Add(diagnostics...)
		for _, attribute := range attributesInOrder(attributes) {
			l.define("local", attribute.Name, attribute.NameRange, func(s *scope) (cty.Value, bool) { return s.eval(attribute.Expr) })
		}
	case string(KindImage), string(KindVolume), string(KindNetwork), string(KindSandbox):
		if !l.options.ProjectOnly {
			l.declareResource(block)
		}
	}
}

func (l *loader) evaluate(blocks hcl.Blocks) {
	if !l.options.ProjectOnly { // first, as one may lock the rules
		for _, dir := range l.options.PolicyDirs {
			l.loadMachinePolicies(dir)
		}
	}
	l.gatherValues()
	if !l.options.ProjectOnly {
		l.enforceLock()
	}
	l.decodeProject(blocks.OfType("project"))
	if l.options.ProjectOnly {
		l.validate(false)
		l.placeTheRest()
		return
	}
	l.validate(true)
	for _, d := range l.resources { // count first, so that too many is refused before any is built
		l.expand(d.block, l.newScope(d))
	}
	for _, d := range l.resources {
		l.resolve(d, d.at)
	}
	l.placeTheRest()
	l.checkPorts()
	l.decodeMoves(blocks)
	l.settleMoves()
	if l.options.Run != nil {
		l.requireOneShot()
	}
	for _, block := range blocks.OfType("output") {
		l.decodeOutput(block)
	}
	for _, block := range blocks.OfType("approval") {
		l.decodeApproval(block)
	}
	l.decodeRules(blocks)
}

func (l *loader) decodeRules(blocks hcl.Blocks) {
	for _, root := range []string{"local", kindProfile} { // for the mistakes in those that nothing uses
		for _, name := range slices.Sorted(maps.Keys(l.names[root])) {
			l.resolve(l.names[root][name], l.names[root][name].at)
		}
	}
	for _, block := range blocks.OfType("policy") {
		l.decodePolicy(block)
	}
	for _, block := range blocks.OfType("policy_pack") {
		l.decodePack(block)
	}
	for _, block := range blocks.OfType("waiver") {
		l.decodeWaiver(block)
	}
}

func (l *loader) decodeProject(blocks hcl.Blocks) {
	if len(blocks) == 0 {
		l.Fail(nil, "No project block", `Add project { name = "NAME" }. The name marks everything that this configuration owns.`)
		return
	}
	owner := &definition{}
	at, ok := decodeBlock(l.newScope(owner), blocks[0], &l.config.Project)
	if len(owner.needs) > 0 {
		l.Fail(&blocks[0].DefRange, "Invalid project", "It cannot refer to %s, whose name depends on it.", owner.needs[0])
	}
	if runtime := l.config.Project.Runtime; runtime != "" && !l.supports(runtime, at.find("runtime", "")) {
		l.config.Project.Runtime = ""
	}
	l.config.Project.Name += l.options.Suffix
	if site := l.likelySite(); ok && site != "" && l.options.Named != nil && !l.Diagnostics.HasErrors() {
		l.options.Named(l.config.Project.Name, site)
	}
}

// loadMachinePolicies evaluates a folder on its own, so that no project's variable or local can sway it.
func (l *loader) loadMachinePolicies(dir string) {
	files, err := filesIn(dir, IsConfigFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.Fail(nil, "Cannot read the policies in "+dir, "%s", Sentence(err))
	}
	misnamed, _ := filesIn(dir, func(name string) bool { return strings.HasSuffix(name, ".hcl") && !IsConfigFile(name) })
	for _, path := range misnamed {
		l.Fail(nil, "Policies that would not load", "%s must be named *.sf.hcl.", path)
	}
	if len(files) == 0 {
		return
	}
	machine := newLoader(l.config, l.options, newEvaluator(AnchorsAt(dir), l.Report, nil))
	machine.machine = true
	if blocks, parsed := machine.read(files); parsed {
		machine.decodeRules(blocks)
	}
	maps.Copy(l.inputs, machine.inputs)
}

func (l *loader) checkPorts() {
	type claim struct {
		port Port
		by   Address
	}
	claims := map[uint16][]claim{}
	for _, r := range l.config.Resources {
		if r.Spec.Sandbox == nil || r.Spec.Sandbox.OnDemand {
			continue
		}
		for _, port := range r.Spec.Sandbox.Network.Publish {
			host, _, _ := port.Split()
			rivals := claims[host.Port()]
			if at := slices.IndexFunc(rivals, func(c claim) bool { return c.port.Collides(port) }); at >= 0 {
				l.Fail(r.Where("network.publish", ""), "Port taken twice", "%s and %s both publish on %s. Change one.", rivals[at].by, r.Address, host)
			} else {
				claims[host.Port()] = append(rivals, claim{port, r.Address})
			}
		}
	}
}
