package sdk

import (
	"context"
	"sync/atomic"
	"time"
)

// HealthCheck tells a peer that is frozen from one that is slow, which still answers a
// trivial request. Only time for which this process runs counts as silence, so a
// suspension cuts nothing off.
type HealthCheck struct {
	// Ping makes that request. Any outcome before ctx ends is a sign of life.
	// Without it, only [HealthCheck.MarkAlive] is.
	Ping func(ctx context.Context)

	beats  atomic.Int64
	gaveUp atomic.Int64 // one more than the beats at that time
}

// MarkAlive notes a sign of life.
func (p *HealthCheck) MarkAlive() { p.beats.Add(1) }

// Watch ends a call, by giving cancel the error frozen, once the peer has shown no
// sign of life for as long as patience. That is shorter for a peer that has shown none
// since it was last given up on. Watching lasts until ctx ends or stop is called.
func (p *HealthCheck) Watch(ctx context.Context, patience time.Duration, cancel func(frozen error), frozen error) (stop func()) {
	const steps, stepsAgain, stepsPerPing = 10, 2, 3
	ctx, end := context.WithCancel(ctx)
	step, seen := patience/steps, p.beats.Load()
	timer := time.AfterFunc(step, func() { // most calls are over by then
		for silent := 1; ctx.Err() == nil; silent++ {
			if now := p.beats.Load(); now != seen {
				seen, silent = now, 0
			}
			if silent >= steps || silent >= stepsAgain && p.gaveUp.Load() == seen+1 {
				p.gaveUp.Store(seen + 1)
				cancel(frozen)
				return
			}
			// More than once, since one ping may be on a connection that is lost.
			if silent%stepsPerPing == 1 && p.Ping != nil {
				go func() {
					if p.Ping(ctx); ctx.Err() == nil {
						p.MarkAlive()
					}
				}()
			}
			_ = Sleep(ctx, step) // the loop looks at ctx
		}
	})
	return func() {
		timer.Stop()
		end()
	}
}
