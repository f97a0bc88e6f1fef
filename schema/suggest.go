package schema

import (
	"fmt"
	"strings"

	"github.com/agext/levenshtein"
)

// DidYouMean returns a sentence, with a leading space, that offers the valid
// name nearest to given. It is empty when none is near.
func DidYouMean(given string, valid []string) string {
	best, least := "", max(3, len(given[strings.IndexByte(given, '.')+1:])/3+1)
	for _, name := range valid {
		if distance := levenshtein.Distance(given, name, nil); distance < least || distance == least && name < best {
			best, least = name, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" Did you mean %q?", best)
}
