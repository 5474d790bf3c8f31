package sdk

import (
	"context"
	"time"
)

// Lifetime says when a sandbox ends by itself, with no sbx running. Its
// processes then end, it is [StatusStopped] or gone with [CauseExpired], and
// Start answers [CodeExpired]. Zero is no bound.
type Lifetime struct {
	// TTL counts from the sandbox's creation, through stops and updates.
	TTL time.Duration `json:"ttl,omitempty"`

	// KeepAlive counts from the end of the last command or file call, or else
	// from the last start. Inspect, List and Wait are no use of a sandbox.
	KeepAlive time.Duration `json:"keep_alive,omitempty"`
}

// Requires lists the capabilities that enforcing l takes.
func (l Lifetime) Requires() []Capability {
	var needs []Capability
	if l.TTL > 0 {
		needs = append(needs, CapTTL)
	}
	if l.KeepAlive > 0 {
		needs = append(needs, CapKeepAlive)
	}
	return needs
}

// From is the lifetime of a sandbox that was created at a certain time.
func (l Lifetime) From(created time.Time) Expiry {
	expiry := Expiry{KeepAlive: l.KeepAlive}
	if l.TTL > 0 {
		expiry.At = created.Add(l.TTL)
	}
	return expiry
}

// Expiry is a [Lifetime] as the guest enforces it. Zero is no bound.
type Expiry struct {
	At        time.Time     `json:"at,omitzero"`
	KeepAlive time.Duration `json:"keep_alive,omitempty"`
}

// Deadline is when a running sandbox with this expiry ends if nobody uses it.
// Only its guest knows how long it has been idle, so dial is called if that
// matters. A guest that does not answer at once may be busy, and is left be.
func (e Expiry) Deadline(ctx context.Context, dial func() (Guest, error)) time.Time {
	if e.KeepAlive == 0 {
		return e.At
	}
	guest, err := dial()
	if err != nil {
		return e.At
	}
	defer guest.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if deadline, err := guest.Deadline(ctx); err == nil {
		return deadline
	}
	return e.At
}

// Collector is a backend that can find what nobody needs any more, beyond the
// sandboxes that List shows.
type Collector interface {
	Collect(ctx context.Context, req CollectRequest) (Garbage, error)
}

// Garbage is what a collection found.
type Garbage struct {
	// Sandboxes are for sbx to destroy, unless it has a record of them: those of
	// other owners that have stopped with [CauseExpired], and this owner's of
	// which only parts are left. None of them could run again.
	Sandboxes []Ref

	// Removed describes, in a few words each, the shared things that Collect
	// has removed because no sandbox uses them, such as an old guest's volume.
	Removed []string
}

// CollectRequest bounds a collection.
type CollectRequest struct {
	Owner string

	// Grace spares parts and shared things younger than this: somebody may be
	// about to use them.
	Grace time.Duration

	// DryRun describes without removing.
	DryRun bool
}
