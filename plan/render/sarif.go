package render

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
)

// SARIFLog is a SARIF 2.1.0 log, to be encoded as JSON.
type SARIFLog struct {
	Schema  string     `json:"$schema"`
	Version string     `json:"version"`
	Runs    []sarifRun `json:"runs"`
}

type sarifRun struct {
	Tool struct {
		Driver struct {
			Name    string      `json:"name"`
			Version string      `json:"version"`
			Rules   []sarifRule `json:"rules"`
		} `json:"driver"`
	} `json:"tool"`
	Results []sarifResult `json:"results"`
}

type sarifRule struct {
	ID          string    `json:"id"`
	Description sarifText `json:"shortDescription"`
}

type sarifText struct {
	Text string `json:"text"`
}

type sarifResult struct {
	Rule         string            `json:"ruleId"`
	Level        string            `json:"level"`
	Message      sarifText         `json:"message"`
	Locations    [1]sarifLocation  `json:"locations"`
	Fingerprints map[string]string `json:"partialFingerprints"`
}

type sarifLocation struct {
	Physical struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region struct {
			Line int `json:"startLine"`
		} `json:"region"`
	} `json:"physicalLocation"`
}

// SARIF returns the document's findings for a code scanner. version is Sandform's.
func SARIF(d *plan.Document, locate Locator, version string) *SARIFLog {
	const mostResults = 25_000 // GitHub refuses a run with more
	// In a message, braces are placeholders and [text](target) is a link.
	plain := strings.NewReplacer("{", "{{", "}", "}}", "](", "] (")
	run := sarifRun{Results: []sarifResult{}}
	driver := &run.Tool.Driver
	driver.Name, driver.Version, driver.Rules = "Sandform", version, []sarifRule{}

	findings, described := findingsOf(d, locate), map[string]bool{}
	for _, f := range findings[:min(len(findings), mostResults)] {
		rule := printable.Line(f.rule)
		if !described[rule] {
			described[rule] = true
			driver.Rules = append(driver.Rules, sarifRule{rule, sarifText{plain.Replace(describeRule(rule))}})
		}
		result := sarifResult{
			Rule: rule, Level: [...]string{failure: "error", warning: "warning", notice: "note"}[f.severity],
			Message:      sarifText{plain.Replace(f.message())},
			Fingerprints: map[string]string{"subject/v1": fmt.Sprintf("%.16x", sha256.Sum256([]byte(d.Project+"\x00"+rule+"\x00"+f.subject)))},
		}
		// GitHub needs a location for each, so what is written nowhere is put at the top of the repository.
		at := &result.Locations[0].Physical
		at.Artifact.URI, at.Region.Line = (&url.URL{Path: cmp.Or(f.File, ".")}).String(), max(f.Line, 1)
		run.Results = append(run.Results, result)
	}
	return &SARIFLog{Schema: "https://json.schemastore.org/sarif-2.1.0.json", Version: "2.1.0", Runs: []sarifRun{run}}
}

func describeRule(rule string) string {
	return cmp.Or(map[string]string{
		ruleWidens: "A change widens access", ruleChange: "A change does not widen access", ruleOutputs: "Outputs change",
		ruleUnchecked: "Something could not be checked", ruleErrored: "The plan has errors", ruleApproval: "Changes need approval",
		ruleDrift: "An object has drifted", ruleStray: "An object poses as the project's", ruleBaseline: "A sandbox is outside its baseline",
	}[rule], rule+" is not met")
}
