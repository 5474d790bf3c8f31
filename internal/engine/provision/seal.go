package provision

import (
	"cmp"
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/guardrail"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// writable is a policy under which sbx can copy files in.
func writable(policy model.Policy) model.Policy {
	if policy.Level == sdk.LevelReadOnly {
		policy.Level = sdk.LevelWorkspaceWrite
	}
	return policy
}

// buildPolicy is the policy that a new sandbox has until it is sealed. It allows
// only what copying files and running setup need.
func (d *desired) buildPolicy() model.Policy {
	switch {
	case d.runsSetup():
		return d.setupPolicy()
	case d.Contents.Differs:
		return writable(d.Spec.Policy)
	default:
		return d.Spec.Policy
	}
}

func (d *desired) setupPolicy() model.Policy {
	return writable(*cmp.Or(d.Spec.SetupPolicy, &d.Spec.Policy))
}

// under is the sandbox's spec for its backend, with another policy.
func (d *desired) under(policy model.Policy) sdk.Spec {
	spec := d.Spec.ForBackend()
	spec.Policy = policy.ForBackend()
	if policy.Network.Mode != sdk.NetworkOpen { // they wait for the seal
		spec.Ports = slices.DeleteFunc(slices.Clone(spec.Ports), hasHostIP)
	}
	return spec
}

// unsealed is the spec that a new sandbox is created with.
func (d *desired) unsealed() sdk.Spec {
	spec := d.under(d.buildPolicy())
	if d.runsSetup() && d.setupSettings != nil {
		spec.Settings = d.setupSettings
	}
	return spec
}

// reviewUpdateHook makes sure that an update will not fail at its last step for its own policy.
func (d *desired) reviewUpdateHook() error {
	if command, declared := d.Spec.Hooks[model.OnUpdate]; declared && !d.declared.Pending {
		if err := guardrail.Check(d.Spec.Policy.Exec, command); err != nil {
			return sdk.Errorf(sdk.CodeDenied, "in hook %q, %w", model.OnUpdate, err)
		}
	}
	return nil
}

// reviewSealing makes sure, before anything is created, that the backend can
// enforce the policy of setup and then change it to the final one.
func (d *desired) reviewSealing(ctx context.Context, old existing) error {
	policy := d.buildPolicy()
	for _, step := range d.Spec.Setup {
		if err := guardrail.Check(policy.Exec, step.Run); err != nil && d.runsSetup() && !d.declared.Pending {
			return sdk.Errorf(sdk.CodeDenied, "in setup %q, %w; a setup_policy can give setup other rules", step.Name, err)
		}
	}
	for hook, command := range d.Spec.Hooks {
		if err := guardrail.Check(d.Spec.Policy.Exec, command); err != nil && !d.declared.Pending {
			return sdk.Errorf(sdk.CodeDenied, "in hook %q, %w", hook, err)
		}
	}
	first, final := d.under(policy), d.Spec.ForBackend()
	if first.Equal(final) {
		return nil
	}
	if err := d.Host.Require(append(first.Requires(), sdk.CapUpdate)...); err != nil || model.HasUnknown(first.Settings) {
		return err
	}
	opensForSetup := first.Policy.Network.Mode == sdk.NetworkOpen && final.Policy.Network.Mode != sdk.NetworkOpen && d.needsOwnLoopback()
	review, err := d.backend.CachedReview(ctx, sdk.ReviewRequest{Spec: first, Current: old.specFor(d), NeedsOwnLoopback: opensForSetup})
	if err != nil {
		return err
	}
	if opensForSetup && review.Settings != nil {
		first.Settings, d.setupSettings = review.Settings, review.Settings
	}
	d.warnOfSetup(review.Warnings)
	if review, err = d.backend.CachedReview(ctx, sdk.ReviewRequest{Spec: final, Current: &first}); err == nil && review.Impact == sdk.ImpactReplace {
		return sdk.Errorf(sdk.CodeUnsupported, "it cannot go from the policy of setup to the final one and keep its files: %s", review.Reason)
	}
	return err
}

// warnOfSetup adds those of the warnings that the plan does not have yet.
func (d *desired) warnOfSetup(warnings []string) {
	for _, warning := range warnings {
		ofSetup := "during setup, " + warning
		if !slices.Contains(d.Review.Warnings, warning) && !slices.Contains(d.Review.Warnings, ofSetup) {
			d.warn(ofSetup)
		}
	}
}
