package js

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// populate maps a large range at once, as a fault for each page costs more than filling it.
// Both pieces of advice are hints, which an older kernel refuses.
func populate(mapping []byte, from, to int) {
	const hugePage = 2 << 20
	if to-from < hugePage/2 {
		return
	}
	// Only huge pages that the range fills are asked for, so that no memory is wasted.
	start := from + int(-uintptr(unsafe.Pointer(&mapping[from]))%hugePage)
	if whole := (to - start) / hugePage * hugePage; whole > 0 {
		_ = unix.Madvise(mapping[start:start+whole], unix.MADV_HUGEPAGE)
	}
	_ = unix.Madvise(mapping[from&^(os.Getpagesize()-1):to], unix.MADV_POPULATE_WRITE)
}
