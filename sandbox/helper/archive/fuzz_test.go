package archive

import (
	"archive/tar"
	"strings"
	"testing"
)

// FuzzUnpack reads an entry from each line, as a tar type, a name and a link's target.
func FuzzUnpack(f *testing.F) {
	f.Add("5 a\n0 a/b\n2 a/c ../a/b\n2 here .\n2 up here/..\n2 out planted/victim\n1 hard ../victim\n0 planted")
	f.Fuzz(func(t *testing.T, script string) {
		headers := []tar.Header{{Name: ".", Typeflag: tar.TypeDir}}
		for line := range strings.Lines(script) {
			words := append(strings.Fields(line), "0", "", "")
			headers = append(headers, tar.Header{Typeflag: words[0][0], Name: words[1], Linkname: words[2]})
		}
		_ = unpackBesideAVictim(t, t.TempDir(), headers) // anything may be refused
	})
}
