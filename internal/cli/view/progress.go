package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

const (
	redrawInterval = 100 * time.Millisecond
	maxHeldLines   = 200
)

// progress is the state of the work that is being shown.
type progress struct {
	live   bool // redraw a line for each task, instead of logging every event
	hidden bool // for now, buffer lines instead of showing them
	held   []string
	tasks  []*task
	drawn  int // lines of live progress on the screen
	timer  *time.Timer
}

// task is the work under way on one sandbox.
type task struct {
	address       model.Address
	since         time.Time
	stage, output string
}

// BeginProgress shows events from now on. With a delay, work that ends sooner
// is never shown.
func (v *View) BeginProgress(delay time.Duration) {
	if v.JSON {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	p := &progress{live: !v.Plain && v.Err.IsTerminal(), hidden: delay > 0}
	v.progress = p
	if p.live || p.hidden {
		p.timer = time.AfterFunc(delay, func() { v.tick(p) })
	}
}

// EndProgress clears live progress. Only notices are shown after it.
func (v *View) EndProgress() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if p := v.progress; p != nil {
		if p.timer != nil {
			p.timer.Stop()
		}
		p.tasks = nil
		v.printAbove("")
		v.progress = nil
	}
}

func (v *View) tick(p *progress) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.progress != p {
		return
	}
	held := strings.Join(p.held, "")
	p.hidden, p.held = false, nil
	v.printAbove(held)
	if p.live {
		p.timer.Reset(redrawInterval)
	}
}

// Event shows one event of an operation.
func (v *View) Event(e engine.Event) {
	if e.Type == engine.EventNotice {
		v.Notice(e.Message)
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	p := v.progress
	if p == nil || (p.live && p.track(e)) {
		return
	}
	line := formatEvent(e, v.palette(v.Err))
	if e.Type != engine.EventOutput {
		line = termtext.Wrap(line, v.Err.Width())
	}
	if p.hidden {
		p.held = append(p.held[max(0, len(p.held)+1-maxHeldLines):], line)
		return
	}
	v.printAbove(line)
}

func formatEvent(e engine.Event, colors termtext.Palette) string {
	text := termtext.Escape(e.Message)
	switch e.Type {
	case engine.EventStarted:
		text = wordingOf(e.Action).present + "..."
	case engine.EventOutput:
		text = "  " + colors.Paint(termtext.Faint, text)
	case engine.EventDone:
		text = colors.Paint(termtext.Green, wordingOf(e.Action).past) + " " + cmp.Or(text, "in "+elapsed(e.Elapsed))
		if e.ID != "" {
			text += " [id=" + termtext.Escape(e.ID) + "]"
		}
	case engine.EventFailed:
		text = colors.Paint(termtext.Red, "Failed") + " after " + elapsed(e.Elapsed)
	case engine.EventSkipped:
		text = colors.Paint(termtext.Yellow, "Skipped") + ": " + text
	default:
	}
	return colors.Paint(termtext.Bold, termtext.Escape(e.Address.String())+":") + " " + text + "\n"
}

// track updates the tasks, and reports whether that is all that e needs.
func (p *progress) track(e engine.Event) bool {
	i := slices.IndexFunc(p.tasks, func(t *task) bool { return t.address == e.Address })
	switch {
	case e.Type == engine.EventStarted:
		p.tasks = append(p.tasks, &task{address: e.Address, since: e.Time, stage: wordingOf(e.Action).present})
	case i < 0:
		return false
	case e.Type == engine.EventProgress:
		p.tasks[i].stage, p.tasks[i].output = e.Message, ""
	case e.Type == engine.EventOutput:
		p.tasks[i].output = e.Message
	default:
		p.tasks = slices.Delete(p.tasks, i, i+1)
		return false
	}
	return true
}

// printAbove writes text to stderr and redraws live progress below it. The
// caller holds the lock.
func (v *View) printAbove(text string) {
	if p := v.progress; p != nil && p.live && !p.hidden {
		if p.drawn > 0 {
			text = fmt.Sprintf("\r\x1b[%dA\x1b[J", p.drawn) + text
		}
		columns, rows := v.Err.Size()
		lines := p.lines(columns, rows, time.Now())
		if p.drawn = len(lines); p.drawn > 0 {
			// Wrapping is off meanwhile, so that wide characters add no line.
			text += "\x1b[?7l" + strings.Join(lines, "\n") + "\n\x1b[?7h"
		}
	}
	if text != "" {
		fmt.Fprint(v.Err, text)
	}
}

// lines fits the tasks into a terminal, leaving a row for the cursor.
func (p *progress) lines(columns, rows int, now time.Time) []string {
	var lines []string
	for i, t := range p.tasks {
		if left := len(p.tasks) - i; i+2 >= rows && left > 1 {
			return append(lines, termtext.Truncate(fmt.Sprintf("and %d more", left), columns-1))
		}
		line := fmt.Sprintf("%s: %s [%s]  %s", t.address, t.stage, now.Sub(t.since).Truncate(time.Second), strings.TrimSpace(t.output))
		lines = append(lines, termtext.Truncate(strings.ReplaceAll(termtext.Escape(strings.TrimSpace(line)), "\t", " "), columns-1))
	}
	return lines
}
