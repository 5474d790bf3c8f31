// Package awake measures only the time for which this process runs. A plain
// timer fires the moment that a suspended process resumes, before it has read
// the answer that is waiting.
package awake

import (
	"context"
	"errors"
	"time"
)

// step is the most that one suspension counts for.
const step = time.Second

// WithTimeout is like [context.WithTimeout], but the context has no deadline
// for a peer to enforce by its own clock.
func WithTimeout(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		timer := time.NewTimer(min(timeout, step))
		defer timer.Stop()
		for left := timeout; ; timer.Reset(min(left, step)) {
			select {
			case <-ctx.Done():
				return
			case <-timer.C:
			}
			if left -= step; left <= 0 {
				cancel(context.DeadlineExceeded)
				return
			}
		}
	}()
	return timed{ctx}, func() { cancel(nil) }
}

type timed struct{ context.Context }

func (t timed) Err() error {
	if errors.Is(context.Cause(t.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return t.Context.Err()
}
