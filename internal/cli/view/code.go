package view

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// snippet shows a snippet's results after its output, each line behind a prefix.
func (v *View) snippet(prefix string, s *sandbox.SnippetResult) {
	if s == nil {
		return
	}
	prefixed := func(text string) string {
		return prefix + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n"+prefix)
	}
	images := false
	for _, result := range s.Results {
		images = images || len(result.PNG)+len(result.JPEG)+len(result.SVG)+len(result.PDF) > 0
		if text := cmp.Or(result.Text, result.Markdown, string(result.JSON), result.HTML, result.LaTeX); text != "" {
			fmt.Fprintln(v.Out, termtext.EscapeLines(prefixed(text)))
		}
	}
	for _, file := range s.Files {
		v.Notice(prefix + "Saved " + file)
	}
	if images && len(s.Files) == 0 {
		v.Notice(prefix + "sbx: there are images among the results; --out DIR saves them")
	}
	if s.Error != nil {
		// Jupyter colours its tracebacks.
		traceback := regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(s.Error.Traceback, "")
		if !strings.Contains(traceback, s.Error.Name) {
			traceback = strings.TrimLeft(strings.TrimRight(traceback, "\n")+"\n"+s.Error.Name+": "+s.Error.Value, "\n")
		}
		v.Notice(prefixed(traceback))
	}
}
