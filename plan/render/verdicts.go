package render

import (
	"bufio"
	"io"

	"github.com/sandform/sandform/plan"
)

// Verdicts prints the outcome of policies alone, as Text prints it.
func Verdicts(w io.Writer, checks []plan.Check, colour bool) error {
	p := &printer{out: bufio.NewWriter(w), colour: colour}
	p.checks(checks)
	return p.out.Flush()
}
