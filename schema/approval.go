package schema

import (
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// Approval is the approval block: whose signatures a change needs.
type Approval struct {
	Required int64    `json:"required,omitempty" sf:"guard" doc:"How many different signers must approve. Default: 1."`
	Signers  HostPath `json:"signers" sf:"required,neutral" doc:"An allowed_signers file, as ssh-keygen reads it."`
	When     When     `json:"when,omitempty" sf:"strict=always" doc:"widens (default), or always."`
	Keys     []string `json:"keys,omitempty" sf:"computed,set,grant" doc:"The lines of that file."`
}

// When says which changes need approval.
type When string

// The occasions.
const (
	WhenWidens When = "widens"
	WhenAlways When = "always"
)

func (w *When) parse(text string) error { return oneOf(w, text, WhenWidens, WhenAlways) }

func (a *Approval) setDefaults() { a.Required, a.When = 1, WhenWidens }

func (a *Approval) check(block *review) {
	if a.Required < 1 {
		block.complain("required", "It must be 1 or more. For none, remove the block.")
	}
}

// mostSigners counts the names of an allowed_signers file. An authority may vouch for any number.
func mostSigners(lines []string) (most int64, known bool) {
	names := map[string]bool{}
	for _, line := range lines {
		if names[strings.Fields(line)[0]] = true; strings.Contains(strings.ToLower(line), "cert-authority") {
			return 0, false
		}
	}
	return int64(len(names)), true
}

func (l *loader) decodeApproval(block *hcl.Block) {
	approval, start := &Approval{}, l.commit.mark()
	at, ok := decodeBlock(l.newScope(&definition{}), block, approval)
	if !ok {
		return
	}
	path := l.anchors.Abs(approval.Signers)
	l.inputs[path] = true
	text, err := l.commit.Read(path)
	if err != nil && !start.lost() {
		l.Fail(at.find("signers", ""), "Cannot read the signers", "%s", Sentence(err))
	}
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			approval.Keys = append(approval.Keys, line)
		}
	}
	approval.Keys = SortSet(approval.Keys)
	if most, known := mostSigners(approval.Keys); err == nil && known && approval.Required > most {
		l.Fail(at.find("required", ""), "Too few signers",
			"It needs %d, and %s names %d, so nothing could ever be approved.", approval.Required, approval.Signers, most)
	}
	l.config.Approval, l.config.ApprovalAt = approval, at.find("signers", "")
}
