package audit

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// Without returns the snapshot as it may be committed for a sandbox that has these secrets. A file that
// is a copy of one becomes volatile, as its digest would let the secret be guessed. One named after a secret is an error.
func (s Snapshot) Without(secrets map[string][]byte) (Snapshot, error) {
	const shortest = 6 // anything less turns up in names by chance
	s.Files = slices.Clone(s.Files)
	for name, value := range secrets {
		text := strings.TrimSuffix(string(value), "\n")
		copies := []string{fmt.Sprintf("%x", sha256.Sum256([]byte(text))), fmt.Sprintf("%x", sha256.Sum256([]byte(text+"\n")))}
		for i, file := range s.Files {
			if len(text) >= shortest && (strings.Contains(string(file.Path), text) || strings.Contains(string(file.Target), text)) {
				return Snapshot{}, fmt.Errorf("a file's name or link holds the secret %s; leave its folder out with ignore", name)
			}
			if slices.Contains(copies, file.SHA256) {
				s.Files[i].SHA256, s.Files[i].Volatile = "", true
			}
		}
	}
	return s, nil
}
