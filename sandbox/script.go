package sandbox

import "github.com/sandform/sandform/schema"

// SnapshotChecker is an Observer whose sandboxes can start from a snapshot.
type SnapshotChecker interface {
	// CheckSnapshot returns the digest of a file that a sandbox with these limits could start from.
	CheckSnapshot(path string, limits schema.Limits) (digest string, err error)
}

// Shell returns the command that starts a sandbox's shell. A runtime with no programs answers it with one of its own.
func Shell() []string {
	return []string{"sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"}
}
