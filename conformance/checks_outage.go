package conformance

import (
	"sync"

	"github.com/sbx-provisioner/sbx/sdk"
)

func outageChecks() []check {
	return []check{
		{"outage/is-not-gone", "While the backend cannot be reached, Inspect, Wait and the lists are unavailable: never not found, never empty.", inOutage((*trial).shared, outageIsNotGone)},
		{"outage/is-not-death", "While the backend cannot be reached, a command or a file call works or is unavailable, and never says that the sandbox died.", inOutage((*trial).shared, outageIsNotDeath)},
		{"outage/destroy-is-no-success", "While the backend cannot be reached, Destroy is unavailable, and the sandbox is unharmed afterwards.", inOutage((*trial).create, func(b *box, offline *plugin) {
			b.refused("Destroy", offline.Destroy(b.ctx, sdk.DestroyRequest{Ref: b.ref}), sdk.CodeUnavailable)
		})},
	}
}

// inOutage runs a check with a process of the plugin that cannot reach the
// backend. If the outage can end, that process must work before and after it.
func inOutage(sandbox func(*trial) *box, run func(b *box, offline *plugin)) func(*trial) {
	return func(t *trial) {
		outage := t.target.Outage
		if outage.Settings == nil {
			t.end(StatusSkip, "no way was given to make the backend unreachable (--unreachable, or Target.Outage)")
		}
		b, offline := sandbox(t), t.launchAs(outage.Settings, nil)
		b.write("kept", "yes")
		if outage.Cut == nil {
			run(b, offline)
			b.wantContent("kept", "yes")
			return
		}
		t.ok("Inspect before the outage", errorOf(offline.Inspect(t.ctx, b.ref)))
		restore := sync.OnceFunc(outage.Cut())
		defer restore()
		run(b, offline)
		restore()
		t.eventually("the same process to find the sandbox after the outage", func() bool { return errorOf(offline.Inspect(t.ctx, b.ref)) == nil })
		b.reconnect(offline).wantContent("kept", "yes")
	}
}

func outageIsNotGone(b *box, offline *plugin) {
	owned := sdk.ListRequest{Owner: b.ref.Owner}
	b.refused("Inspect", errorOf(offline.Inspect(b.ctx, b.ref)), sdk.CodeUnavailable)
	b.refused("List", errorOf(offline.List(b.ctx, owned)), sdk.CodeUnavailable)
	wait := async(b.trial, "Wait", func() (sdk.Sandbox, error) { return offline.Wait(b.ctx, b.ref) })
	b.refused("Wait", errorOf(wait()), sdk.CodeUnavailable)
	if b.host.Support(sdk.CapSnapshot).Available {
		b.refused("Snapshots", errorOf(offline.Snapshots(b.ctx, owned)), sdk.CodeUnavailable)
	}
}

// outageIsNotDeath allows success, since commands may have a route of their own.
func outageIsNotDeath(b *box, offline *plugin) {
	worksOrIsUnavailable := func(what string, err error) {
		if err != nil {
			b.refused(what, err, sdk.CodeUnavailable)
		}
	}
	rt, err := offline.Connect(b.ctx, b.ref)
	if worksOrIsUnavailable("Connect", err); err != nil {
		return
	}
	defer rt.Close()
	worksOrIsUnavailable("Exec", errorOf(rt.Exec(b.ctx, shell("true"))))
	worksOrIsUnavailable("Stat", errorOf(rt.Stat(b.ctx, sdk.StatRequest{Path: b.path("kept")})))
}
