package conformance

import (
	"fmt"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func frozenChecks() []check {
	return []check{
		{"frozen/calls-return", "While the guest is frozen, a timeout fires, a cancelled command returns, and other calls fail as unavailable within 30 seconds. The sandbox works again when the guest does.", frozenCallsReturn},
		{"frozen/is-listed-and-destroyed", "While the guest is frozen, Inspect and List report the sandbox and Destroy removes it, each within 30 seconds.", frozenIsListedAndDestroyed},
	}
}

// createFreezable sets a keep_alive if it can, since a backend may then ask the
// guest for the expiry on every Inspect.
func (t *trial) createFreezable() *box {
	if t.target.FreezeGuest == nil {
		t.end(StatusSkip, "no way was given to freeze a guest (Target.FreezeGuest)")
	}
	if t.host.Support(sdk.CapKeepAlive).Available {
		return t.createLasting(sdk.Lifetime{KeepAlive: time.Hour})
	}
	return t.create()
}

// freeze thaws the guest before the cleanup at the latest, so that a plugin which
// fails the check leaves no sandbox behind.
func (b *box) freeze() (thaw func()) {
	thaw, err := b.target.FreezeGuest(b.ctx, b.info)
	b.ok("freezing the guest", err)
	thaw = sync.OnceFunc(thaw)
	b.finally(thaw)
	b.yield()
	return thaw
}

func frozenCallsReturn(t *trial) {
	b := t.createFreezable()
	b.write("kept", "yes")
	beats := b.children()
	cancelled, signalled := b.start(beats.stubborn()), b.start(shell(forever)).await("ready")
	beats.wantAlive()
	limited := shell(forever)
	limited.Timeout = briefly
	timedOut := b.start(limited).await("ready")

	thaw := b.freeze()
	signalled.signal(sdk.SignalKill)
	late := b.start(shell("true"))
	stat := async(t, "Stat", func() (sdk.FileInfo, error) { return b.tryStat("kept", false) })
	cancelled.cancel()
	b.refused("a cancelled command", errorOf(cancelled.wait()), sdk.CodeCanceled)
	b.refused("a command that was sent KILL", errorOf(signalled.wait()), sdk.CodeUnavailable)
	b.refused("a new command", errorOf(late.wait()), sdk.CodeUnavailable)
	b.refused("Stat", errorOf(stat()), sdk.CodeUnavailable)
	if err := errorOf(timedOut.wait()); err != nil {
		b.refused("a command past its timeout", err, sdk.CodeUnavailable)
	} else {
		timedOut.ends(sdk.TimeoutExitCode, sdk.ExitTimeout)
	}

	thaw()
	t.stage = "after the thaw: "
	b.eventually("Stat to succeed", func() bool { return errorOf(b.tryStat("kept", false)) == nil })
	b.wantContent("kept", "yes")
	b.eventually(fmt.Sprintf("the cancelled command's heartbeats %q to stop", beats.names), func() bool { return beats.survivors() == nil })
}

func frozenIsListedAndDestroyed(t *trial) {
	b := t.createFreezable()
	c := b.start(shell(forever)).await("ready")
	b.freeze()

	inspect := async(t, "Inspect", func() (sdk.Sandbox, error) { return t.plugin.Inspect(t.ctx, b.ref) })
	list := async(t, "List", func() ([]sdk.Sandbox, error) { return t.plugin.List(t.ctx, sdk.ListRequest{Owner: t.owner}) })
	t.ok("Inspect", errorOf(inspect()))
	listed, err := list()
	t.ok("List", err)
	equal(t, "the number of sandboxes listed", len(listed), 1)

	destroy := async(t, "Destroy", func() (struct{}, error) {
		return struct{}{}, t.plugin.Destroy(t.ctx, sdk.DestroyRequest{Ref: b.ref})
	})
	t.ok("Destroy", errorOf(destroy()))
	t.wantGone(b.ref)
	t.refused(c.name, errorOf(c.wait()), sdk.CodeDied)
}
