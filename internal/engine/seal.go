package engine

import (
	"cmp"
	"context"
	"fmt"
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

// buildPolicy is the policy that a new sandbox has until it is sealed. It is no
// wider than what there is to do calls for.
func (d *desire) buildPolicy() model.Policy {
	switch {
	case d.setsUp():
		return d.setupPolicy()
	case d.Contents.Differs:
		return writable(d.Spec.Policy)
	default:
		return d.Spec.Policy
	}
}

// setsUp reports whether a new sandbox has steps to run.
func (d *desire) setsUp() bool { return len(d.Spec.Setup) > 0 && d.from == nil }

func (d *desire) setupPolicy() model.Policy {
	return writable(*cmp.Or(d.Spec.SetupPolicy, &d.Spec.Policy))
}

// under is the sandbox's spec for its backend, with another policy.
func (d *desire) under(policy model.Policy) sdk.Spec {
	spec := d.Spec.ForBackend()
	spec.Policy = policy.Policy
	return spec
}

// reviewSealing makes sure, before anything is created, that the backend can
// enforce the policy of setup and then leave it for the final one.
func (r *resolver) reviewSealing(ctx context.Context, d *desire) error {
	policy := d.buildPolicy()
	for _, step := range d.Spec.Setup {
		if err := guardrail.Check(policy.Exec, step.Run); err != nil && d.setsUp() && !d.declared.Pending {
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
	review, err := d.backend.review(ctx, sdk.ReviewRequest{Spec: first, Current: r.current(d, nil)})
	if err != nil {
		return err
	}
	for _, warning := range review.Warnings {
		if !slices.Contains(d.Review.Warnings, warning) {
			d.Review.Warnings = append(slices.Clip(d.Review.Warnings), "during setup, "+warning)
		}
	}
	if review, err = d.backend.review(ctx, sdk.ReviewRequest{Spec: final, Current: &first}); err == nil && review.Impact == sdk.ImpactReplace {
		return sdk.Errorf(sdk.CodeUnsupported, "it cannot go from the policy of setup to the final one and keep its files: %s", review.Reason)
	}
	return err
}

// reshape has the backend give the sandbox a new spec. The record says so first,
// and until it is saved again no command is let in: the policy may be either.
func (t *task) reshape(ctx context.Context, b *backend, spec sdk.Spec) error {
	t.record.Unsettled = true
	if err := t.save(ctx, t.record.Phase, nil); err != nil {
		return err
	}
	sandbox, err := b.Update(ctx, sdk.UpdateRequest{Ref: t.ref(), Spec: spec})
	if err != nil {
		return fmt.Errorf("changing its settings and policy: %w", err)
	}
	return t.adopt(b, sandbox)
}
