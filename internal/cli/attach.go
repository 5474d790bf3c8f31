package cli

import (
	"context"
	"io"
	"os"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

// attachment joins commands in sandboxes to sbx's own streams and signals.
type attachment struct {
	app   *app
	flags *commandFlags
	raw   rawMode

	interruptible context.Context // ends if sbx is interrupted before a command starts

	mu       sync.Mutex
	prefixed []*termtext.LineWriter
}

// execute runs a command in one of so many sandboxes, in the mode that the flags choose.
// Only if there is one does the command get stdin and the terminal.
func (t *attachment) execute(ctx context.Context, box *sandbox.Sandbox, command sandbox.Command, members int) (outcome view.Outcome, err error) {
	var terminal *sdk.WindowSize
	if t.flags.terminal {
		terminal = new(windowSize())
	}
	if t.flags.detach {
		job, err := box.StartTerminalJob(ctx, command, terminal)
		return view.Outcome{Job: &job}, err
	}
	signals, job := t.app.signals, newPausable()
	defer close(job.ended)
	started := func() {
		signals.jobControl.add(job)
		t.started()
	}
	in := sandbox.Input{Signals: signals.subscribe(), Pauses: job.pauses, Started: started, Queue: t.interruptible, Terminal: terminal}
	if members == 1 {
		in.Stdin = commandStdin(t.flags.terminal, signals.hangUp, job.ended)
	}
	if t.app.view.JSON {
		outcome.Output, err = box.Capture(ctx, command, in)
		return outcome, err
	}
	in.MergeOutput = sameFile(os.Stdout, os.Stderr)
	var stdout, stderr io.Writer = t.app.view.Out, t.app.view.Err
	if members > 1 {
		stdout, stderr = t.prefix(stdout, box), t.prefix(stderr, box)
	} else if t.flags.terminal {
		in.Resizes = followWindow(t.interruptible)
		in.Started = func() {
			started()
			t.raw.enter()
		}
	}
	outcome.Exit, err = box.Exec(ctx, command, in, t.endIfLost(stdout, t.app.view.Out), t.endIfLost(stderr, t.app.view.Err))
	return outcome, err
}

func sameFile(a, b *os.File) bool {
	first, firstErr := a.Stat()
	second, secondErr := b.Stat()
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// endIfLost wraps a writer that leads to stream. A closed terminal is only a hang-up, which a
// command may survive.
func (t *attachment) endIfLost(to io.Writer, stream *termtext.Stream) io.Writer {
	if stream.IsTerminal() {
		return &endingWriter{to: to, end: t.app.signals.hangUp}
	}
	return &endingWriter{to: to, end: t.app.signals.kill}
}

// prefix starts each line of a stream with a sandbox's name.
func (t *attachment) prefix(stream io.Writer, box *sandbox.Sandbox) io.Writer {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.prefixed = append(t.prefixed, termtext.Prefixed(stream, box.Record.Address.Short()))
	return t.prefixed[len(t.prefixed)-1]
}

func (t *attachment) started() {
	t.app.signals.forward(t.raw.leave)
	t.app.view.EndProgress()
}

// release gives the terminal and the streams back to sbx.
func (t *attachment) release() {
	t.raw.leave()
	t.app.view.EndProgress()
	for _, lines := range t.prefixed {
		lines.Flush()
	}
}

// endingWriter ends the commands when their output has nowhere to go. The
// failure itself is reported from the stream, after cleanup.
type endingWriter struct {
	to     io.Writer
	end    func()
	failed bool
}

func (w *endingWriter) Write(data []byte) (int, error) {
	if !w.failed {
		if _, err := w.to.Write(data); err != nil {
			w.failed = true
			w.end()
		}
	}
	return len(data), nil
}
