package proxy

import (
	"context"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const maxConnections = 512 // further ones wait

// How many sweeps a connection may stay idle. A client that has closed looks the same as
// one that has only finished sending and is waiting for its answer.
const (
	sweepInterval = time.Second

	halfClosedSweeps     = 60
	fullIdleSweeps       = 10
	fullHalfClosedSweeps = 1
)

// limiter bounds the number of connections, and keeps a server that never answers from
// using every slot.
type limiter struct {
	interval time.Duration
	places   chan struct{}

	mu    sync.Mutex
	quiet map[*client]int // for how many sweeps
	timer *time.Timer     // nil while there is nobody
}

func newLimiter(size int, interval time.Duration) *limiter {
	return &limiter{interval: interval, places: make(chan struct{}, size), quiet: map[*client]int{}}
}

// admit waits for a slot, which leave releases.
func (w *limiter) admit(ctx context.Context, c *client) error {
	for admitted := false; !admitted; {
		var retry <-chan time.Time
		if len(w.places) == cap(w.places) {
			w.makeRoom()
			retry = time.After(w.interval)
		}
		select {
		case w.places <- struct{}{}:
			admitted = true
		case <-retry:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.quiet[c] = 0; w.timer == nil {
		w.timer = time.AfterFunc(w.interval, w.sweep)
	}
	return nil
}

func (w *limiter) leave(c *client) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.quiet, c)
	<-w.places
}

// sweep counts ticks rather than time, so that a machine's sleep is not idle time.
func (w *limiter) sweep() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.quiet {
		if w.quiet[c]++; c.active.Swap(false) {
			w.quiet[c] = 0
		} else if w.quiet[c] >= halfClosedSweeps && c.ended.Load() && !c.writing.Load() {
			w.drop(c)
		}
	}
	if len(w.quiet) == 0 {
		w.timer = nil
	} else {
		w.timer.Reset(w.interval)
	}
}

// makeRoom drops the longest-idle connection of the server that has the most
// connections, if one has been idle for long enough. Other servers are not affected.
func (w *limiter) makeRoom() {
	w.mu.Lock()
	defer w.mu.Unlock()
	byTarget, most := map[hostrule.Target][]*client{}, 0
	for c := range w.quiet {
		var target hostrule.Target
		if known := c.target.Load(); known != nil {
			target = *known
		}
		byTarget[target] = append(byTarget[target], c)
		most = max(most, len(byTarget[target]))
	}
	var chosen *client
	longest := -1
	for _, clients := range byTarget {
		for _, c := range clients {
			limit := fullIdleSweeps
			if c.ended.Load() {
				limit = fullHalfClosedSweeps
			}
			if overdue := w.quiet[c] - limit; len(clients) == most && overdue > longest && !c.active.Load() {
				chosen, longest = c, overdue
			}
		}
	}
	if chosen != nil {
		w.drop(chosen)
	}
}

func (w *limiter) drop(c *client) {
	delete(w.quiet, c)
	go func() {
		c.cancel()
		_ = c.Close() // it may wait for its peer
	}()
}
