package sdk

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"
	"unicode"
)

// Sleep waits for length, or returns ctx's error as soon as ctx ends.
func Sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Excerpt is a writer that keeps the start of a program's output, for an error
// to quote. The zero value is ready, and it is safe for concurrent use.
type Excerpt struct {
	// Limit is how many bytes it keeps. Zero means 2 KiB.
	Limit int

	mu   sync.Mutex
	kept []byte
}

// Write drops what is beyond the limit, and never fails.
func (e *Excerpt) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	room := max(0, cmp.Or(e.Limit, 2<<10)-len(e.kept))
	e.kept = append(e.kept, p[:min(len(p), room)]...)
	return len(p), nil
}

// String is safe to show, though a sandbox may have written it: trimmed UTF-8,
// with no control character but newline and tab.
func (e *Excerpt) String() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, string(e.kept)))
}
