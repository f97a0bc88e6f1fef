// Package approval writes and checks the signatures that let gated changes be applied.
//
// An approval is a text file that lists the digests of changes, and beside it
// OpenSSH's signature of that file. ssh-keygen makes and checks the signature.
package approval

import (
	"fmt"
	"strings"
	"time"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
)

const (
	// Folder holds a configuration's approvals.
	Folder = "approvals"
	// Namespace keeps a signature that was made for anything else from counting.
	Namespace = "sandform"

	headingStem = "sandform approval "
	heading     = headingStem + "1"
	extension   = ".txt"
)

// statement is what a signer signs.
type statement struct {
	project string
	expires time.Time
	digests map[string]bool
	// named maps each address to a digest of it.
	named map[string]string
}

func spell(project string, expires time.Time, changes []plan.GatedChange) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\nproject %s\nexpires %s\n", heading, project, expires.UTC().Format(time.RFC3339Nano))
	for _, change := range changes {
		fmt.Fprintf(&text, "change %s %s\n", change.Digest(project), printable.Line(string(change.Address)))
	}
	return text.String()
}

// parse reports false for a file that is not an approval of this format.
func parse(text string) (s statement, ok bool) {
	body, ok := strings.CutPrefix(text, heading+"\n")
	s.digests, s.named = map[string]bool{}, map[string]string{}
	for line := range strings.Lines(body) {
		word, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		switch word {
		case "project":
			s.project = rest
		case "expires":
			s.expires, _ = time.Parse(time.RFC3339, rest) // or else it expired long ago
		case "change":
			digest, address, _ := strings.Cut(rest, " ")
			s.digests[digest], s.named[address] = true, digest
		}
	}
	return s, ok
}
