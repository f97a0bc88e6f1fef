package state

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"
)

func pack(text string) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(text))
	writer.Close()
	return packed.Bytes()
}

func TestDecodeRefusesWhatItCannotTrust(t *testing.T) {
	whole := pack(`{"version": 1, "serial": 3, "resources": {"volume.v": {"spec": {"volume": {"name": "p-v"}}, "id": "p-v"}}}`)
	if record, err := Decode(whole); err != nil || record.Resources["volume.v"].Spec.Volume.Name != "p-v" {
		t.Fatalf("got %+v, %v", record, err)
	}
	for name, test := range map[string]struct {
		packed []byte
		want   string
	}{
		"cut short":  {whole[:len(whole)-4], "damaged"},
		"empty":      {[]byte{}, "damaged"},
		"newer":      {pack(`{"version": 2, "resources": []}`), "upgrade it"},
		"wrong kind": {pack(`{"version": 1, "resources": {"sandbox.s": {"spec": {}}}}`), "incomplete"},
	} {
		if _, err := Decode(test.packed); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	record := &Record{}
	for range keptEvents + 5 {
		record = record.Next()
		record.Log(Event{Changes: make([]string, changesPerEvent+7)})
	}
	first := record.History[0]
	if len(record.History) != keptEvents || first.Serial != 6 || first.Changes[changesPerEvent] != "and 7 more" {
		t.Errorf("got %d events, from %+v", len(record.History), first)
	}
}
