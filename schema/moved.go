package schema

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// Move is a moved block. Each address is of a block, an instance or a module, from the root.
type Move struct {
	From, To Address
	At       hcl.Range
}

// Apply returns where an address is after the move.
func (m Move) Apply(address Address) (Address, bool) {
	if !address.startsWith(m.From) {
		return address, false
	}
	rest := address[len(m.From):]
	// A block that gains a key is only the one that had none.
	if strings.HasPrefix(string(rest), "[") && strings.HasSuffix(string(m.To), "]") {
		return address, false
	}
	return m.To + rest, true
}

// Removal is a removed block: what it covers is forgotten, unless Destroy is set.
type Removal struct {
	From    Address
	Destroy bool
	At      hcl.Range
}

var (
	movedSchema   = &hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "from", Required: true}, {Name: "to", Required: true}}}
	removedSchema = &hcl.BodySchema{
		Attributes: []hcl.AttributeSchema{{Name: "from", Required: true}},
		Blocks:     []hcl.BlockHeaderSchema{{Type: "lifecycle"}},
	}
	removedLifecycleSchema = &hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "destroy"}}}
)

func (l *loader) decodeMoves(blocks hcl.Blocks) {
	for _, block := range blocks.OfType("moved") {
		content := l.content(block.Body, movedSchema)
		from, to := l.endpoint(content.Attributes["from"]), l.endpoint(content.Attributes["to"])
		switch {
		case from == "" || to == "":
		case from.Kind() != to.Kind():
			l.Fail(&block.DefRange, "Move between kinds", "%s cannot become %s. Both must be of one kind.", from, to)
		case from == to:
			l.Fail(&block.DefRange, "Move to the same address", "from and to are both %s. Correct one, or remove the block.", from)
		case !l.unused:
			l.config.Moves = append(l.config.Moves, Move{From: from.in(l.module), To: to.in(l.module), At: block.DefRange})
		}
	}
	for _, block := range blocks.OfType("removed") {
		l.decodeRemoval(block)
	}
}

func (l *loader) decodeRemoval(block *hcl.Block) {
	content := l.content(block.Body, removedSchema)
	removal := Removal{From: l.endpoint(content.Attributes["from"]), Destroy: true, At: block.DefRange}
	for i, lifecycle := range content.Blocks {
		if i > 0 {
			l.Fail(&lifecycle.DefRange, "Block given twice", "There can be only one lifecycle block here. Merge them.")
		}
		decodeValue(l.literals(), l.content(lifecycle.Body, removedLifecycleSchema).Attributes["destroy"], &removal.Destroy)
	}
	if strings.Contains(string(removal.From), "[") {
		l.Fail(content.Attributes["from"].Expr.Range().Ptr(), "Invalid from", "A removed block names a whole block or module, with no keys.")
	} else if removal.From != "" {
		removal.From = removal.From.in(l.module.keyless()) // so that it holds for instances that are gone too
		l.config.Removals = append(l.config.Removals, removal)
	}
}

// endpoint reads an address that is written as a reference. It returns "" after a mistake.
func (l *loader) endpoint(attribute *hcl.Attribute) Address {
	if attribute == nil {
		return ""
	}
	use, _ := hcl.AbsTraversalForExpr(attribute.Expr) // the message below says more
	var address Address
	for len(use) >= 2 {
		kind := Kind(stepName(use[0]))
		name, named := use[1].(hcl.TraverseAttr)
		if _, indexed := use[0].(hcl.TraverseIndex); indexed || !named || !kind.isResource() && kind != KindModule {
			break
		}
		address, use = Address(string(kind)+"."+name.Name).in(address), use[2:]
		if len(use) > 0 && indexOf(use[0]) != "" {
			address, use = address+Address(indexOf(use[0])), use[1:]
		}
		if len(use) == 0 {
			return address
		} else if kind != KindModule {
			break
		}
	}
	l.Fail(attribute.Expr.Range().Ptr(), "Invalid "+attribute.Name,
		`Write an address with no quotes around it, such as sandbox.web, volume.data["a"] or module.team.`)
	return ""
}

// indexOf spells a step that picks an instance, or returns "".
func indexOf(step hcl.Traverser) string {
	index, _ := step.(hcl.TraverseIndex)
	switch key := index.Key; {
	case key == cty.NilVal, key.IsNull():
	case key.Type() == cty.String && key.AsString() != "":
		return "[" + strconv.Quote(key.AsString()) + "]"
	case key.Type() == cty.Number:
		if number, accuracy := key.AsBigFloat().Uint64(); accuracy == 0 && key.AsBigFloat().IsInt() {
			return "[" + strconv.FormatUint(number, 10) + "]"
		}
	}
	return ""
}

// settleMoves holds moves and removals to each other and to what is declared, and orders the moves.
func (l *loader) settleMoves() {
	if len(l.config.Moves)+len(l.config.Removals) == 0 {
		return
	}
	blocks, instances := l.declaredAddresses()
	for _, m := range l.config.Moves {
		if whole := m.From.Key()+m.To.Key() == ""; instances[m.From] || whole && blocks[m.From] {
			l.Fail(&m.At, "Moved, but still declared", "%s is still in the configuration. Declare it as %s instead, or remove this block.", m.From, m.To)
		}
	}
	l.config.Moves = orderMoves(l.Report, l.config.Moves)

	first := map[Address]Removal{}
	l.config.Removals = slices.DeleteFunc(l.config.Removals, func(r Removal) bool {
		other, repeated := first[r.From]
		switch {
		case repeated && other.At != r.At:
			l.Add(declaredTwice("The removal of "+string(r.From), r.At, other.At))
		case !repeated && l.declares(r.From):
			l.Fail(&r.At, "Removed, but still declared", "%s is still in the configuration. Delete its block, or this one.", r.From)
		}
		first[r.From] = r
		return repeated
	})
}

func (l *loader) declaredAddresses() (blocks, instances map[Address]bool) {
	blocks, instances = map[Address]bool{}, map[Address]bool{}
	for _, m := range l.loaders {
		if m.unused {
			continue
		}
		instances[m.module] = true
		for _, d := range slices.Concat(m.resources, m.calls) {
			blocks[Address(d.address)] = true
		}
	}
	for _, r := range l.config.Resources {
		instances[r.Address] = true
	}
	return blocks, instances
}

// declares reports whether there is a block for an address from the root, whatever its keys.
func (l *loader) declares(address Address) bool {
	find := func(blocks hcl.Blocks, kind Kind, name string) *hcl.Block {
		for _, block := range blocks {
			if block.Type == string(kind) && block.Labels[0] == name {
				return block
			}
		}
		return nil
	}
	blocks := l.loaders[0].blocks
	for name, _, inner, found := address.cutModule(); found; name, _, inner, found = inner.cutModule() {
		source := l.callees[find(blocks, KindModule, name)]
		if source == nil {
			return false
		}
		blocks = source.blocks
	}
	kind := address.Owner().Kind()
	return (kind.isResource() || kind == KindModule) && find(blocks, kind, address.Name()) != nil
}
