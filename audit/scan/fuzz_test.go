package scan

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandform/sandform/internal/bounded"
)

func FuzzText(f *testing.F) {
	f.Add("a\\x41\xff\x1b é\\")
	f.Fuzz(func(t *testing.T, name string) {
		var again Text
		_ = again.UnmarshalText([]byte(name)) // anything may be refused
		spelled, _ := json.Marshal(Text(name))
		if err := json.Unmarshal(spelled, &again); err != nil || string(again) != name {
			t.Fatalf("%s gives %q and %v", spelled, again, err)
		}
	})
}

func FuzzIgnores(f *testing.F) {
	f.Add("/{a,b{c,d}}/**/[!-x]*.log", "/bc/d/e.log")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		if strings.Count(pattern, ",") > 12 { // the language refuses a pattern with too many choices
			return
		}
		bounded.Check(t, len(pattern)+len(name))
		if p := Ignores([]string{pattern}); p.Match("/x"+name) && !p.Match("/x"+name+"/under") {
			t.Fatal("it covers a folder, and not what is in it")
		}
	})
}
