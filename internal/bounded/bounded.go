// Package bounded fails a fuzz test whose input costs far more than its size. It counts the bytes
// allocated, which do not depend on the machine's load; the fuzzer itself catches an input that hangs.
package bounded

import (
	"runtime/metrics"
	"testing"
)

const (
	fixed   = 32 << 20
	perByte = 16 << 10 // HCL's tokens alone take hundreds
)

// Check starts counting for an input of a size, and judges when the test ends.
func Check(t *testing.T, size int) {
	before := allocated()
	t.Cleanup(func() {
		if used := allocated() - before; used > fixed+perByte*uint64(size) {
			t.Errorf("an input of %d bytes allocated %d MiB", size, used>>20)
		}
	})
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
