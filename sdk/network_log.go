package sdk

import (
	"net"
	"slices"
	"time"
)

// NetworkLog is what a sandbox has asked to reach under an allowlist. It lasts as long as
// the sandbox, through stops and changes of policy.
type NetworkLog struct {
	Entries []NetworkEntry // newest last

	// Dropped counts the entries that were removed to keep the log within its bound.
	Dropped int
}

// NetworkEntryKind is what a sandbox asked for.
type NetworkEntryKind string

// The kinds of [NetworkEntry].
const (
	NetworkConnection NetworkEntryKind = "connection"
	NetworkLookup     NetworkEntryKind = "lookup"
)

// NetworkEntry is the requests for one target that had the same outcome.
type NetworkEntry struct {
	Kind   NetworkEntryKind
	Target string    // host:port, or for a lookup a name; safe to print
	Time   time.Time // of the last request
	Count  int

	// Refused is the outcome at the time. Outdated says that the policy has changed, and
	// would not decide it that way now.
	Refused, Outdated bool

	// Reason and Add are as in [Refusal]. An outdated entry has nothing to add.
	Reason string
	Add    []string

	// Cover is the narrowest entries for [Network.Allow] that let it through. It is empty
	// if none can, as when a deny rule matches.
	Cover []string
}

// Covered returns the entries whose Cover, taken together, lets the whole log through.
// A lookup has no port, so it is left out if a connection to its name shows one.
func (l NetworkLog) Covered() []NetworkEntry {
	connected := map[string]bool{}
	for _, e := range l.Entries {
		if name, _, err := net.SplitHostPort(e.Target); err == nil && e.Kind == NetworkConnection {
			connected[name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(l.Entries), func(e NetworkEntry) bool {
		return len(e.Cover) == 0 || e.Kind == NetworkLookup && connected[e.Target]
	})
}
