package sandform

import (
	"errors"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/hashicorp/hcl/v2"

	"github.com/sandform/sandform/schema"
)

// A mark of trust is named for the rules' place and content, so a new way to name it would ask every user again.
func TestAStoredMarkOfTrustHolds(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the mark is for a Unix path")
	}
	stored, _ := filepath.Abs("testdata/formats/trust")
	t.Setenv("XDG_STATE_HOME", stored)
	for rules, want := range map[string]error{`sandbox "default" {}`: nil, `sandbox "other" {}`: ErrUntrusted} {
		config := &schema.Config{Sources: map[string]*hcl.File{"/srv/tool/main.sf.hcl": {Bytes: []byte(rules)}}}
		if err := requireTrust("/srv/tool/tool.sh", config, nil); !errors.Is(err, want) {
			t.Errorf("%s: got %v", rules, err)
		}
	}
}
