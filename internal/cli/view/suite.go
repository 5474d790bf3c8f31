package view

import (
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/plugintest"
	"github.com/sbx-provisioner/sbx/internal/termtext"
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
		v.emit(jsonout.Field("plugin", plugin), jsonout.Field("checks", objects))
		return
	}
	termtext.WriteTable(v.Out, "", rows)
}

// CheckEnded shows the progress of a conformance run.
func (v *View) CheckEnded(result conformance.Result) {
	if !v.JSON {
		v.Notice(fmt.Sprintf("%s  %s", result.Status, result.Name))
	}
}

// Suite shows a conformance run: its skips, its failures, and what interrupted it.
func (v *View) Suite(report plugintest.Report, problems diag.List) {
	if v.JSON {
		checks := make([]checkResultJSON, len(report.Results))
		for i, r := range report.Results {
			checks[i] = checkResultJSON{checkJSON{r.Name, r.Rule}, r.Status, r.Reason, r.Duration.Milliseconds()}
		}
		v.emitWith(problems, struct {
			Plugin      string            `json:"plugin"`
			Checks      []checkResultJSON `json:"checks"`
			Diagnostics diag.List         `json:"diagnostics,omitempty"`
		}{report.Plugin, checks, problems})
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
				colors.Paint(termtext.Red, "Failed:"), r.Name, r.Rule, strings.ReplaceAll(termtext.EscapeLines(r.Reason), "\n", "\n  "))
		case conformance.StatusPass:
		}
	}
	if skipped != nil {
		fmt.Fprintf(v.Out, "\n%s\n", colors.Paint(termtext.Bold, "Skipped:"))
		termtext.WriteTable(v.Out, "  ", skipped)
	}
	fmt.Fprintf(v.Out, "%s\nPlugin %s: %d passed, %d failed, %d skipped.\n", &failures, termtext.Escape(report.Plugin),
		report.Count(conformance.StatusPass), report.Count(conformance.StatusFail), len(skipped))
	v.diagnostics(problems)
}
