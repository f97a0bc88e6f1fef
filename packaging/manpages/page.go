package main

import (
	"fmt"
	"strings"
)

// page turns a command's help into roff, and returns the commands below it.
func (m manual) page(command []string, help string) (text string, below []string, err error) {
	name := strings.Join(command, "-")
	description, rest, found := strings.Cut(help, "\n\nUsage:\n")
	if !found {
		return "", nil, fmt.Errorf("the help of %s has no usage", name)
	}
	summary, _, _ := strings.Cut(description, "\n")
	usage, rest, _ := strings.Cut(rest, "\n\n")

	var out strings.Builder
	fmt.Fprintf(&out, ".TH %s 1 %s \"Sandform %s\"\n.nh\n.ad l\n", escape(strings.ToUpper(name)), m.date, escape(m.version))
	fmt.Fprintf(&out, ".SH NAME\n%s \\- %s\n", escape(name), escape(strings.TrimSuffix(summary, ".")))
	fmt.Fprintf(&out, ".SH SYNOPSIS\n.nf\n%s\n.fi\n", escape(strings.ReplaceAll(strings.TrimSpace(usage), "\n  ", "\n")))
	if description != summary {
		fmt.Fprintf(&out, ".SH DESCRIPTION\n.nf\n%s\n.fi\n", escape(strings.TrimSpace(description)))
	}
	var related []string
	if len(command) > 1 {
		related = append(related, strings.Join(command[:len(command)-1], "-"))
	}
	for section := range strings.SplitSeq(strings.TrimSpace(rest), "\n\n") {
		title, body, titled := strings.Cut(section, ":\n")
		if !titled { // the closing hint
			continue
		}
		fmt.Fprintf(&out, ".SH %s\n", escape(strings.ToUpper(title)))
		if title == "Aliases" || title == "Examples" {
			fmt.Fprintf(&out, ".nf\n%s\n.fi\n", escape(body))
			continue
		}
		for row := range strings.Lines(body) {
			term, meaning, _ := strings.Cut(strings.Replace(strings.TrimSpace(row), ",  -", ", -", 1), "  ")
			if !strings.HasSuffix(title, "Flags") { // the longest name has one space after it
				term, meaning, _ = strings.Cut(strings.TrimSpace(row), " ")
				if term != "help" {
					below, related = append(below, term), append(related, name+"-"+term)
				}
			}
			fmt.Fprintf(&out, ".TP\n\\fB%s\\fR\n%s\n", escape(term), escape(strings.TrimSpace(meaning)))
		}
	}
	fmt.Fprintf(&out, ".SH SEE ALSO\n%s(1)\n", escape(strings.Join(related, "(1), ")))
	return out.String(), below, nil
}

// escape keeps text from being taken for a request, and its dashes and quotes fit to paste.
func escape(text string) string {
	escaped := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "\n.", "\n\\&.").Replace("\n" + text)
	return escaped[1:]
}
