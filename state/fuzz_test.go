package state

import (
	"bytes"
	"compress/gzip"
	"testing"
)

// FuzzRecord stores what it could read, which must read back and be stored as the same bytes.
func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"version":1,"serial":2,"spent":{"a":"2030-01-01T00:00:00Z"},"history":[{}],"moved":[["volume.a","volume.b"]],"resources":{
		"image.a":{"spec":{"image":{"from":"a:1"}},"image":{"ref":"a:1","built":true}},
		"sandbox.a":{"spec":{"sandbox":{"user":"1:1","network":{"allow":["a.test:1"],"publish":["127.0.0.1:1:2/tcp"]}}}}}}`))
	writer, _ := gzip.NewWriterLevel(nil, gzip.NoCompression)
	f.Fuzz(func(t *testing.T, text []byte) {
		var packed bytes.Buffer
		writer.Reset(&packed)
		_, _ = writer.Write(text)
		_ = writer.Close()
		record, err := Decode(packed.Bytes())
		if err != nil {
			return
		}
		record.BuiltImages()
		stored, err := record.pack()
		if err == nil {
			record, err = Decode(stored)
		}
		if err != nil {
			t.Fatal(err)
		}
		if again, err := record.pack(); err != nil || !bytes.Equal(again, stored) {
			t.Fatalf("it changes each time that it is stored: %v", err)
		}
	})
}
