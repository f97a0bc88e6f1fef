//go:build linux

package trap

import (
	"bytes"
	"testing"

	"github.com/sandform/sandform/internal/netrule"
)

func FuzzPacket(f *testing.F) {
	f.Add([]byte("\x45\x00\x00\x1c\x00\x00\x00\x00\x40\x11\x00\x00\x7f\x00\x00\x01\xc0\x00\x02\x01\x30\x39\x00\x35"))
	f.Add(append([]byte("\x60\x00\x00\x00\x00\x04\x06\x40"), bytes.Repeat([]byte{1}, 36)...))
	f.Fuzz(func(t *testing.T, raw []byte) {
		parsePacket(raw, nil)
		ends, protocol := parseHeaders(raw)
		if protocol == netrule.Both || (protocol == 0) != (ends == Ends{}) {
			t.Fatalf("it has the ends %v for the protocol %d", ends, protocol)
		}
		if wrapped := parsePacket(attribute(payload, raw), nil); len(raw) < 1<<15 && (wrapped.Ends != ends || wrapped.Protocol != protocol) {
			t.Fatalf("from the queue it is %+v, not %v", wrapped, ends)
		}
	})
}
