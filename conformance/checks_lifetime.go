package conformance

import (
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// briefly is long enough for a busy machine to get from one call to the next.
const briefly = 5 * time.Second

func lifetimeChecks() []check {
	return []check{
		{"lifetime/ttl", "A sandbox ends at its ttl, in the middle of a command too, and cannot be started again.", endsAtTTL},
		{"lifetime/keep-alive", "A sandbox lives while a command runs, and ends once idle, however often it is inspected or listed.", endsWhenIdle},
		{"lifetime/is-reported", "Inspect says when a sandbox will expire, also after an Update has changed that.", reportsExpiry},
	}
}

func (t *trial) createLasting(lifetime sdk.Lifetime) *box {
	t.need(lifetime.Requires()...)
	req := t.createRequest(t.newRef())
	req.Spec.Lifetime = lifetime
	return t.createWith(t.plugin, req)
}

// awaitExpiry allows for a backend that removes what has expired.
func (b *box) awaitExpiry() {
	var info sdk.Sandbox
	var err error
	b.eventually("the sandbox to expire", func() bool {
		b.listed(b.ref.Owner)
		info, err = b.plugin.Inspect(b.ctx, b.ref)
		return err != nil || info.Status != sdk.StatusRunning
	})
	if err != nil {
		b.refused("Inspect of an expired sandbox", err, sdk.CodeNotFound)
		return
	}
	equal(b.trial, "the cause", info.Cause, sdk.CauseExpired)
	if b.host.Support(sdk.CapStop).Available {
		b.refused("Start of an expired sandbox", errorOf(b.plugin.Start(b.ctx, b.ref)), sdk.CodeExpired)
	}
}

func endsAtTTL(t *trial) {
	control := t.create()
	b := t.createLasting(sdk.Lifetime{TTL: 2 * briefly})
	t.refused("a command that runs past the ttl", errorOf(b.startLong(sdk.ExecRequest{Line: "sleep 1000"}).wait()), sdk.CodeDied)
	b.awaitExpiry()
	control.sh("true")

	// Collect must never return a live sandbox.
	garbage, err := t.plugin.Collect(t.ctx, sdk.CollectRequest{Owner: t.newRef().Owner + "-other", Grace: time.Hour, DryRun: true})
	t.ok("Collect", err)
	if slices.ContainsFunc(garbage.Sandboxes, func(ref sdk.Ref) bool { return ref.ID == control.ref.ID }) {
		t.failf("expected Collect to spare another owner's live sandbox, got %v", garbage.Sandboxes)
	}
}

func endsWhenIdle(t *trial) {
	b := t.createLasting(sdk.Lifetime{KeepAlive: briefly})
	b.startLong(shell("set -e; sleep 7; sleep 1000 &")).ends(0, sdk.ExitNormal)
	b.sh("true")
	b.awaitExpiry()
}

func reportsExpiry(t *trial) {
	b := t.createLasting(sdk.Lifetime{TTL: 50 * time.Minute})
	want := func(b *box, lasting time.Duration) {
		info := b.inspect()
		if got := info.ExpiresAt.Sub(info.CreatedAt); (got - lasting).Abs() > 5*time.Minute {
			t.failf("expected it to expire about %s after %s, got %s", lasting, info.CreatedAt, info.ExpiresAt)
		}
	}
	want(b, 50*time.Minute)
	t.need(sdk.CapUpdate, sdk.CapKeepAlive)
	current := b.spec
	current.Lifetime.TTL = 50 * time.Minute
	spec := current
	spec.Lifetime.KeepAlive = 20 * time.Minute
	t.inPlace(current, spec)
	want(b.update(spec), 20*time.Minute)
}
