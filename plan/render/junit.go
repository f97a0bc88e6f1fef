package render

import (
	"encoding/xml"
	"fmt"
	"io"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
)

type junitReport struct {
	XMLName xml.Name   `xml:"testsuites"`
	Suite   junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	File    string        `xml:"file,attr,omitempty"`
	Line    int           `xml:"line,attr,omitempty"`
	Failure *junitOutcome `xml:"failure"`
	Skipped *junitOutcome `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitOutcome struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// JUnit prints a test report. What makes the command fail is a failure, and what is pending or unchecked is skipped.
func JUnit(w io.Writer, d *plan.Document, locate Locator) error {
	suite := junitSuite{Name: printable.Line("sandform " + d.Mode + " " + d.Project)}
	// A report with no case at all is an error to most readers.
	suite.Cases = []junitCase{{Class: "sandform", Name: "summary", Output: summary(d)}}
	for _, f := range findingsOf(d, locate) {
		c := junitCase{Class: printable.Line(f.rule), Name: f.title()}
		if f.File != "" {
			c.File, c.Line = printable.Line(f.File), f.Line
		}
		switch outcome := (&junitOutcome{Message: f.title(), Text: f.message()}); {
		case f.severity == failure:
			c.Failure = outcome
			suite.Failures++
		case f.severity == warning && (f.rule == ruleApproval || f.rule == ruleUnchecked):
			c.Skipped = outcome
			suite.Skipped++
		default:
			c.Output = outcome.Text
		}
		suite.Cases = append(suite.Cases, c)
	}
	for _, check := range d.Checks {
		if check.Status == plan.Pass {
			suite.Cases = append(suite.Cases, junitCase{Class: printable.Line(check.Address.ToDisplay), Name: printable.Line(check.Address.Name) + " is met"})
		}
	}
	suite.Tests = len(suite.Cases)
	text, err := xml.MarshalIndent(junitReport{Suite: suite}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
