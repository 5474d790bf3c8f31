package e2b

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// recordLead and a command's nonce begin each record of the scripts. The
	// nonce alone can be seen in a list of processes.
	recordLead    = "\xff\xfe\xfd\xfc"
	longestRecord = 32

	// doubtPatience is how long output is held back for ending like the start
	// of recordLead. A peer may be waiting for it.
	doubtPatience = 200 * time.Millisecond
)

// watcher parts one of a command's streams into output and records.
type watcher struct {
	marker []byte
	record func(text string) error // may change to

	mu     sync.Mutex
	to     io.Writer
	held   []byte // what may be the start of a record
	passed int    // how much of held has been written all the same
	doubt  *time.Timer
}

func (w *watcher) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopDoubting()
	rest := p
	if len(w.held) > 0 {
		rest = append(w.held, p...) //nolint:gocritic // held is replaced below
	}
	w.held = nil
	for len(rest) > 0 {
		at := w.find(rest)
		if err := w.pass(rest[:at]); err != nil {
			return 0, err
		}
		rest = rest[at:]
		body := rest[min(len(rest), len(w.marker)):]
		text, _, whole := bytes.Cut(body[:min(len(body), longestRecord)], []byte(";"))
		switch {
		case whole:
			rest, w.passed = body[len(text)+1:], 0
			if err := w.record(string(text)); err != nil {
				return 0, err
			}
		case len(body) >= longestRecord: // no record after all
			if err := w.pass(rest[:1]); err != nil {
				return 0, err
			}
			rest = rest[1:]
		default:
			w.hold(rest)
			rest = nil
		}
	}
	return len(p), nil
}

// find returns where the marker starts, or as much of it as text has room for.
func (w *watcher) find(text []byte) int {
	if at := bytes.Index(text, w.marker); at >= 0 {
		return at
	}
	at := max(len(text)-len(w.marker), 0)
	for !bytes.HasPrefix(w.marker, text[at:]) {
		at++
	}
	return at
}

func (w *watcher) pass(output []byte) error {
	repeated := min(w.passed, len(output))
	if w.passed -= repeated; repeated == len(output) {
		return nil
	}
	_, err := w.to.Write(output[repeated:])
	return err
}

func (w *watcher) hold(text []byte) {
	if w.held = bytes.Clone(text); len(text) == 0 || len(text) > len(recordLead) {
		return
	}
	var doubt *time.Timer
	doubt = time.AfterFunc(doubtPatience, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.doubt == doubt {
			_ = w.pass(w.held) // the next write fails too
			w.passed = len(w.held)
		}
	})
	w.doubt = doubt
}

func (w *watcher) stopDoubting() {
	if w.doubt != nil {
		w.doubt.Stop()
		w.doubt = nil
	}
}

// close makes sure that nothing more is written.
func (w *watcher) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopDoubting()
}
