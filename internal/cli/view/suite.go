package view

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
)

type checkJSON struct {
	Name string `json:"name"`
	Rule string `json:"rule"`
}

type checkResultJSON struct {
	checkJSON
	Status     conformance.Status `json:"status"`
	Reason     string             `json:"reason"`
	DurationMS int64              `json:"duration_ms"`
}

// Checks lists conformance checks that have not been run.
func (v *View) Checks(plugin string, checks []conformance.Check) {
	objects, rows := make([]checkJSON, len(checks)), make([][]string, len(checks))
	for i, c := range checks {
		objects[i], rows[i] = checkJSON(c), []string{c.Name, c.Rule}
	}
	if v.JSON {
		v.emit(struct {
			header
			Plugin string      `json:"plugin"`
			Checks []checkJSON `json:"checks"`
		}{newHeader(), plugin, objects})
		return
	}
	table(v.Out, "", rows)
}

// CheckEnded shows the progress of a conformance run.
func (v *View) CheckEnded(result conformance.Result) {
	if !v.JSON {
		v.Notice(fmt.Sprintf("%s  %s", result.Status, result.Name))
	}
}

// Suite shows a conformance run: its skips, its failures, and what cut it short.
func (v *View) Suite(report engine.SuiteReport, problems diag.List) {
	if v.JSON {
		checks := make([]checkResultJSON, len(report.Results))
		for i, r := range report.Results {
			checks[i] = checkResultJSON{checkJSON{r.Name, r.Rule}, r.Status, r.Reason, r.Duration.Milliseconds()}
		}
		v.emit(struct {
			header
			Plugin      string            `json:"plugin"`
			Checks      []checkResultJSON `json:"checks"`
			Diagnostics diag.List         `json:"diagnostics,omitempty"`
		}{newHeader(), report.Plugin, checks, problems})
		return
	}
	colors := v.palette(v.Out)
	var skipped [][]string
	var failures strings.Builder
	for _, r := range report.Results {
		switch r.Status {
		case conformance.StatusSkip:
			skipped = append(skipped, []string{r.Name, r.Reason})
		case conformance.StatusFail:
			fmt.Fprintf(&failures, "\n%s %s\n  Rule: %s\n  %s\n",
				colors.paint(red, "Failed:"), r.Name, r.Rule, strings.ReplaceAll(escapeLines(r.Reason), "\n", "\n  "))
		case conformance.StatusPass:
		}
	}
	if skipped != nil {
		fmt.Fprintf(v.Out, "\n%s\n", colors.paint(bold, "Skipped:"))
		table(v.Out, "  ", skipped)
	}
	fmt.Fprintf(v.Out, "%s\nPlugin %s: %d passed, %d failed, %d skipped.\n", &failures, escape(report.Plugin),
		report.Count(conformance.StatusPass), report.Count(conformance.StatusFail), len(skipped))
	if len(problems) > 0 {
		v.diagnostics(problems)
	}
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Time    string     `xml:"time,attr,omitempty"`
	Failure *junitNote `xml:"failure"`
	Skipped *junitNote `xml:"skipped"`
	Error   *junitNote `xml:"error"`
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

// JUnit writes a conformance run for a CI system. Problems become a case with
// an error, so that a run that was cut short does not look like a pass.
func JUnit(to io.Writer, report engine.SuiteReport, problems diag.List) error {
	suite := junitSuite{Name: report.Plugin, Failures: report.Count(conformance.StatusFail), Skipped: report.Count(conformance.StatusSkip)}
	for _, r := range report.Results {
		c := junitCase{Name: r.Name, Class: report.Plugin, Time: fmt.Sprintf("%.3f", r.Duration.Seconds())}
		switch r.Status {
		case conformance.StatusFail:
			c.Failure = &junitNote{r.Rule, r.Reason}
		case conformance.StatusSkip:
			c.Skipped = &junitNote{Message: r.Reason}
		case conformance.StatusPass:
		}
		suite.Cases = append(suite.Cases, c)
	}
	if len(problems) > 0 {
		suite.Errors = 1
		suite.Cases = append(suite.Cases, junitCase{Name: "run", Class: report.Plugin, Error: &junitNote{problems[0].Summary, problems.Error()}})
	}
	suite.Tests = len(suite.Cases)
	document, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(to, "%s%s\n", xml.Header, document)
	}
	return err
}
