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

// Collector is a backend that can find what nobody needs any more, beyond the
// sandboxes that List shows.
type Collector interface {
	// Collect removes, and describes in a few words each:
	//   - sandboxes of other owners that have stopped and report [CauseExpired];
	//   - parts of this owner's sandboxes that List no longer shows;
	//   - shared things that no sandbox uses, such as an old guest's volume.
	// It never removes anything of a sandbox that could run again.
	Collect(ctx context.Context, req CollectRequest) ([]string, error)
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
