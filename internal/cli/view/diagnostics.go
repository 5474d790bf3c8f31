package view

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
)

const longestSnippet = 200

type diagnosticsJSON struct {
	header
	Diagnostics diag.List `json:"diagnostics"`
}

// Failure reports what stopped a command.
func (v *View) Failure(problems diag.List) {
	if v.JSON && v.Out.Failure() == nil {
		v.emitWith(problems, diagnosticsJSON{newHeader(), problems})
		return
	}
	v.diagnostics(problems)
}

// Valid reports a configuration that has, at worst, warnings.
func (v *View) Valid(warnings diag.List) {
	if v.JSON {
		v.emitWith(warnings, diagnosticsJSON{newHeader(), orEmpty(warnings)})
		return
	}
	v.diagnostics(warnings)
	fmt.Fprintln(v.Out, v.palette(v.Out).paint(green, "The configuration is valid."))
}

func (v *View) diagnostics(problems diag.List) {
	if len(problems) == 0 {
		return
	}
	defer v.annotate(problems)
	texts := make([]string, len(problems))
	for i, problem := range problems {
		texts[i] = formatDiagnostic(problem, v.palette(v.Err), v.Err.width())
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	text := strings.Join(texts, "\n")
	if v.Annotate {
		// A detail may quote a sandbox's output, and the runner obeys such a line.
		text = regexp.MustCompile(`(?m)^(\s*):(:)`).ReplaceAllString(text, "$1: $2")
	}
	v.printAbove(text)
}

func formatDiagnostic(d diag.Diagnostic, colors palette, width int) string {
	label, color := "Error:", red
	if d.Severity == diag.Warning {
		label, color = "Warning:", yellow
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s\n", colors.paint(color, label), colors.paint(bold, escape(d.Summary)))
	switch {
	case d.Location != nil:
		fmt.Fprintf(&text, "\n  on %s line %d", escape(d.Location.File), d.Location.Line)
		if d.Address != "" {
			text.WriteString(", in " + escape(d.Address))
		}
		text.WriteString(":\n")
		if d.Location.Snippet != "" {
			number, room := strconv.Itoa(d.Location.Line), longestSnippet
			if width > 0 { // a line that the terminal wraps would part from its carets
				room = max(width-length("  "+number+" | ……"), leastRoom)
			}
			line, marks := underline(*d.Location, room)
			fmt.Fprintf(&text, "  %s | %s\n  %s | %s\n", number, line, pad("", len(number)), colors.paint(color, marks))
		}
	case d.Address != "" && !strings.Contains(d.Summary, d.Address):
		fmt.Fprintf(&text, "\n  in %s\n", escape(d.Address))
	}
	if detail := escapeLines(strings.Trim(d.Detail, "\n")); detail != "" {
		text.WriteString("\n" + detail + "\n")
	}
	return wrap(text.String(), width)
}

// underline returns the snippet, cut around the place if it is too long, and
// a line of carets that points at that place.
func underline(at diag.Location, longest int) (line, marks string) {
	snippet := []rune(at.Snippet)
	start := min(max(at.Column-1, 0), len(snippet))
	end := min(max(at.EndColumn-1, start), len(snippet))
	from, to := 0, len(snippet)
	if to > longest {
		from = min(max(0, start-longest/3), to-longest)
		to = min(to, from+longest)
		end = min(end, to)
	}
	shown := func(part []rune) string { return strings.ReplaceAll(escape(string(part)), "\t", "  ") }
	lead, place, rest := shown(snippet[from:start]), shown(snippet[start:end]), shown(snippet[end:to])
	if from > 0 {
		lead = "…" + lead
	}
	if to < len(snippet) {
		rest += "…"
	}
	return lead + place + rest, pad("", length(lead)) + strings.Repeat("^", max(1, length(place)))
}
