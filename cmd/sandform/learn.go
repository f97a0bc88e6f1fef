package main

import (
	"fmt"
	"os"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/printable"
)

// usualFile is the value of -learn with no file.
const usualFile = "default"

// summarise says what was learnt, on stderr, as stdout is the command's.
func summarise(learnt *sandform.Learnt) {
	const most = 15
	say := func(format string, args ...any) {
		fmt.Fprintln(os.Stderr, printable.Line(fmt.Sprintf(format, args...)))
	}
	if say(""); len(learnt.Grants) == 0 {
		say("Nothing new was learnt; the rules are in %s.", shortPath(learnt.File))
	} else {
		rules := fmt.Sprint(len(learnt.Grants), " rules")
		if len(learnt.Grants) == 1 {
			rules = "1 rule"
		}
		say("Learnt %s into %s. Review, in this order:", rules, shortPath(learnt.File))
	}
	for _, grant := range learnt.Grants[:min(len(learnt.Grants), most)] {
		if grant.Why != "" {
			grant.Why = " (" + grant.Why + ")"
		}
		say("  %-16s %s%s", grant.Attribute, grant.Spelling(learnt.Anchors), grant.Why)
	}
	if len(learnt.Grants) > most {
		say("  and %d more", len(learnt.Grants)-most)
	}
	if len(learnt.Unseen) > 0 {
		say("It tried what learning does not give. If it needs any of that, learn again with:")
	}
	for _, flag := range learnt.Unseen[:min(len(learnt.Unseen), most)] {
		say("  %s", flag)
	}
	for _, note := range learnt.Notes[:min(len(learnt.Notes), most)] {
		say("%s", note)
	}
	if learnt.Code != 0 {
		say("The command exited with %d, so it may need more than it got to.", learnt.Code)
	}
}
