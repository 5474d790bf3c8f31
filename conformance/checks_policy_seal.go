package conformance

import (
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func sealChecks() []check {
	return []check{
		{"seal/open-to-none", "An Update from an open network to none closes it, and keeps the files.", sealsOpenNetwork},
		{"seal/allowlist-to-none", "An Update from an allowlist to no network takes the proxy away, and keeps the files.", sealsAllowlist},
		{"seal/writable-to-readonly", "After an Update to readonly the workspace has its files and cannot be changed, until an Update back.", sealsWorkspace},
		{"seal/kill-all", "KillAll ends running commands and all that earlier ones left behind, and the sandbox lives on.", inOwn(func(b *box) {
			b.always(func(b *box) { killsAll(b, b.children()) })
		})},
		{"seal/kill-all-takes-daemons", "KillAll also ends a process that has left its session.", inOwn(func(b *box) {
			b.always(func(b *box) { killsAll(b, b.daemon()) })
		}, sdk.CapKillTree)},
	}
}

// beforeSealing makes a sandbox with a file, and returns the spec to seal it with.
func (t *trial) beforeSealing(from, to specOption) (*box, sdk.Spec) {
	specs := t.specs(from, to)
	t.inPlace(specs[0], specs[1])
	b := t.createFrom(specs[0])
	b.sh("printf yes >kept")
	return b, specs[1]
}

func sealsOpenNetwork(t *trial) {
	l := t.listen(t.hostAddress())
	b, sealed := t.beforeSealing(network(sdk.NetworkOpen), network(sdk.NetworkNone))
	b.wantDirect(l)
	control := t.createUnder(network(sdk.NetworkOpen))
	b.update(sealed).always(func(b *box) {
		b.wantContent("kept", "yes")
		b.wantNoRoute(l, control)
	})
}

func sealsAllowlist(t *trial) {
	l := t.listen(loopback())
	b, sealed := t.beforeSealing(allowing([]string{l.tcp.String()}), network(sdk.NetworkNone))
	b.wantAllowed(l, l.tcp.String())
	proxy := b.proxy()
	b.update(sealed).always(func(b *box) {
		b.wantContent("kept", "yes")
		b.wantOutput(`echo "$http_proxy$HTTPS_PROXY"`, "")
		equal(t, "what the sandbox has lost", b.inspect().Impaired, "")
		token := newName()
		for _, request := range throughProxy(l.tcp.String(), "/"+token) {
			if answer := b.try(sending(proxy, request)); l.hasHeard(token) || strings.Contains(answer, "HTTP/1") {
				b.failf("expected nothing at the proxy's old address, got %.300q", answer)
			}
		}
	})
}

func sealsWorkspace(t *trial) {
	b, sealed := t.beforeSealing(level(sdk.LevelWorkspaceWrite), level(sdk.LevelReadOnly))
	b.wantWritable(".")
	b.write("control", "x")
	b.wantChangeable("control")
	b.update(sealed).always(func(b *box) {
		b.wantUnwritable(".")
		b.wantFixed("kept")
		b.wantContent("kept", "yes")
	})
	sealed.Policy.Level = sdk.LevelWorkspaceWrite
	b = b.update(sealed)
	b.wantContent("kept", "yes")
	b.wantChangeable("kept")
}

func killsAll(b *box, beats heartbeats) {
	b.sh(beats.script)
	running := b.start(shell("trap '' TERM; " + forever)).await("ready")
	beats.wantAlive()
	b.ok("KillAll", b.rt.KillAll(b.ctx))
	beats.wantStill()
	running.ends(128+9, sdk.ExitSignal)
	equal(b.trial, "the status", b.inspect().Status, sdk.StatusRunning)
}
