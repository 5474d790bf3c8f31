// Package view shows what commands report, to people or as JSON.
//
// Results go to stdout, and progress and diagnostics to stderr. As JSON, all
// but notices goes to stdout, one object a line. Text that sbx did not write
// itself passes through escape, since it may come from a sandbox.
package view

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf16"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
)

// formatVersion is the "format" of every JSON object.
const formatVersion = 1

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

// header begins every JSON object.
type header struct {
	Format int `json:"format"`
}

func newHeader() header { return header{Format: formatVersion} }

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

func (v *View) emit(object any) {
	line := encode(object, "")
	if v.ensured != nil {
		line = strings.TrimSuffix(line, "}\n") + `,"sandbox":` + strings.TrimSpace(encode(v.ensured, "")) + "}\n"
	}
	fmt.Fprint(v.Out, line)
}

// Ensured adds, to every JSON object from now on, what --ensure did.
func (v *View) Ensured(record model.Record, action plan.Action) {
	v.ensured = &memberJSON{record.ID, action, record.Address}
}

// htmlUnescaper respells values that arrive already encoded. Its first pair
// steps over escaped backslashes.
var htmlUnescaper = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&")

// encode returns JSON and a newline, with nothing in it that a terminal obeys.
func encode(object any, indent string) string {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(object); err != nil {
		return encode(map[string]any{"format": formatVersion, "diagnostics": encodingFailure(err)}, indent)
	}
	var safe strings.Builder
	for _, r := range htmlUnescaper.Replace(encoded.String()) {
		if r == '\n' || !isControl(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}

// orEmpty makes a nil list encode as [].
func orEmpty[S ~[]E, E any](list S) S {
	if list == nil {
		return S{}
	}
	return list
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
