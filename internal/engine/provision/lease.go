package provision

import (
	"cmp"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/sdk"
)

// leaseGrace is how long a remote sandbox that declares no keep_alive waits for a
// machine that has gone silent. E2B's smallest plan allows no more.
const leaseGrace = time.Hour

// leases reports whether this apply holds a lease on a sandbox.
func (a *applier) leases(want *desired) bool {
	lease := a.options.Lease
	return lease != nil && a.destroysAfterRun(want.Spec) && want.Host.Support(sdk.CapKeepAlive).Available &&
		(!lease.Revocable || want.Host.Support(sdk.CapUpdate).Available)
}

// withLease gives a sandbox that is to be leased its short keep_alive.
func (a *applier) withLease(want *desired) *desired {
	if !a.leases(want) {
		return want
	}
	leased := *want
	leased.Spec.Lifecycle.KeepAlive = engine.LeaseKeepAlive
	return &leased
}

// holdLease is [engine.Backend.HoldLease], if the sandbox is to be leased.
func (t *task) holdLease(want *desired) (created func(sdk.Ref)) {
	if !t.leases(want) {
		return func(sdk.Ref) {}
	}
	grace := max(cmp.Or(want.declared.Spec.Lifecycle.KeepAlive, leaseGrace), engine.LeaseKeepAlive)
	return want.backend.HoldLease(t.options.Lease.Until, t.box.Ref(), grace)
}
