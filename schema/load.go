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
	// Named, if set, is given the configuration and one of its sites once it has the project's name, before the rest is evaluated.
	Named func(config *Config, site string)
	// Run, if set, picks Config.OneShot. It needs no files.
	Run *Run
	// LockedAt, if set, locks the configuration from outside it.
	LockedAt *hcl.Range

	// Commit, if set, is all that may be read. It needs AllowUnset, and takes no PolicyDirs.
	Commit *Commit

	Runtimes   []string // the runtimes that exist
	Builtins   []string // the names of the built-in policies
	PolicyDirs []string // folders whose policies always load
}

// loader loads the root, or one instance of a module.
type loader struct {
	*evaluator
	*loading
	caller   *moduleCall // nil for the root
	instance cty.Value   // its count or each
	blocks   hcl.Blocks

	variables map[string]*variable
	outputs   map[string]*definition // a module's
	resources []*definition
	calls     []*definition
}

// loading is what the loaders of one configuration share.
type loading struct {
	options Options
	config  *Config
	machine bool // loading a folder of PolicyDirs
	named   bool // the project block has been decoded

	loaders      []*loader // the root's is the first
	sources      map[HostPath]*moduleSource
	callees      map[*hcl.Block]*moduleSource
	argumentBase *hcl.EvalContext // for the root's module blocks
	siteBlocks   []*definition
	profiles     map[Address][]*layer
	instances    int
	declarations int // in the instances of modules
	objectNames  map[string]Address
}

func newLoader(config *Config, options Options, e *evaluator) *loader {
	l := &loader{evaluator: e, variables: map[string]*variable{}, loading: &loading{
		options: options, config: config, objectNames: map[string]Address{}, profiles: map[Address][]*layer{},
		sources: map[HostPath]*moduleSource{}, callees: map[*hcl.Block]*moduleSource{},
	}}
	l.loaders = []*loader{l}
	return l
}

// fileSchema takes a machine's blocks, or a project's.
func fileSchema(machine bool) *hcl.BodySchema {
	schema := &hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: "project"}, {Type: "locals"}}}
	labelled := []string{"include", kindProfile, "policy", "policy_pack", "waiver"}
	if !machine {
		schema.Blocks = append(schema.Blocks, []hcl.BlockHeaderSchema{{Type: "approval"}, {Type: "moved"}, {Type: "removed"}}...)
		labelled = append(labelled, "variable", "output", "module", kindSite, "image", "volume", "network", "sandbox")
	}
	for _, name := range labelled {
		schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: name, LabelNames: []string{"name"}})
	}
	return schema
}

// Load reads and evaluates a configuration. Its error is a *Mistakes.
func Load(location Location, options Options) (*Config, error) {
	config := &Config{Anchors: options.Commit.Anchors(location.Dir), Sources: Sources{}, Variables: map[string]json.RawMessage{}, LockedAt: options.LockedAt}
	config.evaluator = newEvaluator(config.Anchors, &Report{})
	config.evaluator.commit = options.Commit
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
	config.Inputs, config.FunctionInputs = slices.Sorted(maps.Keys(l.inputs)), slices.Sorted(maps.Keys(l.functionInputs))
	return config, nil
}

// read parses files and declares what they name. After a syntax error, the rest would only mislead.
func (l *loader) read(paths []string) (blocks hcl.Blocks, parsed bool) {
	blocks, parsed = l.readFiles(paths, ".")
	l.takeLocks(blocks.OfType("project"))
	if !l.options.ProjectOnly {
		parsed = l.readModules(blocks, []string{l.anchors.Dir}) && parsed
	}
	if len(l.sources) > 0 {
		l.argumentBase = l.baseIn(l.anchors.Dir)
	}
	for _, block := range blocks {
		l.declare(block)
	}
	return blocks, parsed
}

// readFiles returns the blocks of one folder's files, without those whose names are not allowed.
func (l *loader) readFiles(paths []string, dir HostPath) (blocks hcl.Blocks, parsed bool) {
	r := &reading{loader: l, schema: fileSchema(l.machine), own: paths, ofModule: dir != ".", seen: map[string]bool{}, parsed: true}
	for _, path := range paths {
		r.file(path, dir, false)
	}
	first := map[string]*hcl.Block{}
	return slices.DeleteFunc(r.blocks, func(block *hcl.Block) bool {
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
		return false
	}), r.parsed
}

func (l *loader) declare(block *hcl.Block) {
	switch block.Type {
	case "variable":
		l.declareVariable(block)
	case "output":
		if l.caller != nil {
			l.declareOutput(block)
		}
	case string(KindModule):
		if source := l.callees[block]; source != nil && source.missing {
			l.config.Unresolved = append(l.config.Unresolved, Address(modulePrefix+block.Labels[0]).in(l.module))
		} else if source != nil {
			l.declareModule(block, source)
		}
	case kindSite:
		l.declareSite(block)
	case kindProfile:
		if !l.machine { // there it applies only through an include
			l.declareProfile(block)
		}
	case "locals":
		attributes, diagnostics := block.Body.JustAttributes()
		l.Add(diagnostics...)
		for _, attribute := range attributesInOrder(attributes) {
			l.define("local", attribute.Name, attribute.NameRange, func(s *scope) (cty.Value, bool) { return s.eval(attribute.Expr) }).derived = true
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
	l.settles(func() { l.decodeProject(blocks.OfType("project")) })
	l.settles(l.resolveSites)
	if l.options.ProjectOnly {
		l.validate(false)
		l.placeTheRest()
		return
	}
	l.blocks, l.named = blocks, true
	l.buildResources()
	l.placeTheRest()
	l.checkPorts()
	for _, m := range l.loaders {
		for _, block := range m.blocks.OfType("output") {
			m.decodeOutput(block)
		}
		m.decodeMoves(m.blocks)
		m.resolveUnused()
	}
	l.settleMoves()
	if l.options.Run != nil {
		l.requireOneShot()
	}
	l.settles(func() {
		for _, block := range blocks.OfType("approval") {
			l.decodeApproval(block)
		}
		l.decodeRules(blocks)
	})
	if l.commit != nil {
		l.noteUnresolved()
	}
}

// buildResources counts first, so that too many is refused before any is built.
func (l *loader) buildResources() {
	for i := 0; i < len(l.loaders); i++ { //nolint:intrange // the list grows
		m := l.loaders[i]
		m.validate(true)
		for _, d := range m.calls {
			m.resolve(d, d.at)
		}
		for _, d := range m.resources {
			m.expand(&d.block.repeatable, m.newScope(d))
		}
	}
	for _, m := range l.loaders {
		for _, d := range m.resources {
			m.resolve(d, d.at)
		}
		for _, d := range m.calls {
			m.resolve(d.call.waits, d.at)
		}
	}
}

// resolveUnused finds the mistakes in the locals and profiles that nothing uses.
func (l *loader) resolveUnused() {
	for _, root := range []string{"local", kindProfile} {
		for _, name := range slices.Sorted(maps.Keys(l.names[root])) {
			l.resolve(l.names[root][name], l.names[root][name].at)
		}
	}
}

func (l *loader) decodeRules(blocks hcl.Blocks) {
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
		l.options.Named(l.config, site)
	}
}

// loadMachinePolicies evaluates a folder on its own, so that no project's variable or local can sway it.
func (l *loader) loadMachinePolicies(dir string) {
	files, err := machine().filesIn(dir, IsConfigFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.Fail(nil, "Cannot read the policies in "+dir, "%s", Sentence(err))
	}
	misnamed, _ := machine().filesIn(dir, func(name string) bool { return strings.HasSuffix(name, ".hcl") && !IsConfigFile(name) })
	for _, path := range misnamed {
		l.Fail(nil, "Policies that would not load", "%s must be named *.sf.hcl.", path)
	}
	if len(files) == 0 {
		return
	}
	folder := newLoader(l.config, l.options, newEvaluator(AnchorsAt(dir), l.Report))
	folder.machine = true
	if blocks, parsed := folder.read(files); parsed {
		folder.resolveUnused()
		folder.decodeRules(blocks)
	}
	maps.Copy(l.inputs, folder.inputs)
}

func (l *loader) checkPorts() {
	type claim struct {
		port Port
		by   Address
	}
	type socket struct {
		machine string
		port    uint16
	}
	claims := map[socket][]claim{}
	for _, r := range l.config.Resources {
		if r.Spec.Sandbox == nil || r.Spec.Sandbox.OnDemand {
			continue
		}
		for _, port := range r.Spec.Sandbox.Network.Publish {
			host, _, _ := port.Split()
			wanted := socket{machineOf(r.Site), host.Port()}
			rivals := claims[wanted]
			if at := slices.IndexFunc(rivals, func(c claim) bool { return c.port.Collides(port) }); at >= 0 {
				l.Fail(r.Where("network.publish", ""), "Port taken twice", "%s and %s both publish on %s. Change one.", rivals[at].by, r.Address, host)
			} else {
				claims[wanted] = append(rivals, claim{port, r.Address})
			}
		}
	}
}
