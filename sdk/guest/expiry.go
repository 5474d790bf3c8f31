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
	// ExitExpired is the status of a guest whose sandbox has expired.
	ExitExpired = 75

	// ExpiredNote is what it first writes to [Config.LockFD], for a backend
	// that is not there to see the status.
	ExpiredNote = "expired"

	// longestNap bounds how late a deadline is met after the machine has slept,
	// since timers do not count that time.
	longestNap = time.Minute
)

// lease ends a sandbox at its deadline, or once it has been idle for too long.
type lease struct {
	expire func()

	mu      sync.Mutex
	expiry  sdk.Expiry
	users   int
	lastUse time.Time
	timer   *time.Timer

	// A holder on another machine renews its hold. Without word from it, calls
	// that are still open prove nothing, and nor does their end.
	renewals int
	graceEnd time.Time // for the next renewal; zero with no such holder
}

func newLease(config Config, children *supervisor) *lease {
	l := &lease{expire: func() {
		if config.LockFD != 0 {
			_, _ = unix.Pwrite(config.LockFD, []byte(ExpiredNote), 0) // on a full disk only the cause is lost
		}
		children.endAll()
		os.Exit(ExitExpired)
	}}
	l.change(func() { l.expiry, l.lastUse = config.Expiry, time.Now() })
	return l
}

// change makes one, and sets the timer by the result. A sandbox with no expiry
// has no timer, and so never wakes.
func (l *lease) change(apply func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	apply()
	if l.timer != nil {
		l.timer.Stop()
	}
	deadline := l.expiry.At
	if l.users == 0 || !l.graceEnd.IsZero() {
		deadline = l.deadline()
	}
	if deadline.IsZero() {
		return
	}
	if time.Until(deadline) <= 0 {
		l.expire()
	}
	l.timer = time.AfterFunc(min(time.Until(deadline), longestNap), func() { l.change(func() {}) })
}

// deadline is when the sandbox ends if nobody uses it from now on.
func (l *lease) deadline() time.Time {
	idleSince := l.lastUse
	if l.users > 0 {
		idleSince = time.Now()
	}
	idleUntil := idleSince.Add(l.expiry.KeepAlive)
	if !l.graceEnd.IsZero() {
		idleUntil = l.graceEnd
	}
	if l.expiry.KeepAlive == 0 || !l.expiry.At.IsZero() && l.expiry.At.Before(idleUntil) {
		return l.expiry.At
	}
	return idleUntil
}

// use marks a command or a file call, until it is done.
func (l *lease) use() (done func()) {
	l.change(func() { l.users++ })
	return func() { l.change(func() { l.users, l.lastUse = l.users-1, time.Now() }) }
}

func (l *lease) Hold(ctx context.Context) error {
	l.hold(ctx, sdk.LeaseGrace(ctx))
	return nil
}

func (l *lease) hold(ctx context.Context, grace time.Duration) {
	done := l.use()
	if grace == 0 {
		context.AfterFunc(ctx, done)
		return
	}
	var renewal int
	began := time.Now()
	l.change(func() {
		l.renewals++
		renewal, l.graceEnd = l.renewals, began.Add(grace)
	})
	context.AfterFunc(ctx, func() {
		defer done()
		l.change(func() {
			// One that dies closes its connection while it is still being heard from.
			if renewal == l.renewals && time.Since(began) < sdk.HeartbeatTimeout {
				l.graceEnd = time.Time{}
			}
		})
	})
}

func (l *lease) SetExpiry(_ context.Context, expiry sdk.Expiry) error {
	l.change(func() { l.expiry, l.lastUse, l.graceEnd = expiry, time.Now(), time.Time{} })
	return nil
}

func (l *lease) Deadline(context.Context) (time.Time, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.deadline(), nil
}
