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
	l.config.Approval, l.config.ApprovalAt = approval, at.find("signers", "")
}
