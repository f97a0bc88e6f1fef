package render

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
)

// GitHub prints a workflow command for each finding, which Actions shows on its source line, and then the summary.
func GitHub(w io.Writer, d *plan.Document, locate Locator) error {
	data := strings.NewReplacer("%", "%25", "\n", "%0A")
	property := strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C")
	out := bufio.NewWriter(w)
	for _, f := range findingsOf(d, locate) {
		fmt.Fprintf(out, "::%s ", [...]string{failure: "error", warning: "warning", notice: "notice"}[f.severity])
		if f.File != "" {
			fmt.Fprintf(out, "file=%s,line=%d,", property.Replace(printable.Line(f.File)), max(f.Line, 1))
		}
		fmt.Fprintf(out, "title=%s::%s\n", property.Replace(printable.Line("Sandform "+f.rule)), data.Replace(f.message()))
	}
	fmt.Fprintln(out, summary(d))
	return out.Flush()
}
