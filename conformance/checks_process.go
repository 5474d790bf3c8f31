package conformance

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func processChecks() []check {
	const tree, daemon = " ends the command and its descendants, also those that ignore TERM.", " also ends a daemon that forked twice and called setsid."
	ofTree := func(end func(heartbeats)) func(*trial) {
		return inShared(func(b *box) { end(b.children()) })
	}
	ofDaemon := func(end func(heartbeats)) func(*trial) {
		return inShared(func(b *box) { end(b.daemon()) }, sdk.CapKillTree)
	}
	return []check{
		{"process/signals-are-delivered", "Each signal reaches the command, which may handle it.", inShared(signalsAreDelivered)},
		{"process/signals-reach-the-group", "A signal goes to the command's whole process group.", inShared(signalsReachTheGroup)},
		{"process/pauses-and-continues", "A pause stops the command's whole process group until it is lifted.", inShared(pausesAndContinues)},
		{"process/death-by-signal-is-128-plus-n", "A command that a signal ends gives 128 plus its number, and says so.", inShared(deathBySignal)},
		{"process/kill-takes-the-tree", "KILL" + tree, ofTree(endByKill)},
		{"process/timeout-takes-the-tree", "A timeout gives 124, and" + tree, ofTree(endByTimeout)},
		{"process/cancel-takes-the-tree", "Cancelling" + tree, ofTree(endByCancel)},
		{"process/kill-takes-daemons", "KILL" + daemon, ofDaemon(endByKill)},
		{"process/timeout-takes-daemons", "A timeout" + daemon, ofDaemon(endByTimeout)},
		{"process/cancel-takes-daemons", "Cancelling" + daemon, ofDaemon(endByCancel)},
		{"process/kill-spares-the-others", "Killing a command leaves other commands and their children alone.", inShared(killSparesOthers)},
		{"process/background-children-live-on", "Children outlive a command that exits by itself, even one that had a timeout.", inShared(backgroundLivesOn)},
		{"process/background-does-not-hold-exit", "Exec returns when the command exits, though a child still holds its output open.", inShared(func(b *box) {
			beats := b.children()
			b.wantOutput("sh beat.sh child & sh beat.sh orphan & echo done", "done")
			beats.wantAlive()
		})},
	}
}

func signalsAreDelivered(b *box) {
	for _, signal := range []sdk.Signal{
		sdk.SignalHangup, sdk.SignalInterrupt, sdk.SignalQuit, sdk.SignalTerminate, sdk.SignalUser1, sdk.SignalUser2,
	} {
		// The nap has no fallback here, where the signal would set it off.
		c := b.start(shell(fmt.Sprintf("ulimit -c 0; trap 'exit 7' %s; echo ready; while :; do sleep 0.02; done", signal)))
		c.await("ready").signal(signal)
		c.ends(7, sdk.ExitNormal)
	}
}

func signalsReachTheGroup(b *box) {
	b.write("child.sh", "trap 'echo child; exit 0' TERM; echo ready; while :; do sleep 0.02; done")
	c := b.start(shell("trap : TERM; sh child.sh; echo parent")).await("ready")
	c.signal(sdk.SignalTerminate)
	equal(b.trial, "the output", c.ends(0, sdk.ExitNormal), "ready\nchild\nparent\n")
}

func pausesAndContinues(b *box) {
	beats, pauses := b.children(), make(chan bool, 1)
	req := beats.stubborn()
	req.Pauses = pauses
	c := b.start(req)
	beats.wantAlive()
	pauses <- true
	b.inSomeTry("the heartbeats that grow during a pause", func() string { return strings.Join(beats.survivors(), " ") }, "")
	pauses <- false
	beats.wantAlive()
	c.kill()
}

func deathBySignal(b *box) {
	for signal, number := range map[sdk.Signal]int{sdk.SignalHangup: 1, sdk.SignalInterrupt: 2, sdk.SignalKill: 9, sdk.SignalTerminate: 15} {
		req := cat(nil)
		var send func(string)
		req.Stdin, send = b.pipe()
		c := b.start(req)
		send("ready")
		c.await("ready").signal(signal)
		c.ends(128+number, sdk.ExitSignal)
	}
	b.start(shell("kill -KILL $$")).ends(128+9, sdk.ExitSignal)
}

// stubborn starts the heartbeats, and then waits, ignoring TERM.
func (h heartbeats) stubborn() sdk.ExecRequest { return shell("trap '' TERM; " + h.script + forever) }

func endByKill(h heartbeats) {
	c := h.start(h.stubborn())
	h.wantAlive()
	c.kill()
	h.wantStill()
}

func endByTimeout(h heartbeats) {
	// The timeout must be long enough for every heartbeat to be seen alive.
	req := h.stubborn()
	for req.Timeout = 250 * time.Millisecond; req.Timeout < waitLimit/2; req.Timeout *= 2 {
		h.startLong(req).ends(124, sdk.ExitTimeout)
		h.wantStill()
		if slices.Min(h.counts()) > 1 {
			return
		}
	}
	h.failf("expected the heartbeats %q to grow before the timeout, but they did not", h.names)
}

func endByCancel(h heartbeats) {
	c := h.start(h.stubborn())
	h.wantAlive()
	c.cancel()
	h.refused(c.name, errorOf(c.wait()), sdk.CodeCanceled)
	// A cancelled call returns without waiting for the plugin.
	h.eventually(fmt.Sprintf("the heartbeats %q to stop", h.names), func() bool { return h.survivors() == nil })
}

func killSparesOthers(b *box) {
	beats := b.children()
	b.sh(beats.script)
	bystander := b.start(shell("echo ready; until [ -e go ]; do " + nap + "; done")).await("ready")
	b.start(shell(forever)).await("ready").kill()
	beats.wantAlive()
	b.write("go", "")
	bystander.ends(0, sdk.ExitNormal)
}

func backgroundLivesOn(b *box) {
	beats := b.children()
	req := shell(beats.script + "exit 3")
	req.Timeout = time.Hour
	b.start(req).ends(3, sdk.ExitNormal)
	beats.wantAlive()
	equalLists(b.trial, "the heartbeats that go on", beats.survivors(), beats.names)
}
