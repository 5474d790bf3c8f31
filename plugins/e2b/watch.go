package e2b

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"sync"
	"time"
)

const (
	// Each record from the scripts begins with recordLead and the command's nonce. The nonce alone is
	// not enough, since it appears in process listings.
	recordLead    = "\xff\xfe\xfd\xfc"
	longestRecord = 32

	// flushDelay is how long output that ends like the start of recordLead is held back. A peer may be waiting for it.
	flushDelay = 200 * time.Millisecond
)

// watcher splits one of a command's streams into output and records.
type watcher struct {
	marker []byte
	record func(text string) error // may change to, and set ended

	mu         sync.Mutex
	to         io.Writer
	ended      bool   // the last record has come, so the rest is all output
	held       []byte // what may be the start of a record
	passed     int    // how much of held has already been flushed
	flushTimer *time.Timer
}

func (w *watcher) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopFlushTimer()
	rest := p
	if len(w.held) > 0 {
		rest = append(w.held, p...) //nolint:gocritic // held is replaced below
	}
	w.held = nil
	for len(rest) > 0 {
		if w.ended {
			return len(p), w.pass(rest)
		}
		at := w.find(rest)
		if err := w.pass(rest[:at]); err != nil {
			return 0, err
		}
		rest = rest[at:]
		body := rest[min(len(rest), len(w.marker)):]
		text, _, complete := bytes.Cut(body[:min(len(body), longestRecord)], []byte(";"))
		switch {
		case complete:
			rest, w.passed = body[len(text)+1:], 0
			if err := w.record(string(text)); errors.Is(err, errFinished) {
				return 0, cmp.Or(w.pass(rest), err)
			} else if err != nil {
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
	var flushTimer *time.Timer
	flushTimer = time.AfterFunc(flushDelay, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.flushTimer == flushTimer {
			_ = w.pass(w.held) // the next write fails too
			w.passed = len(w.held)
		}
	})
	w.flushTimer = flushTimer
}

func (w *watcher) stopFlushTimer() {
	if w.flushTimer != nil {
		w.flushTimer.Stop()
		w.flushTimer = nil
	}
}

// close makes sure that nothing more is written.
func (w *watcher) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopFlushTimer()
}
