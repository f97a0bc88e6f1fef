package audit

import (
	"bytes"
	"os"
	"testing"

	"github.com/sandform/sandform/internal/bounded"
)

// FuzzBaseline saves what it could read, which must read back and save as the same text.
func FuzzBaseline(f *testing.F) {
	f.Add([]byte(`{"version":1,"files":[{"path":"/a\\xff","change":"added","type":"file","mode":"0644","owner":"1:1","sha256":"1"}],
		"instances":{"sandbox.a[1]":{"ports":[{"protocol":"tcp","port":80,"address":"::"}],"without":{"processes":[]}}}}`))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text []byte) {
		bounded.Check(t, len(text))
		save := func(b *Baseline) []byte {
			if err := b.Save(dir, "sandbox.a"); err != nil {
				t.Fatal(err)
			}
			saved, _ := os.ReadFile(Path(dir, "sandbox.a"))
			return saved
		}
		b, _, err := parse(text)
		if err != nil {
			return
		}
		saved := save(b)
		if b, _, err = parse(saved); err != nil || !bytes.Equal(save(b), saved) {
			t.Fatalf("it is saved as %s, which does not read back: %v", saved, err)
		}
	})
}
