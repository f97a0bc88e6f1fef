package docker

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// An upgrade must not make the containers of an earlier release look as if they had drifted.
func TestStoredContainersMatchTheirRecords(t *testing.T) {
	paths, _ := filepath.Glob("../../testdata/formats/*/container.json")
	if len(paths) < 2 {
		t.Fatalf("found only %q", paths)
	}
	for _, path := range paths {
		var containers []*container.InspectResponse
		text, readErr := os.ReadFile(path)
		packed, recordErr := os.ReadFile(filepath.Join(filepath.Dir(path), "engine-record"))
		record, err := state.Decode(packed)
		if err = errors.Join(readErr, recordErr, err, json.Unmarshal(text, &containers)); err != nil {
			t.Fatal(err)
		}
		object, err := (&Engine{project: "example-engine", owner: "example-engine"}).sandboxObject(containers[0], nil)
		if err != nil {
			t.Fatal(err)
		}
		entry := record.Resources[object.Address]
		if differences := schema.Diff(entry.Spec, object.Spec.WithRecorded(entry.Spec)); len(differences) > 0 || entry.ID != object.ID {
			t.Errorf("%s: %+v", path, differences)
		}
	}
}
