package e2b

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

// lease keeps a sandbox with a keep_alive from expiring while it is in use. E2B does not count
// commands as activity.
type lease struct {
	api     *control.Client
	machine machine

	mu    sync.Mutex
	until time.Time // what this process has asked for, by its own clock
}

// heartbeat renews the lease until release is called, and then once more.
func (l *lease) heartbeat(ctx context.Context) (release func()) {
	keep := l.machine.notes.Lifetime.KeepAlive
	if keep == 0 {
		return func() {}
	}
	holding, stop := context.WithCancel(ctx)
	go func() {
		interval := min(max(keep, control.ShortestExtension)/4, time.Minute)
		for {
			l.renew(ctx, max(keep, 2*interval))
			if sdk.Sleep(holding, interval) != nil {
				return
			}
		}
	}()
	return func() {
		stop()
		l.renew(ctx, keep)
	}
}

// renew makes the sandbox last at least that long, but not beyond its ttl.
func (l *lease) renew(ctx context.Context, least time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), control.ShortestExtension/3)
	defer cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	remaining := l.machine.remaining()
	until := time.Now().Add(remaining)
	if remaining <= 0 || time.Until(l.until) >= min(least, remaining-time.Second) {
		return
	}
	if err := l.extend(ctx, remaining); err != nil {
		// The next renewal tries again, and a call notices if the sandbox has ended.
		hclog.Default().Warn("cannot renew keep_alive", "sandbox", l.machine.ID, "error", err)
		return
	}
	l.until = until
}

func (l *lease) extend(ctx context.Context, remaining time.Duration) error {
	if control.ShortestExtension <= remaining && remaining <= control.LongestExtension {
		return l.api.Extend(ctx, l.machine.ID, remaining)
	}
	// The only call for other durations can also shorten the timeout, so read it first.
	sandbox, err := l.api.Get(ctx, l.machine.ID)
	if err != nil || time.Until(sandbox.EndAt) >= remaining {
		return err
	}
	return l.api.SetLifetime(ctx, l.machine.ID, remaining)
}

var _ sdk.LeaseExtender = (*backend)(nil)

func (b *backend) ExtendLease(ctx context.Context, ref sdk.Ref, by time.Duration) error {
	connected, err := b.connect(ctx, ref)
	if err != nil {
		return err
	}
	l := &connected.lease
	keep := l.machine.notes.Lifetime.KeepAlive
	length := max(by, keep)
	if deadline := l.machine.deadline(); !deadline.IsZero() {
		length = min(length, time.Until(deadline))
	}
	switch {
	case keep == 0 || length <= 0:
		return nil
	case by == 0:
		return l.api.SetLifetime(ctx, l.machine.ID, length)
	default:
		return l.extend(ctx, length)
	}
}
