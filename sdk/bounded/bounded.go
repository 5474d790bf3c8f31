// Package bounded has buffers and streams for output whose size the writer controls,
// such as a sandbox's. To keep only the start of such output, use sdk.Excerpt.
//
// It is unstable: it serves sbx and its built-in plugins, and may change in any release.
package bounded

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Buffer keeps everything, and fails a write that would exceed its limit.
type Buffer struct {
	Limit int

	kept       []byte
	overflowed bool
}

func (b *Buffer) Write(p []byte) (int, error) {
	if b.overflowed = b.overflowed || len(b.kept)+len(p) > b.Limit; b.overflowed {
		return 0, fmt.Errorf("it is larger than the limit of %d bytes", b.Limit)
	}
	b.kept = append(b.kept, p...)
	return len(p), nil
}

// Bytes returns what was written before any overflow.
func (b *Buffer) Bytes() []byte { return b.kept }

// Overflowed reports whether a write has failed.
func (b *Buffer) Overflowed() bool { return b.overflowed }

// Tail keeps the last bytes written to it. It is safe for concurrent use.
type Tail struct {
	// Limit is how many bytes it keeps. Zero means 8 KiB.
	Limit int

	mu   sync.Mutex
	kept []byte
}

// Write never fails.
func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	limit := cmp.Or(t.Limit, 8<<10)
	fresh := p[max(0, len(p)-limit):]
	t.kept = append(slices.Delete(t.kept, 0, max(0, len(t.kept)+len(fresh)-limit)), fresh...)
	return len(p), nil
}

// String is valid UTF-8, as the protocol requires: "?" replaces invalid bytes.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.ToValidUTF8(string(t.kept), "?")
}
