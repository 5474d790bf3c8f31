package proxy

import (
	"context"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const maxConnections = 512 // further ones wait

// How many sweeps a connection may carry nothing for. A client that has closed
// looks just like one that has only finished sending, and waits for its answer.
const (
	sweepInterval = time.Second

	endedPatience        = 60
	crowdedPatience      = 10
	crowdedEndedPatience = 1
)

// crowd bounds the connections, and keeps those of a server that never answers
// from holding every place.
type crowd struct {
	interval time.Duration
	places   chan struct{}

	mu    sync.Mutex
	quiet map[*client]int // for how many sweeps
	timer *time.Timer     // nil while there is nobody
}

func newCrowd(size int, interval time.Duration) *crowd {
	return &crowd{interval: interval, places: make(chan struct{}, size), quiet: map[*client]int{}}
}

// admit waits for a place, which leave gives back.
func (w *crowd) admit(ctx context.Context, c *client) error {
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

func (w *crowd) leave(c *client) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.quiet, c)
	<-w.places
}

// sweep counts in steps, so that time for which the machine slept is no silence.
func (w *crowd) sweep() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.quiet {
		if w.quiet[c]++; c.stirred.Swap(false) {
			w.quiet[c] = 0
		} else if w.quiet[c] >= endedPatience && c.ended.Load() && !c.writing.Load() {
			w.drop(c)
		}
	}
	if len(w.quiet) == 0 {
		w.timer = nil
	} else {
		w.timer.Reset(w.interval)
	}
}

// makeRoom drops the quietest connection of the server that has the most, if one
// has been quiet for long enough. Those of other servers are not to blame.
func (w *crowd) makeRoom() {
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
			patience := crowdedPatience
			if c.ended.Load() {
				patience = crowdedEndedPatience
			}
			if overdue := w.quiet[c] - patience; len(clients) == most && overdue > longest && !c.stirred.Load() {
				chosen, longest = c, overdue
			}
		}
	}
	if chosen != nil {
		w.drop(chosen)
	}
}

func (w *crowd) drop(c *client) {
	delete(w.quiet, c)
	go func() {
		c.cancel()
		_ = c.Close() // it may wait for its peer
	}()
}
