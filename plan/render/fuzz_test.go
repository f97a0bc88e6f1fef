package render

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandform/sandform/internal/bounded"
	"github.com/sandform/sandform/plan/planfile"
)

// FuzzPlanFile does what show does with a saved plan that somebody has edited.
func FuzzPlanFile(f *testing.F) {
	seed, _ := json.Marshal(planfile.File{Version: planfile.Version, Premises: map[string]string{}, Document: everything(func() string { return "a" })})
	f.Add(seed)
	for _, document := range []string{
		`{"resource_changes":[{}],"resource_drift":[{}],"output_changes":{"a":{}}}`,
		`{"checks":[{"status":"fail","instances":[{"status":"fail"}]}],"baseline_drift":[{}],"approval":{"required":-1}}`,
		`{"resource_changes":[{"change":{"actions":["\u001b"]},"differences":[{"items":[{}]}]}]}`,
	} {
		f.Add([]byte(`{"sandform_plan":1,"premises":{},"plan":` + document + `}`))
	}
	path := filepath.Join(f.TempDir(), "plan")
	f.Fuzz(func(t *testing.T, text []byte) {
		bounded.Check(t, len(text))
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		file, err := planfile.Read(path)
		if err != nil {
			return
		}
		for _, format := range formats {
			if out := rendered(t, format, file.Document); strings.ContainsAny(out, "\x1b\x00\r") {
				t.Fatalf("as %s it can drive a terminal: %q", format, out)
			}
		}
	})
}
