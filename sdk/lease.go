package sdk

import (
	"context"
	"sync"
	"time"
)

// LeaseRequest asks a plugin to keep a sandbox alive for as long as this process lives.
// The sandbox has a short keep_alive, which the plugin resets with a heartbeat.
type LeaseRequest struct {
	Ref Ref

	// Pending means that the sandbox is about to be created. Leasing it first leaves no
	// gap in which it could expire.
	Pending bool

	// Grace is how long a sandbox on a [Host.Remote] backend survives without a
	// heartbeat, as when sbx's machine sleeps.
	Grace time.Duration
}

// LeaseExtender is a remote backend with [CapKeepAlive] whose Runtime is not a [Guest].
// Without it, a leased sandbox expires soon after sbx's machine goes to sleep.
type LeaseExtender interface {
	// ExtendLease keeps a running sandbox that has a keep_alive alive for at least that
	// long from now, within its ttl. Zero cancels the extension and resets keep_alive.
	ExtendLease(ctx context.Context, ref Ref, by time.Duration) error
}

const (
	heartbeatInterval = 2 * time.Second

	// HeartbeatTimeout tells a guest why a lease's connection closed. If the last
	// heartbeat is more recent than this, the holder died; otherwise it is asleep.
	HeartbeatTimeout = 3 * heartbeatInterval
)

// lease sends one sandbox's heartbeats from the plugin's process, which has its own
// session and so keeps running while sbx is suspended.
type lease struct {
	backend *servedBackend
	grace   time.Duration // zero for a local backend, where a closed connection always means an exit
	moved   chan struct{} // ref has changed
	gone    context.CancelFunc

	mu  sync.Mutex
	ref Ref
}

func leaseKey(ref Ref) Ref { return Ref{ID: ref.ID, Owner: ref.Owner} }

// updateLease tells a sandbox's lease, if it has one, about a new guest or new notes.
func (b *servedBackend) updateLease(ref Ref, sandbox Sandbox) {
	l, leased := b.leases.Load(leaseKey(ref))
	if !leased {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ref.BackendID, l.ref.Notes = sandbox.BackendID, sandbox.Notes
	select {
	case l.moved <- struct{}{}:
	default:
	}
}

func (b *servedBackend) dropLease(ref Ref) {
	if l, leased := b.leases.Load(leaseKey(ref)); leased {
		l.gone()
	}
}

// serveLease runs until ctx ends or the sandbox is destroyed. It calls begun once the
// lease is registered, so that a later Create is noticed.
func (b *servedBackend) serveLease(ctx context.Context, req LeaseRequest, begun func() error) error {
	if err := b.require(ctx, CapKeepAlive); err != nil {
		return err
	}
	lasting, gone := context.WithCancel(ctx)
	defer gone()
	l := &lease{backend: b, ref: req.Ref, moved: make(chan struct{}, 1), gone: gone}
	b.mu.Lock()
	if b.host.Remote {
		l.grace = req.Grace
	}
	b.mu.Unlock()
	b.leases.Store(leaseKey(req.Ref), l)
	defer b.leases.CompareAndDelete(leaseKey(req.Ref), l)
	if err := begun(); err != nil {
		return err
	}
	if req.Pending {
		select {
		case <-l.moved:
		case <-lasting.Done():
			return nil
		}
	}
	l.keep(lasting)
	if ctx.Err() != nil && l.grace > 0 {
		l.withdrawGrace(context.WithoutCancel(ctx))
	}
	return nil
}

func (l *lease) keep(ctx context.Context) {
	release := func() {}
	defer func() { release() }()
	for {
		// A heartbeat fails while the sandbox is paused or restarting. The previous hold
		// then stays. If the sandbox is gone, its user's next call reports that.
		if next, err := l.renew(ctx); err == nil {
			release()
			release = next
		}
		select {
		case <-ctx.Done():
			return
		case <-l.moved:
		case <-time.After(heartbeatInterval):
		}
	}
}

// withdrawGrace runs when sbx is known to have exited. Without it, a guest whose last
// heartbeat was late would assume that sbx is asleep, and wait out the grace.
func (l *lease) withdrawGrace(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, exitGrace-time.Second/2)
	defer cancel()
	if extender, ok := l.backend.Backend.(LeaseExtender); ok {
		_ = extender.ExtendLease(ctx, l.current(), 0) // on failure the sandbox expires after the grace
	} else if release, err := l.renew(ctx); err == nil {
		release()
	}
}

func (l *lease) current() Ref {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ref
}

// renew sends one heartbeat. Where the backend allows, it takes a hold that lasts even
// if this process is frozen. Otherwise it only resets keep_alive.
func (l *lease) renew(ctx context.Context) (release func(), err error) {
	held, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(HeartbeatTimeout-time.Second, cancel).Stop()
	if extender, ok := l.backend.Backend.(LeaseExtender); ok && l.grace > 0 {
		defer cancel()
		return func() {}, extender.ExtendLease(held, l.current(), l.grace)
	}
	runtime, err := l.backend.Connect(held, l.current())
	if err != nil {
		cancel()
		return nil, err
	}
	release = func() {
		cancel()
		_ = runtime.Close() // no caller is left to report to
	}
	if guest, ok := runtime.(Guest); ok {
		err = guest.Hold(context.WithValue(held, graceKey{}, l.grace))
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
