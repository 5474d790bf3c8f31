package sdk

import (
	"context"
	"sync"
	"time"
)

// LeaseRequest ties a sandbox that has a short keep_alive to this process.
type LeaseRequest struct {
	Ref Ref

	// Pending says that the sandbox is yet to be created, so that there is no
	// moment between the two calls at which it could idle to its end.
	Pending bool

	// Grace is how long a sandbox on a [Host.Remote] backend outlasts a machine
	// that has gone silent, as one does that sleeps.
	Grace time.Duration
}

// LeaseExtender is a remote backend with [CapKeepAlive] whose Runtime is no [Guest].
// Without it, a run's private sandbox ends soon after sbx's machine falls asleep.
type LeaseExtender interface {
	// ExtendLease makes a running sandbox that has a keep_alive last at least that
	// long from now, within its ttl. Zero undoes that: its keep_alive counts from now.
	ExtendLease(ctx context.Context, ref Ref, by time.Duration) error
}

const (
	tetherInterval = 2 * time.Second

	// HeartbeatTimeout is how long a hold must have gone unrenewed for a guest to
	// take its holder for asleep, and not for dead, when the connection closes.
	HeartbeatTimeout = 3 * tetherInterval
)

// tether keeps one sandbox in use from the plugin's process, which is in a
// session of its own and so runs on while sbx is suspended.
type tether struct {
	backend *servedBackend
	grace   time.Duration // zero on this machine, where only death closes a connection
	moved   chan struct{} // ref has changed
	gone    context.CancelFunc

	mu  sync.Mutex
	ref Ref
}

func tetherKey(ref Ref) Ref { return Ref{ID: ref.ID, Owner: ref.Owner} }

// follow tells a sandbox's tether, if it has one, that it has a new guest or new notes.
func (b *servedBackend) follow(ref Ref, sandbox Sandbox) {
	found, tethered := b.tethers.Load(tetherKey(ref))
	if !tethered {
		return
	}
	t := found.(*tether)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ref.BackendID, t.ref.Notes = sandbox.BackendID, sandbox.Notes
	select {
	case t.moved <- struct{}{}:
	default:
	}
}

func (b *servedBackend) dropTether(ref Ref) {
	if found, tethered := b.tethers.Load(tetherKey(ref)); tethered {
		found.(*tether).gone()
	}
}

// tether lasts until ctx ends or the sandbox is destroyed. It calls begun once
// a Create would be followed.
func (b *servedBackend) tether(ctx context.Context, req LeaseRequest, begun func() error) error {
	if err := b.require(ctx, CapKeepAlive); err != nil {
		return err
	}
	lasting, gone := context.WithCancel(ctx)
	defer gone()
	t := &tether{backend: b, ref: req.Ref, moved: make(chan struct{}, 1), gone: gone}
	b.mu.Lock()
	if b.host.Remote {
		t.grace = req.Grace
	}
	b.mu.Unlock()
	b.tethers.Store(tetherKey(req.Ref), t)
	defer b.tethers.CompareAndDelete(tetherKey(req.Ref), t)
	if err := begun(); err != nil {
		return err
	}
	if req.Pending {
		select {
		case <-t.moved:
		case <-lasting.Done():
			return nil
		}
	}
	t.keep(lasting)
	if ctx.Err() != nil && t.grace > 0 {
		t.withdrawGrace(context.WithoutCancel(ctx))
	}
	return nil
}

func (t *tether) keep(ctx context.Context) {
	release := func() {}
	defer func() { release() }()
	for {
		// It fails while the sandbox is paused or restarts. The earlier hold stays,
		// and whoever uses the sandbox finds out if it is gone.
		if next, err := t.renew(ctx); err == nil {
			release()
			release = next
		}
		select {
		case <-ctx.Done():
			return
		case <-t.moved:
		case <-time.After(tetherInterval):
		}
	}
}

// withdrawGrace is for an sbx that is known to have ended. A guest would take a
// hold that is overdue, as after a slow spell, for a sleeper's.
func (t *tether) withdrawGrace(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, exitGrace-time.Second/2)
	defer cancel()
	if extender, ok := t.backend.Backend.(LeaseExtender); ok {
		_ = extender.ExtendLease(ctx, t.current(), 0) // or else the grace bounds it
	} else if release, err := t.renew(ctx); err == nil {
		release()
	}
}

func (t *tether) current() Ref {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ref
}

// renew takes a hold that outlasts this process being frozen too, where the
// backend has such a thing, and otherwise only resets keep_alive.
func (t *tether) renew(ctx context.Context) (release func(), err error) {
	held, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(HeartbeatTimeout-time.Second, cancel).Stop()
	if extender, ok := t.backend.Backend.(LeaseExtender); ok && t.grace > 0 {
		defer cancel()
		return func() {}, extender.ExtendLease(held, t.current(), t.grace)
	}
	runtime, err := t.backend.Connect(held, t.current())
	if err != nil {
		cancel()
		return nil, err
	}
	release = func() {
		cancel()
		_ = runtime.Close() // nobody is left to tell
	}
	if guest, ok := runtime.(Guest); ok {
		err = guest.Hold(context.WithValue(held, graceKey{}, t.grace))
	} else {
		_, err = runtime.Stat(held, StatRequest{Path: "."})
	}
	if err != nil {
		release()
	}
	return release, err
}

// graceKey carries a hold's grace through whatever wraps a [Guest].
type graceKey struct{}

// LeaseGrace returns the [LeaseRequest.Grace] of a call of [Guest.Hold], or zero.
func LeaseGrace(ctx context.Context) time.Duration {
	grace, _ := ctx.Value(graceKey{}).(time.Duration)
	return grace
}
