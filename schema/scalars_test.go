package schema

import (
	"strings"
	"testing"
)

func TestAPatternWithTooManyChoicesIsRefused(t *testing.T) {
	for groups, refused := range map[int]bool{10: false, 64: true} {
		if err := new(Pattern).parse(strings.Repeat("{a,b}", groups)); (err != nil) != refused {
			t.Errorf("%d groups: %v", groups, err)
		}
	}
}
