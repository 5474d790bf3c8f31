// Package view shows what commands report, to people or as JSON.
//
// Results go to stdout, and progress and diagnostics to stderr. As JSON, all
// but notices goes to stdout, one object a line. Text that sbx did not write
// itself passes through escape, since it may come from a sandbox.
package view

import (
	"fmt"
	"io"
	"strings"
	"sync"
)

// Options choose how a View writes.
type Options struct {
	JSON    bool
	NoColor bool
	Plain   bool // never redraw lines, even on a terminal

	// Annotate adds GitHub Actions' annotations, for the files of Repository.
	Annotate   bool
	Repository string
}

// View writes to a pair of streams.
type View struct {
	Options
	Out, Err *Stream

	mu       sync.Mutex // guards progress, and stderr while there is one
	progress *progress

	ensured *memberJSON
}

// Done reports a success that has no result.
func (v *View) Done() {
	if v.JSON {
		v.emit(newHeader())
	}
}

// Notice tells the user something on stderr, above any live progress.
func (v *View) Notice(message string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.printAbove(escapeLines(message) + "\n")
}

// table writes rows in aligned columns.
func table(w io.Writer, indent string, rows [][]string) {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], length(escape(cell)))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = pad(escape(cell), widths[i])
		}
		text.WriteString(strings.TrimRight(indent+strings.Join(cells, "  "), " ") + "\n")
	}
	fmt.Fprint(w, text.String())
}
