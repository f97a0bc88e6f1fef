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

// mover moves a span of bytes in pieces of one width.
type mover struct {
	span, width byte
	load, store []byte
}

// bulkFunction returns a body that moves less than a step's bytes as a span from each end, and else
// charges for the instruction and runs it. The value for a move is made by load.
func bulkFunction(instruction []byte, charge func(amount []byte) []byte, load func(m mover, offset []byte) []byte) []byte {
	const unaligned, noOffset = 0, 0
	access := func(op ...byte) []byte { return append(op, unaligned, noOffset) }
	body := []byte{0}
	for _, m := range []mover{
		{1, 1, access(opLoad8), access(opStore8)}, {2, 2, access(opLoad16), access(opStore16)},
		{4, 4, access(opLoad32), access(opStore32)}, {8, 8, access(opLoad64), access(opStore64)},
		{vectorSize, vectorSize, access(opVector, vectorLoad), access(opVector, vectorStore)},
		{2 * vectorSize, vectorSize, access(opVector, vectorLoad), access(opVector, vectorStore)},
	} {
		var loads, stores []byte // in that order, as the ranges may overlap
		for at := byte(0); at < m.span; at += m.width {
			fromStart, fromEnd := []byte{opI32Const, at, opI32Add}, append(local(length), opI32Const, at+m.width, opI32Sub, opI32Add)
			loads = slices.Concat(loads, local(target), fromStart, load(m, fromStart), local(target), fromEnd, load(m, fromEnd))
			stores = slices.Concat(stores, m.store, m.store)
		}
		body = slices.Concat(body, local(length), []byte{opI32Const, m.span, opI32Sub, opI32Const, m.span, opI32LtU, opIf, noResult},
			loads, stores, []byte{opReturn, opEnd})
	}
	return slices.Concat(body, local(length), []byte{opIf, noResult}, charge(append(local(length), opI32Const, bulkShift, opI32ShrU)),
		local(target), local(source), local(length), instruction, []byte{opEnd, opEnd})
}

func copyFunction(charge func(amount []byte) []byte) []byte {
	return bulkFunction([]byte{opPrefixed, memoryCopy, 0, 0}, charge, func(m mover, offset []byte) []byte {
		return slices.Concat(local(source), offset, m.load)
	})
}

func fillFunction(charge func(amount []byte) []byte) []byte {
	inEveryByte := appendNumber([]byte{opI64Const}, uint64(0x0101010101010101))
	return bulkFunction([]byte{opPrefixed, memoryFill, 0}, charge, func(m mover, _ []byte) []byte {
		if m.width == vectorSize {
			return append(local(source), opVector, vectorOfByte)
		}
		return slices.Concat(local(source), []byte{opI32Const, 0xff, 0x01, opI32And, opI64ExtendU}, inEveryByte, []byte{opI64Mul})
	})
}
