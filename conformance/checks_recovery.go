package conformance

import (
	"context"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func recoveryChecks() []check {
	return []check{
		{"recovery/new-process-resumes", "After the plugin exits, a new process finds the sandbox with its files, secrets and processes.", func(t *trial) {
			resumes(t, func(p *plugin) { p.client.Close() })
		}},
		{"recovery/killed-plugin-is-resumed", "After the plugin is killed, a new process finds the sandbox with its files, secrets and processes.", func(t *trial) {
			resumes(t, (*plugin).kill)
		}},
		{"recovery/cut-stream-is-no-success", "A command whose plugin is killed gives an error, never an exit status.", inShared(cutStreamIsNoSuccess)},
		{"recovery/killed-create-converges", "Repeating a Create whose plugin was killed gives one working sandbox.", func(t *trial) {
			interruptCreates(t, killPlugin, func(ref sdk.Ref) {
				t.createWith(t.plugin, t.createRequest(ref)).sh("true")
				t.wantListed(sdk.StatusRunning, ref)
			})
		}},
		{"recovery/killed-create-is-destroyed", "Destroy with Unsettled leaves nothing of a Create whose plugin was killed.", func(t *trial) {
			interruptCreates(t, killPlugin, func(sdk.Ref) {})
		}},
		{"recovery/cancelled-create-is-destroyed", "Destroy with Unsettled leaves nothing of a Create that was cancelled.", func(t *trial) {
			interruptCreates(t, func(_ *plugin, cancel context.CancelFunc) { cancel() }, func(sdk.Ref) {})
		}},
		{"recovery/killed-destroy-converges", "Repeating a Destroy whose plugin was killed leaves nothing, and frees the id.", inOwn(killedDestroyConverges)},
	}
}

func (p *plugin) kill() {
	_ = p.cmd.Process.Kill() // it may have exited already
}

func killPlugin(p *plugin, _ context.CancelFunc) { p.kill() }

func resumes(t *trial, end func(*plugin)) {
	first := t.launchAnother()
	b := t.createWith(first, t.createRequest(t.newRef()))
	b.setSecrets(map[string]string{"TOKEN": "held"})
	beats := b.children()
	b.sh(beats.script + "printf yes >kept")
	end(first)

	b.ref.BackendID = ""
	second := t.launchAnother()
	info, err := second.Inspect(t.ctx, b.ref)
	t.ok("Inspect", err)
	equal(t, "the status", info.Status, sdk.StatusRunning)
	beats.box = b.reconnect(second)
	beats.wantContent("kept", "yes")
	equal(t, "the secret", beats.output(withSecret("TOKEN", `printf %s "$TOKEN"`)), "held")
	beats.wantAlive()
	t.ok("Destroy", second.Destroy(t.ctx, sdk.DestroyRequest{Ref: b.ref}))
	t.wantGone(b.ref)
}

func cutStreamIsNoSuccess(b *box) {
	victim := b.launchAnother()
	c := b.reconnect(victim).start(shell(forever)).await("ready")
	victim.kill()
	if result, err := c.wait(); err == nil {
		b.failf("expected an error, got the status %d", result.ExitCode)
	}
	b.sh("true")
}

func killedDestroyConverges(b *box) {
	began := time.Now()
	b.destroyNow()
	took := time.Since(began)

	b = b.createWith(b.plugin, b.createRequest(b.ref))
	b.write("old", "")
	victim := b.launchAnother()
	b.ok("Probe", errorOf(victim.Probe(b.ctx)))
	timer := time.AfterFunc(took/2, victim.kill)
	_ = victim.Destroy(b.ctx, sdk.DestroyRequest{Ref: b.ref}) // it may have won the race
	timer.Stop()

	b.ref.BackendID = ""
	b.destroyNow()
	b.wantGone(b.ref)
	b.createWith(b.plugin, b.createRequest(b.ref)).wantNames(".")
}

// interruptCreates interrupts a Create at several points of its usual duration. After
// each, retry and then a Destroy must succeed.
func interruptCreates(t *trial, interrupt func(*plugin, context.CancelFunc), retry func(sdk.Ref)) {
	t.shared() // keeps one-time work, such as a pull, out of the measurement
	began := time.Now()
	whole := t.create()
	took := time.Since(began)
	whole.destroyNow()
	t.yield() // a backend may have to wait for an interrupted request

	for _, after := range []time.Duration{took / 8, took / 3, took * 3 / 4} {
		ref, p := t.newRef(), t.launchAnother()
		t.ok("Probe", errorOf(p.Probe(t.ctx)))
		ctx, cancel := context.WithCancel(t.ctx)
		timer := time.AfterFunc(after, func() { interrupt(p, cancel) })
		_, _ = p.Create(ctx, t.createRequest(ref)) // it may have won the race
		timer.Stop()
		cancel()

		retry(ref)
		t.ok("the unsettled Destroy", t.plugin.Destroy(t.ctx, sdk.DestroyRequest{Ref: ref, Unsettled: true}))
		p.client.Close()
		t.wantGone(ref)
	}
	// A request that outlived its sender has had the later rounds in which to finish.
	t.wantListed(sdk.StatusRunning)
}
