package view

import (
	"encoding/xml"
	"fmt"
	"io"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/plugintest"
)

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
// an error, so that a run that was interrupted does not look like a pass.
func JUnit(to io.Writer, report plugintest.Report, problems diag.List) error {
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
