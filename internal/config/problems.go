package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// problem is a diagnostic whose snippet is not made yet: what may be shown is
// known only once everything has been read.
type problem struct {
	diag.Diagnostic
	at hcl.Range
	in *module
}

// problemKey merges the identical errors of all the members of a block.
type problemKey struct {
	at      hcl.Range
	summary string
}

func (r *run) report(at hcl.Range, d diag.Diagnostic) {
	if d.Severity == diag.Error {
		r.failures++
	}
	key := problemKey{at, d.Summary}
	if !r.reported[key] {
		put(&r.reported, key, true)
		r.problems = append(r.problems, problem{d, at, r.within})
	}
}

func (r *run) errorf(at hcl.Range, summary, detail string, args ...any) {
	r.report(at, diag.Errorf(sdk.CodeInvalid, summary, detail, args...)[0])
}

func (r *run) warnf(at hcl.Range, summary, detail string, args ...any) {
	r.report(at, diag.Errorf(sdk.CodeInvalid, summary, detail, args...).AsWarnings()[0])
}

func (r *run) reportList(list diag.List) {
	for _, d := range list {
		r.report(hcl.Range{}, d)
	}
}

// reportHCL returns whether there was an error.
func (r *run) reportHCL(problems hcl.Diagnostics) bool {
	for _, p := range problems {
		var at hcl.Range
		if p.Subject != nil {
			at = *p.Subject
		}
		if p.Severity == hcl.DiagWarning {
			r.warnf(at, p.Summary, "%s", p.Detail)
		} else {
			r.errorf(at, p.Summary, "%s", p.Detail)
		}
	}
	return problems.HasErrors()
}

// diagnostics returns the run's problems by position, with no secret in them.
func (r *run) diagnostics() diag.List {
	slices.SortStableFunc(r.problems, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.at.Filename, b.at.Filename), cmp.Compare(a.at.Start.Byte, b.at.Start.Byte))
	})
	var list diag.List
	for _, p := range r.problems {
		p.Summary, p.Detail = r.secrets.scrub(p.Summary), r.secrets.scrub(p.Detail)
		p.Location = r.locateIn(p.in, p.at)
		list = append(list, p.Diagnostic)
	}
	return list
}

func (c *Config) locate(at hcl.Range) *diag.Location {
	doc := c.documents[at.Filename]
	if doc == nil {
		return nil
	}
	location := doc.locate(at)
	location.Snippet = c.secrets.scrub(location.Snippet)
	return location
}

// locateIn adds the calls that lead to a place in m, or in a module that calls m.
func (c *Config) locateIn(m *module, at hcl.Range) *diag.Location {
	for m != nil && !m.docs[at.Filename] {
		m = m.parent
	}
	location := c.locate(at)
	if location == nil || m == nil {
		return location
	}
	return c.calledFrom(m, *location)
}

func (c *Config) calledFrom(m *module, location diag.Location) *diag.Location {
	if !m.isRoot() {
		location.Module, location.CalledFrom = m.path.String(), c.locateIn(m.parent, m.call.header)
	}
	return &location
}

// position formats a location for use in the text of a message.
func position(at hcl.Range) string { return fmt.Sprintf("%s:%d", at.Filename, at.Start.Line) }

// oneOf lists choices as `"a", "b" or "c"`.
func oneOf(choices []string) string {
	quoted := make([]string, len(choices))
	for i, choice := range choices {
		quoted[i] = strconv.Quote(choice)
	}
	if last := len(quoted) - 1; last > 0 {
		return strings.Join(quoted[:last], ", ") + " or " + quoted[last]
	}
	return strings.Join(quoted, "")
}
