package sdk

import (
	"context"
	"sync/atomic"
	"time"
)

// HealthCheck distinguishes a frozen peer from a slow one, which still answers a ping.
// Time during which this process is suspended does not count as silence. The zero value
// is ready.
type HealthCheck struct {
	// Ping sends a trivial request. If it returns before ctx ends, the peer is alive.
	// Without Ping, only [HealthCheck.MarkAlive] shows that.
	Ping func(ctx context.Context)

	beats  atomic.Int64
	gaveUp atomic.Int64 // the value of beats at the last timeout, plus one
}

// MarkAlive records that the peer has responded.
func (h *HealthCheck) MarkAlive() { h.beats.Add(1) }

// Watch calls cancel(frozen) once the peer has been silent for timeout. If the peer has
// been silent ever since an earlier timeout, a fifth of that is enough. Watching lasts
// until ctx ends or stop is called.
func (h *HealthCheck) Watch(ctx context.Context, timeout time.Duration, cancel func(frozen error), frozen error) (stop func()) {
	const steps, stepsAgain, stepsPerPing = 10, 2, 3
	ctx, end := context.WithCancel(ctx)
	step, seen := timeout/steps, h.beats.Load()
	timer := time.AfterFunc(step, func() { // most calls are over by then
		for silent := 1; ctx.Err() == nil; silent++ {
			if now := h.beats.Load(); now != seen {
				seen, silent = now, 0
			}
			if silent >= steps || silent >= stepsAgain && h.gaveUp.Load() == seen+1 {
				h.gaveUp.Store(seen + 1)
				cancel(frozen)
				return
			}
			// Ping repeatedly, since one ping may be stuck on a dead connection.
			if silent%stepsPerPing == 1 && h.Ping != nil {
				go func() {
					if h.Ping(ctx); ctx.Err() == nil {
						h.MarkAlive()
					}
				}()
			}
			_ = Sleep(ctx, step) // the loop checks ctx
		}
	})
	return func() {
		timer.Stop()
		end()
	}
}
