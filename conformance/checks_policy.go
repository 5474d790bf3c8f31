package conformance

import (
	"context"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk"
)

// A specOption sets the part of a spec that a check is about.
type specOption func(*sdk.Spec)

func level(l sdk.Level) specOption { return func(s *sdk.Spec) { s.Policy.Level = l } }

func network(mode sdk.NetworkMode) specOption {
	return func(s *sdk.Spec) { s.Policy.Network = sdk.Network{Mode: mode} }
}

func allowing(allow []string, deny ...string) specOption {
	return func(s *sdk.Spec) {
		s.Policy.Network = sdk.Network{Mode: sdk.NetworkAllowlist, Allow: allow, Deny: deny}
	}
}

func limited(l sdk.Limits) specOption { return func(s *sdk.Spec) { s.Policy.Limits = l } }

// specs returns a spec for each option, alike in all else. It skips the check if the
// backend lacks a capability that one of them needs.
func (t *trial) specs(asks ...specOption) []sdk.Spec {
	for _, ask := range asks {
		spec := t.spec
		ask(&spec)
		t.need(spec.Requires()...)
	}
	return t.accepted(asks...)
}

// accepted tries each policy until Review accepts every option, since a backend may offer
// a capability at only one level, or with only one kind of network.
func (t *trial) accepted(asks ...specOption) []sdk.Spec {
	var refusal error
	for _, policy := range t.policies() {
		var accepted []sdk.Spec
		for _, ask := range asks {
			spec := sdk.Spec{Settings: t.spec.Settings, Policy: policy}
			ask(&spec)
			if _, err := t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: spec}); err != nil {
				refusal = err
				break
			}
			accepted = append(accepted, spec)
		}
		if len(accepted) == len(asks) {
			return accepted
		}
	}
	t.failf("expected Review to accept what the backend declares, got %s", describeError(refusal))
	return nil
}

func (t *trial) createFrom(spec sdk.Spec) *box { return t.createWith(t.plugin, t.newRequest(spec)) }

func (t *trial) createUnder(a specOption) *box { return t.createFrom(t.specs(a)[0]) }

// always runs prove now, and again after a stop and a start by another process, which
// knows only what the backend has stored.
func (b *box) always(prove func(*box)) {
	prove(b)
	if b.host.Support(sdk.CapStop).Available {
		b.stop()
		b.stage = "after a stop and a start: "
		prove(b.startAgain(b.launchAnother()))
		b.stage = ""
	}
}

// inPlace returns the impact of an update, and skips the check if the backend
// would replace the sandbox instead.
func (t *trial) inPlace(from, to sdk.Spec) sdk.Impact {
	t.need(sdk.CapUpdate)
	review, err := t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: to, Current: &from})
	t.ok("Review", err)
	if review.Impact == sdk.ImpactReplace {
		t.end(StatusSkip, "the backend replaces the sandbox for this change: %s", review.Reason)
	}
	return review.Impact
}

// succeeds runs a script that may fail.
func (b *box) succeeds(script string) bool { return b.start(shell(script)).result().ExitCode == 0 }

func (b *box) wantFailure(script string) {
	if b.succeeds(script) {
		b.failf("expected the command %q to fail, but it succeeded", script)
	}
}

// hostFolder makes a folder on this machine that any user may write to.
func (t *trial) hostFolder() string {
	dir, err := os.MkdirTemp("", "sbx-")
	t.ok("making a folder", err)
	t.cleanup(func(context.Context) error { return os.RemoveAll(dir) })
	t.ok("opening up the folder", os.Chmod(dir, 0o777))
	actual, err := filepath.EvalSymlinks(dir)
	t.ok("finding the folder", err)
	return actual
}
