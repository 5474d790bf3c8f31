package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sbx-provisioner/sbx/sdk"
)

func stdinIsTerminal() bool { return term.IsTerminal(syscall.Stdin) }

// inBackground reports whether stdin is a terminal that another job has now.
func inBackground() bool {
	foreground, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCGPGRP)
	return err == nil && foreground != syscall.Getpgrp()
}

// commandStdin is stdin for a command that may never read it.
func commandStdin(hasTerminal bool, hangUp func(), ended <-chan struct{}) io.Reader {
	if !stdinIsTerminal() {
		return os.Stdin
	}
	if !hasTerminal {
		return &foregroundReader{closed: func() {}}
	}
	// There the end of input is typed as Ctrl-D, which would close a shell inside tmux.
	return &foregroundReader{closed: func() {
		hangUp()
		<-ended
	}}
}

// foregroundReader reads a terminal without being stopped as a background job:
// it waits until the job is in the foreground again.
type foregroundReader struct {
	once   sync.Once
	closed func() // is called if the terminal has gone, before the input ends
}

// foregroundPoll is needed because no signal tells a running job of `fg`.
const foregroundPoll = 200 * time.Millisecond

func (t *foregroundReader) Read(data []byte) (int, error) {
	// Set only now, so that no plugin inherits it.
	t.once.Do(func() { signal.Ignore(syscall.SIGTTIN) })
	for retried := false; ; {
		n, err := os.Stdin.Read(data)
		switch {
		case errors.Is(err, syscall.EIO) && inBackground():
			time.Sleep(foregroundPoll)
		case errors.Is(err, syscall.EIO) && !retried: // `fg` may have come just now
			retried = true
		case errors.Is(err, syscall.EIO), err != nil && !stdinIsTerminal():
			t.closed()
			return 0, io.EOF
		default:
			return n, err
		}
	}
}

// rawMode hands every key, Ctrl-C too, to a sandbox's terminal.
type rawMode struct {
	mu    sync.Mutex
	saved *term.State
}

// enter does nothing unless sbx has a terminal to itself.
func (m *rawMode) enter() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.saved == nil && !inBackground() {
		m.saved, _ = term.MakeRaw(syscall.Stdin) // fails if stdin is no terminal
	}
}

func (m *rawMode) leave() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.saved != nil {
		_ = term.Restore(syscall.Stdin, m.saved) // fails only if the terminal has gone
		m.saved = nil
	}
}

func windowSize() sdk.WindowSize {
	for _, fd := range []int{syscall.Stdout, syscall.Stdin, syscall.Stderr} {
		if size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil && size.Col > 0 && size.Row > 0 {
			return sdk.WindowSize{Columns: size.Col, Rows: size.Row}
		}
	}
	return sdk.WindowSize{Columns: 80, Rows: 24}
}

// followWindow reports the terminal's size after each change, until ctx ends.
func followWindow(ctx context.Context) <-chan sdk.WindowSize {
	changed, sizes := make(chan os.Signal, 1), make(chan sdk.WindowSize)
	signal.Notify(changed, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(changed)
		for {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
			select {
			case sizes <- windowSize():
			case <-ctx.Done():
				return
			}
		}
	}()
	return sizes
}
