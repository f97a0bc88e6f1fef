package schema

import (
	"iter"
	"slices"
	"strings"
)

// orderMoves drops repeats, and sorts the rest so that applying them in turn follows every chain.
func orderMoves(report *Report, moves []Move) []Move {
	byFrom, byTo := map[Address]Move{}, map[Address]Move{}
	moves = slices.DeleteFunc(moves, func(m Move) bool {
		rival, taken := byFrom[m.From]
		if !taken {
			rival, taken = byTo[m.To]
		}
		if !taken {
			byFrom[m.From], byTo[m.To] = m, m
		} else if rival.From != m.From || rival.To != m.To {
			report.Fail(&m.At, "Ambiguous move", "%s line %d moves %s to %s. An address can have one source and one destination; chain the moves instead.",
				rival.At.Filename, rival.At.Start.Line, rival.From, rival.To)
		}
		return taken
	})

	earlier := map[Address][]Move{} // by From
	precedes := func(first, then Move, onlyIf Move, covers Address) {
		if _, applies := onlyIf.Apply(covers); applies && first.From != then.From {
			earlier[then.From] = append(earlier[then.From], first)
		}
	}
	for _, m := range moves {
		for outer := range m.To.prefixes() {
			if onward, found := byFrom[outer]; found {
				precedes(m, onward, onward, m.To)
			}
		}
		for outer := range m.From.prefixes() {
			if feeder, found := byTo[outer]; found {
				precedes(feeder, m, Move{From: feeder.To, To: feeder.From}, m.From)
			}
			if wider, found := byFrom[outer]; found { // a part leaves before the whole does
				precedes(m, wider, wider, m.From)
			}
		}
	}
	return sortMoves(report, moves, earlier)
}

func sortMoves(report *Report, moves []Move, earlier map[Address][]Move) (sorted []Move) {
	started, done := map[Address]bool{}, map[Address]bool{}
	var chain []string
	var visit func(Move)
	visit = func(m Move) {
		switch {
		case done[m.From]:
		case started[m.From]:
			circle := append(slices.Clone(chain[slices.Index(chain, string(m.From)):]), string(m.From))
			slices.Reverse(circle)
			report.Fail(&m.At, "Circular moves", "%s. Remove one of these moved blocks.", strings.Join(circle, " → "))
		default:
			started[m.From], chain = true, append(chain, string(m.From))
			for _, first := range earlier[m.From] {
				visit(first)
			}
			done[m.From], chain, sorted = true, chain[:len(chain)-1], append(sorted, m)
		}
	}
	for _, m := range moves {
		visit(m)
	}
	return sorted
}

// prefixes yields the address and each module and block that it is in, with and without their keys.
func (a Address) prefixes() iter.Seq[Address] {
	return func(yield func(Address) bool) {
		for ; a != ""; a = a.Module() {
			if !yield(a) || a.Block() != a && !yield(a.Block()) {
				return
			}
		}
	}
}
