// Package watch records which paths and ports a command and its children use. It only watches: each call goes on
// as it would have. It runs inside the sandbox, in the command's parent, and imports only the standard library.
package watch

// Use is a set of ways in which a path was used, or tried.
type Use int

// The uses.
const (
	Look    Use = 1 << iota // its name or its metadata
	Read                    // its contents
	Run                     // as a program
	Write                   // its contents or its metadata
	Change                  // it was created, removed or renamed, which changes its folder
	Make                    // it was created as a folder
	Absent                  // the sandbox did not have it at the end
	Entries                 // it was opened as a folder
)

// Recording is what a command did.
type Recording struct {
	Paths map[string]Use `json:"paths"`
	// Listened says of each PORT/PROTOCOL whether it was on every address.
	Listened map[string]bool `json:"listened,omitempty"`
	// Incomplete says why something was missed.
	Incomplete string `json:"incomplete,omitempty"`
}
