package instrument

import (
	"encoding/binary"
	"fmt"
)

// Sections, in the numbering of the WebAssembly binary format.
const (
	customSection   = 0
	typeSection     = 1
	importSection   = 2
	functionSection = 3
	globalSection   = 6
	exportSection   = 7
	codeSection     = 10
)

// Kinds of import and export.
const (
	functionKind = 0
	memoryKind   = 2
	globalKind   = 3
)

// Types.
const (
	i32          = 0x7f
	i64          = 0x7e
	noResult     = 0x40
	functionType = 0x60
)

// Opcodes.
const (
	opUnreachable  = 0x00
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opElse         = 0x05
	opEnd          = 0x0b
	opBr           = 0x0c
	opBrIf         = 0x0d
	opBrTable      = 0x0e
	opReturn       = 0x0f
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opSelect       = 0x1b
	opLocalGet     = 0x20
	opLocalSet     = 0x21
	opLocalTee     = 0x22
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opFirstLoad    = 0x28
	opLoad64       = 0x29
	opLoad8        = 0x31 // this and the other narrow moves work on i64
	opLoad16       = 0x33
	opLoad32       = 0x35
	opStore64      = 0x37
	opStore8       = 0x3c
	opStore16      = 0x3d
	opStore32      = 0x3e
	opLastStore    = 0x3e
	opMemorySize   = 0x3f
	opI32Const     = 0x41
	opI64Const     = 0x42
	opF32Const     = 0x43
	opF64Const     = 0x44
	opFirstNumeric = 0x45
	opI32LtS       = 0x48
	opI32LtU       = 0x49
	opI32Add       = 0x6a
	opI32Sub       = 0x6b
	opI32And       = 0x71
	opI32ShrU      = 0x76
	opI64Mul       = 0x7e
	opI32WrapI64   = 0xa7
	opI64ExtendU   = 0xad
	opLastNumeric  = 0xc4
	opPrefixed     = 0xfc
	opVector       = 0xfd
)

// What follows opVector.
const (
	vectorLoad   = 0
	vectorStore  = 11
	vectorOfByte = 15
)

const vectorSize = 16

// What follows opPrefixed.
const (
	lastSaturatingTruncation = 7
	memoryCopy               = 10
	memoryFill               = 11
)

// reader keeps its first error, and from then on is empty and yields zeros.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
	r.rest = nil
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.fail("it ends early")
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) byte() byte {
	if taken := r.take(1); taken != nil {
		return taken[0]
	}
	return 0
}

// number reads an index, or a count of things that follow.
func (r *reader) number() int {
	value, size := binary.Uvarint(r.rest)
	if size <= 0 || value >= 1<<24 {
		r.fail("an index or a count is out of range")
		return 0
	}
	r.rest = r.rest[size:]
	return int(value)
}

func (r *reader) skipNumber() {
	for r.byte() >= 0x80 {
	}
}

func (r *reader) vector() []byte { return r.take(r.number()) }

func appendNumber[N int | uint64](out []byte, n N) []byte {
	return binary.AppendUvarint(out, uint64(n))
}

func appendVector(out, content []byte) []byte {
	return append(appendNumber(out, len(content)), content...)
}

// extend adds entries to the content of a section.
func extend(section []byte, entries ...[]byte) []byte {
	r := reader{rest: section}
	count := r.number()
	out := append(appendNumber(nil, count+len(entries)), r.rest...)
	for _, entry := range entries {
		out = append(out, entry...)
	}
	return out
}
