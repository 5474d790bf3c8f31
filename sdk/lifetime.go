package sdk

import (
	"context"
	"time"
)

// Lifetime says when a sandbox ends by itself, even with no sbx running. Its processes
// then end, it is either gone or [StatusStopped] with [CauseExpired], and Start returns
// [CodeExpired]. Zero means no limit.
type Lifetime struct {
	// TTL counts from the sandbox's creation, through stops and updates.
	TTL time.Duration `json:"ttl,omitempty"`

	// KeepAlive counts from the end of the last command or file call, or else from the
	// last start. Inspect, List and Wait do not reset it.
	KeepAlive time.Duration `json:"keep_alive,omitempty"`
}

// Requires lists the capabilities needed to enforce l.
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

// From returns the expiry of a sandbox that was created at the given time.
func (l Lifetime) From(created time.Time) Expiry {
	expiry := Expiry{KeepAlive: l.KeepAlive}
	if l.TTL > 0 {
		expiry.At = created.Add(l.TTL)
	}
	return expiry
}

// Expiry is a [Lifetime] as the guest enforces it. Zero means no limit.
type Expiry struct {
	At        time.Time     `json:"at,omitzero"`
	KeepAlive time.Duration `json:"keep_alive,omitempty"`
}

// Deadline is when a running sandbox with this expiry will end if it stays idle. Only
// the guest knows the idle time, so dial is called if there is a KeepAlive. If the guest
// does not answer within 2 s, the result is At.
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

// Collector is a backend that can find unused resources that List does not show.
type Collector interface {
	Collect(ctx context.Context, req CollectRequest) (Garbage, error)
}

// Garbage is what a collection found.
type Garbage struct {
	// Sandboxes can never run again, and sbx destroys those that it has no record of.
	// They are other owners' sandboxes that stopped with [CauseExpired], and this owner's
	// half-created or half-destroyed ones.
	Sandboxes []Ref

	// Removed briefly describes each shared resource that Collect removed because no
	// sandbox uses it, such as an old guest's volume.
	Removed []string
}

// CollectRequest configures a collection.
type CollectRequest struct {
	Owner string

	// Grace protects resources younger than this, which may be about to be used.
	Grace time.Duration

	// DryRun describes without removing.
	DryRun bool
}
