package guest

import (
	"context"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// ExitExpired is the exit status of a guest whose sandbox has expired.
	ExitExpired = 75

	// ExpiredNote is what the guest writes to [Config.LockFD] before it exits with
	// [ExitExpired], for a backend that is not running to see the status.
	ExpiredNote = "expired"

	// maxTimer bounds how late a deadline is noticed after the machine has slept, since
	// timers do not count that time.
	maxTimer = time.Minute
)

// expiryTimer ends a sandbox at its deadline, or once it has been idle for too long.
type expiryTimer struct {
	expire func()

	mu      sync.Mutex
	expiry  sdk.Expiry
	users   int
	lastUse time.Time
	timer   *time.Timer

	// A lease from another machine sends heartbeats. When they stop, the machine may be
	// asleep, so graceEnd decides, whether its calls are still open or not.
	renewals int
	graceEnd time.Time // the deadline for the next heartbeat; zero with no such lease
}

func newExpiryTimer(config Config, children *supervisor) *expiryTimer {
	e := &expiryTimer{expire: func() {
		if config.LockFD != 0 {
			_, _ = unix.Pwrite(config.LockFD, []byte(ExpiredNote), 0) // on a full disk only the cause is lost
		}
		children.endAll()
		os.Exit(ExitExpired)
	}}
	e.change(func() { e.expiry, e.lastUse = config.Expiry, time.Now() })
	return e
}

// change calls apply under the lock, and then resets the timer. A sandbox with no expiry
// has no timer, so an idle guest never wakes.
func (e *expiryTimer) change(apply func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	apply()
	if e.timer != nil {
		e.timer.Stop()
	}
	deadline := e.expiry.At
	if e.users == 0 || !e.graceEnd.IsZero() {
		deadline = e.deadline()
	}
	if deadline.IsZero() {
		return
	}
	if time.Until(deadline) <= 0 {
		e.expire()
	}
	e.timer = time.AfterFunc(min(time.Until(deadline), maxTimer), func() { e.change(func() {}) })
}

// deadline is when the sandbox ends if it is idle from now on.
func (e *expiryTimer) deadline() time.Time {
	idleSince := e.lastUse
	if e.users > 0 {
		idleSince = time.Now()
	}
	idleUntil := idleSince.Add(e.expiry.KeepAlive)
	if !e.graceEnd.IsZero() {
		idleUntil = e.graceEnd
	}
	if e.expiry.KeepAlive == 0 || !e.expiry.At.IsZero() && e.expiry.At.Before(idleUntil) {
		return e.expiry.At
	}
	return idleUntil
}

// use pauses keep_alive for a command or a file call, until done is called.
func (e *expiryTimer) use() (done func()) {
	e.change(func() { e.users++ })
	return func() { e.change(func() { e.users, e.lastUse = e.users-1, time.Now() }) }
}

func (e *expiryTimer) Hold(ctx context.Context) error {
	e.hold(ctx, sdk.LeaseGrace(ctx))
	return nil
}

func (e *expiryTimer) hold(ctx context.Context, grace time.Duration) {
	done := e.use()
	if grace == 0 {
		context.AfterFunc(ctx, done)
		return
	}
	var renewal int
	began := time.Now()
	e.change(func() {
		e.renewals++
		renewal, e.graceEnd = e.renewals, began.Add(grace)
	})
	context.AfterFunc(ctx, func() {
		defer done()
		e.change(func() {
			// The connection closed while heartbeats were on time, so the holder exited.
			if renewal == e.renewals && time.Since(began) < sdk.HeartbeatTimeout {
				e.graceEnd = time.Time{}
			}
		})
	})
}

func (e *expiryTimer) SetExpiry(_ context.Context, expiry sdk.Expiry) error {
	e.change(func() { e.expiry, e.lastUse, e.graceEnd = expiry, time.Now(), time.Time{} })
	return nil
}

func (e *expiryTimer) Deadline(context.Context) (time.Time, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.deadline(), nil
}
