// Package bounded has buffers and streams for output whose size the writer controls,
// such as a sandbox's. To keep only the start of such output, use sdk.Excerpt.
//
// It is unstable: it serves sbx and its built-in plugins, and may change in any release.
package bounded

import (
	"cmp"
	"slices"
	"strings"
	"sync"
)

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
