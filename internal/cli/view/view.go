// Package view shows what commands report, to people or as JSON.
//
// Results go to stdout, and progress and diagnostics to stderr. As JSON, all
// but notices goes to stdout, one object a line. Text that sbx did not write
// itself passes through [termtext.Escape], since it may come from a sandbox.
package view

import (
	"fmt"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/termtext"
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
	Out, Err *termtext.Stream

	mu       sync.Mutex // guards progress, and stderr while there is one
	progress *progress

	ensured *jsonout.Member
}

// Done reports a success that has no result.
func (v *View) Done() {
	if v.JSON {
		v.emit()
	}
}

// Notice tells the user something on stderr, above any live progress.
func (v *View) Notice(message string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.printAbove(termtext.Wrap(termtext.EscapeLines(message), v.Err.Width()) + "\n")
}

// Help shows a command's help.
func (v *View) Help(text string) { fmt.Fprint(v.Out, termtext.Fold(text, v.Out.Width())) }

// say writes sentences as a result.
func (v *View) say(format string, args ...any) {
	fmt.Fprint(v.Out, termtext.Wrap(fmt.Sprintf(format, args...), v.Out.Width()))
}

func (v *View) palette(s *termtext.Stream) termtext.Palette {
	return termtext.Palette(!v.NoColor && s.IsTerminal())
}

// emit writes one object, made of these parts.
func (v *View) emit(parts ...any) { fmt.Fprintln(v.Out, v.object(parts...)) }

func (v *View) object(parts ...any) string {
	if v.ensured != nil {
		parts = append(parts, jsonout.Field("sandbox", v.ensured))
	}
	return jsonout.Object(parts...)
}

// emitWith is emit for an object that holds problems.
func (v *View) emitWith(problems diag.List, parts ...any) {
	v.emit(parts...)
	v.annotate(problems)
}

// Ensured adds, to every JSON object from now on, what --ensure did.
func (v *View) Ensured(record model.Record, action plan.Action) {
	v.ensured = &jsonout.Member{ID: record.ID, Action: action, Address: record.Address}
}
