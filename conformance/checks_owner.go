package conformance

import "github.com/sbx-provisioner/sbx/sdk"

func ownerChecks() []check {
	return []check{
		{"owner/create-is-denied", "Creating under an id that another owner holds is denied.", asStranger(func(t *trial, ref sdk.Ref) {
			_, err := t.plugin.Create(t.ctx, t.createRequest(ref))
			if err == nil {
				t.track(ref)
			}
			t.refused("Create", err, sdk.CodeDenied)
		})},
		{"owner/destroy-is-denied", "Destroying another owner's sandbox is denied.", asStranger(func(t *trial, ref sdk.Ref) {
			t.refused("Destroy", t.plugin.Destroy(t.ctx, sdk.DestroyRequest{Ref: ref}), sdk.CodeDenied)
			t.refused("an unsettled Destroy", t.plugin.Destroy(t.ctx, sdk.DestroyRequest{Ref: ref, Unsettled: true}), sdk.CodeDenied)
		})},
		{"owner/others-are-unseen", "Another owner's sandbox is not found, and not listed.", asStranger(func(t *trial, ref sdk.Ref) {
			t.wantGone(ref)
			wait := async(t, "Wait", func() (sdk.Sandbox, error) { return t.plugin.Wait(t.ctx, ref) })
			t.refused("Wait", errorOf(wait()), sdk.CodeNotFound)
		})},
		{"owner/others-are-out-of-reach", "Commands and file calls in another owner's sandbox fail as died.", asStranger((*trial).wantDead)},
		{"owner/stop-is-refused", "Stop and Start do not find another owner's sandbox.", asStranger(func(t *trial, ref sdk.Ref) {
			t.need(sdk.CapStop)
			t.refused("Stop", errorOf(t.plugin.Stop(t.ctx, ref)), sdk.CodeNotFound)
			t.refused("Start", errorOf(t.plugin.Start(t.ctx, ref)), sdk.CodeNotFound)
		})},
		{"owner/update-is-refused", "Update does not find, or is denied, another owner's sandbox.", asStranger(func(t *trial, ref sdk.Ref) {
			t.need(sdk.CapUpdate)
			if _, err := t.plugin.Update(t.ctx, sdk.UpdateRequest{Ref: ref, Spec: t.spec}); sdk.CodeOf(err) != sdk.CodeDenied {
				t.refused("Update", err, sdk.CodeNotFound)
			}
		})},
	}
}

// asStranger runs a check with a sandbox's ids and another owner. The sandbox must work
// for its real owner before and after.
func asStranger(run func(*trial, sdk.Ref)) func(*trial) {
	return inOwn(func(b *box) {
		b.write("kept", "yes")
		stranger := b.ref
		stranger.Owner = newName()
		run(b.trial, stranger)
		b.wantListed(sdk.StatusRunning, b.ref)
		b.wantContent("kept", "yes")
	})
}
