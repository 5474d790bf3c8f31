package view

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

const maxSnippet = 200

// Failure reports what stopped a command.
func (v *View) Failure(problems diag.List) {
	if v.JSON && v.Out.Failure() == nil {
		v.emitWith(problems, jsonout.Field("diagnostics", problems))
		return
	}
	v.diagnostics(problems)
}

// Valid reports a configuration that has, at worst, warnings.
func (v *View) Valid(warnings diag.List) {
	if v.JSON {
		v.emitWith(warnings, jsonout.Field("diagnostics", jsonout.OrEmpty(warnings)))
		return
	}
	v.diagnostics(warnings)
	fmt.Fprintln(v.Out, v.palette(v.Out).Paint(termtext.Green, "The configuration is valid."))
}

func (v *View) diagnostics(problems diag.List) {
	if len(problems) == 0 {
		return
	}
	defer v.annotate(problems)
	texts := each(problems, func(d diag.Diagnostic) string { return formatDiagnostic(d, v.palette(v.Err), v.Err.Width()) })
	v.mu.Lock()
	defer v.mu.Unlock()
	text := strings.Join(texts, "\n")
	if v.Annotate {
		// A detail may quote a sandbox's output, and the runner would run a line that starts with "::".
		text = regexp.MustCompile(`(?m)^(\s*):(:)`).ReplaceAllString(text, "$1: $2")
	}
	v.printAbove(text)
}

func formatDiagnostic(d diag.Diagnostic, colors termtext.Palette, width int) string {
	label, color := "Error:", termtext.Red
	if d.Severity == diag.Warning {
		label, color = "Warning:", termtext.Yellow
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s\n", colors.Paint(color, label), colors.Paint(termtext.Bold, termtext.Escape(d.Summary)))
	switch {
	case d.Location != nil:
		fmt.Fprintf(&text, "\n  on %s line %d", termtext.Escape(d.Location.File), d.Location.Line)
		if d.Address != "" {
			text.WriteString(", in " + termtext.Escape(d.Address))
		}
		text.WriteString(":\n")
		if d.Location.Snippet != "" {
			number, room := strconv.Itoa(d.Location.Line), maxSnippet
			if width > 0 { // a line that the terminal wraps would not line up with its carets
				room = max(width-termtext.Length("  "+number+" | ……"), termtext.MinColumnWidth)
			}
			line, marks := underline(*d.Location, room)
			fmt.Fprintf(&text, "  %s | %s\n  %s | %s\n", number, line, termtext.Pad("", len(number)), colors.Paint(color, marks))
		}
		for at := d.Location; at.CalledFrom != nil; at = at.CalledFrom {
			fmt.Fprintf(&text, "  in %s, called on %s line %d\n", termtext.Escape(at.Module), termtext.Escape(at.CalledFrom.File), at.CalledFrom.Line)
		}
	case d.Address != "" && !strings.Contains(d.Summary, d.Address):
		fmt.Fprintf(&text, "\n  in %s\n", termtext.Escape(d.Address))
	}
	if detail := termtext.EscapeLines(strings.Trim(d.Detail, "\n")); detail != "" {
		text.WriteString("\n" + detail + "\n")
	}
	return termtext.Wrap(text.String(), width)
}

// underline returns the snippet, shortened around the location if it is too long,
// and a line of carets that points at the location.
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
	shown := func(part []rune) string { return strings.ReplaceAll(termtext.Escape(string(part)), "\t", "  ") }
	lead, place, rest := shown(snippet[from:start]), shown(snippet[start:end]), shown(snippet[end:to])
	if from > 0 {
		lead = "…" + lead
	}
	if to < len(snippet) {
		rest += "…"
	}
	return lead + place + rest, termtext.Pad("", termtext.Length(lead)) + strings.Repeat("^", max(1, termtext.Length(place)))
}
