package conformance

import "github.com/sbx-provisioner/sbx/sdk"

func restartChecks() []check {
	return []check{
		{"stop/keeps-files", "A sandbox that is stopped, and started by another process, has its files and its workspace path.", inOwn(stopKeepsFiles, sdk.CapStop)},
		{"stop/is-reported", "A stopped sandbox is inspected and listed as stopped, fails commands as died, and is not started by any of those calls.", inOwn(stopIsReported, sdk.CapStop)},
		{"stop/ends-processes", "Stop ends every process, and a running command fails as died.", inOwn(stopEndsProcesses, sdk.CapStop)},
		{"stop/is-idempotent", "Stop and Start succeed and disturb nothing when there is nothing to do.", inOwn(stopIsIdempotent, sdk.CapStop)},
		{"stop/forgets-secrets", "A sandbox that restarts has no secrets.", inOwn(stopForgetsSecrets, sdk.CapStop)},
		{"stop/then-destroy", "A stopped sandbox can be destroyed, and then Stop and Start do not find it.", inOwn(stopThenDestroy, sdk.CapStop)},
		{"stop/ends-wait", "Wait returns a sandbox once it is stopped, and at once if it already is.", inOwn(stopEndsWait, sdk.CapStop)},
		{"update/keeps-files", "Update, also when repeated, leaves one running sandbox with its id and files.", inOwn(updateKeepsFiles, sdk.CapUpdate)},
		{"update/has-the-reviewed-impact", "Processes outlive an Update that Review says has no impact, and not one that it says restarts.", inOwn(updateHasReviewedImpact, sdk.CapUpdate)},
		{"update/starts-a-stopped-sandbox", "Update leaves a stopped sandbox running.", inOwn(updateStartsStopped, sdk.CapUpdate, sdk.CapStop)},
		{"update/makes-nothing", "Update of a missing sandbox is not found.", inOwn(updateMakesNothing, sdk.CapUpdate)},
	}
}

func (b *box) stop() {
	info, err := b.plugin.Stop(b.ctx, b.ref)
	b.ok("Stop", err)
	equal(b.trial, "the status after Stop", info.Status, sdk.StatusStopped)
}

// resumed requires that a call left the sandbox running, and connects anew.
func (b *box) resumed(call string, info sdk.Sandbox, err error) *box {
	b.ok(call, err)
	equal(b.trial, "the id after "+call, info.ID, b.ref.ID)
	equal(b.trial, "the status after "+call, info.Status, sdk.StatusRunning)
	b.ref.BackendID = info.BackendID
	return b.connect(b.plugin, b.ref, info)
}

func (b *box) startAgain(p *plugin) *box {
	info, err := p.Start(b.ctx, b.ref)
	return b.resumed("Start", info, err)
}

func stopKeepsFiles(b *box) {
	b.sh("mkdir dir; printf yes >dir/kept; chmod 751 dir/kept")
	b.stop()
	started := b.startAgain(b.launchAnother())
	equal(b.trial, "the workspace path", started.info.WorkspacePath, b.info.WorkspacePath)
	started.wantOutput("cat dir/kept; touch dir/new", "yes")
	started.wantMode("dir/kept", 0o751)
}

func stopIsReported(b *box) {
	b.sh("true")
	b.stop()
	b.wantDead(b.ref)
	b.wantListed(sdk.StatusStopped, b.ref)
	for range 2 {
		info := b.inspect()
		equal(b.trial, "the status", info.Status, sdk.StatusStopped)
		if info.Cause != "" {
			equal(b.trial, "the cause", info.Cause, sdk.CauseRequested)
		}
	}
}

func stopEndsProcesses(b *box) {
	beats := b.children()
	b.sh(beats.script)
	c := b.start(shell("trap '' TERM; " + forever)).await("ready")
	beats.wantAlive()
	b.stop()
	b.refused(c.name, errorOf(c.wait()), sdk.CodeDied)
	beats.box = b.startAgain(b.plugin)
	beats.wantStill()
}

func stopIsIdempotent(b *box) {
	beats := b.children()
	b.sh(beats.script)
	b.startAgain(b.plugin)
	beats.wantAlive()
	b.stop()
	b.stop()
	b.startAgain(b.plugin).sh("true")
}

func stopForgetsSecrets(b *box) {
	b.setSecrets(map[string]string{"TOKEN": "held"})
	b.output(withSecret("TOKEN", `test "$TOKEN" = held`))
	b.stop()
	b.refused("Exec with the secret", b.startAgain(b.plugin).execError(withSecret("TOKEN", "true")), sdk.CodeNoSecret)
}

func stopThenDestroy(b *box) {
	b.stop()
	b.destroyNow()
	b.refused("Stop", errorOf(b.plugin.Stop(b.ctx, b.ref)), sdk.CodeNotFound)
	b.refused("Start", errorOf(b.plugin.Start(b.ctx, b.ref)), sdk.CodeNotFound)
	b.wantGone(b.ref)
}

func stopEndsWait(b *box) {
	early := b.startWait()
	b.stop()
	late := async(b.trial, "Wait", func() (sdk.Sandbox, error) { return b.plugin.Wait(b.ctx, b.ref) })
	for _, wait := range []func() (sdk.Sandbox, error){early, late} {
		info, err := wait()
		b.ok("Wait", err)
		equal(b.trial, "the status", info.Status, sdk.StatusStopped)
	}
}

// change finds a spec that the backend says it can update to in place. If no other
// policy qualifies, that is the current spec.
func (b *box) change() (sdk.Spec, sdk.Impact) {
	for _, policy := range append(b.policies()[1:], b.spec.Policy) {
		spec := sdk.Spec{Settings: b.spec.Settings, Policy: policy}
		review, err := b.plugin.Review(b.ctx, sdk.ReviewRequest{Spec: spec, Current: &b.spec})
		if err == nil && review.Impact != sdk.ImpactReplace {
			return spec, review.Impact
		}
	}
	b.failf("expected Review to allow an update in place, but it refuses even the sandbox's own spec")
	return sdk.Spec{}, sdk.ImpactReplace
}

func (b *box) update(spec sdk.Spec) *box {
	info, err := b.plugin.Update(b.ctx, sdk.UpdateRequest{Ref: b.ref, Spec: spec})
	return b.resumed("Update", info, err)
}

func updateKeepsFiles(b *box) {
	b.write("kept", "yes")
	changed, _ := b.change()
	for _, spec := range []sdk.Spec{changed, changed, b.spec} {
		b.update(spec).wantOutput("cat kept; touch kept", "yes")
		b.wantListed(sdk.StatusRunning, b.ref)
	}
}

func updateHasReviewedImpact(b *box) {
	beats := b.children()
	b.sh(beats.script)
	beats.wantAlive()
	spec, impact := b.change()
	if beats.box = b.update(spec); impact == sdk.ImpactNone {
		beats.wantAlive()
	} else {
		beats.wantStill()
	}
}

func updateStartsStopped(b *box) {
	b.write("kept", "yes")
	b.stop()
	b.update(b.spec).wantContent("kept", "yes")
}

func updateMakesNothing(b *box) {
	b.update(b.spec)
	b.destroyNow()
	b.refused("Update", errorOf(b.plugin.Update(b.ctx, sdk.UpdateRequest{Ref: b.ref, Spec: b.spec})), sdk.CodeNotFound)
	b.wantGone(b.ref)
}
