package cli

import (
	"context"
	"io"
	"maps"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// attachment joins commands in sandboxes to sbx's own streams and signals.
type attachment struct {
	app   *app
	flags *commandFlags
	raw   rawMode

	mu       sync.Mutex
	prefixed []*termtext.LineWriter
}

// sole returns a command that has stdin and the terminal to itself.
func (t *attachment) sole(ctx context.Context) engine.Command {
	command := t.command(t.app.view.Out, t.app.view.Err)
	if command.Detach {
		return command
	}
	command.Stdin = commandStdin()
	if t.flags.terminal && !command.Capture {
		command.Resizes = followWindow(ctx)
		command.Started = func() {
			t.started()
			t.raw.enter()
		}
	}
	return command
}

// member returns one of several commands that run side by side.
func (t *attachment) member(name string) engine.Command {
	stdout, stderr := termtext.Prefixed(t.app.view.Out, name), termtext.Prefixed(t.app.view.Err, name)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.prefixed = append(t.prefixed, stdout, stderr)
	return t.command(stdout, stderr)
}

func (t *attachment) command(stdout, stderr io.Writer) engine.Command {
	command := t.flags.command
	command.Env = maps.Clone(command.Env)
	command.Signals, command.Started = t.app.signals.subscribe(), t.started
	if command.Capture = t.app.view.JSON; !command.Capture {
		command.Stdout = &killingWriter{to: stdout, kill: t.app.signals.kill}
		command.Stderr = &killingWriter{to: stderr, kill: t.app.signals.kill}
	}
	if t.flags.terminal {
		command.Terminal = new(windowSize())
	}
	return command
}

func (t *attachment) started() {
	t.app.signals.forward(t.raw.leave)
	t.app.view.EndProgress()
}

// detach gives the terminal and the streams back to sbx.
func (t *attachment) detach() {
	t.raw.leave()
	t.app.view.EndProgress()
	for _, lines := range t.prefixed {
		lines.Flush()
	}
}

// killingWriter ends the commands when their output has nowhere to go. The
// failure itself is reported from the stream, after cleanup.
type killingWriter struct {
	to     io.Writer
	kill   func()
	failed bool
}

func (w *killingWriter) Write(data []byte) (int, error) {
	if !w.failed {
		if _, err := w.to.Write(data); err != nil {
			w.failed = true
			w.kill()
		}
	}
	return len(data), nil
}
