package instrument

import "slices"

// Most copies and fills are of a few bytes, for which wazero's calls to memmove cost more than the work.
// Each bulk instruction becomes a call to one of the functions below, which take the same three operands.
const (
	target = iota
	source // of a copy, or the byte of a fill
	length
)

// A step copies or fills 1<<bulkShift bytes.
const bulkShift = 6

func local(index byte) []byte { return []byte{opLocalGet, index} }

// bulkFunction returns a body that has two moves of each width do for up to twice that many bytes,
// and else charges for the instruction and runs it. The value for a move is made by load.
func bulkFunction(instruction []byte, charge func(amount []byte) []byte, load func(w width, offset []byte) []byte) []byte {
	body := []byte{0}
	for _, w := range []width{{1, opLoad8, opStore8}, {2, opLoad16, opStore16}, {4, opLoad32, opStore32}, {8, opLoad64, opStore64}} {
		lastOffset := slices.Concat(local(length), []byte{opI32Const, w.bytes, opI32Sub})
		toLast, store := append(slices.Clone(lastOffset), opI32Add), []byte{w.store, 0, 0}
		// Both loads come before the stores, as the ranges may overlap.
		body = slices.Concat(body, lastOffset, []byte{opI32Const, w.bytes, opI32LeU, opIf, noResult},
			local(target), load(w, nil), local(target), toLast, load(w, toLast), store, store, []byte{opReturn, opEnd})
	}
	return slices.Concat(body, charge(append(local(length), opI32Const, bulkShift, opI32ShrU)),
		local(target), local(source), local(length), instruction, []byte{opEnd})
}

type width struct{ bytes, load, store byte }

func copyFunction(charge func(amount []byte) []byte) []byte {
	return bulkFunction([]byte{opPrefixed, memoryCopy, 0, 0}, charge, func(w width, offset []byte) []byte {
		return slices.Concat(local(source), offset, []byte{w.load, 0, 0})
	})
}

func fillFunction(charge func(amount []byte) []byte) []byte {
	inEveryByte := appendNumber([]byte{opI64Const}, uint64(0x0101010101010101))
	return bulkFunction([]byte{opPrefixed, memoryFill, 0}, charge, func(width, []byte) []byte {
		return slices.Concat(local(source), []byte{opI32Const, 0xff, 0x01, opI32And, opI64ExtendU}, inEveryByte, []byte{opI64Mul})
	})
}
