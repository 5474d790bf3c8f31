package provision

import (
	"context"
	"fmt"
	"maps"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// runsSetup reports whether a new sandbox has steps to run.
func (d *desired) runsSetup() bool { return len(d.Spec.Setup) > 0 && d.from == nil }

// runSetup runs the steps without the withheld variables, and then kills what they left running.
func (t *task) runSetup(ctx context.Context, want *desired, withheld []string) error {
	if !want.runsSetup() {
		return nil
	}
	if t.kind == partial { // no plan was shown
		for _, warning := range want.uncopiedInputs() {
			t.project.Notice("Warning: in %s, %s.", t.address, warning)
		}
	}
	if err := t.sendSecrets(ctx, want, nil); err != nil {
		return err
	}
	spec := want.Spec
	spec.Policy, spec.Env = want.buildPolicy(), maps.Clone(spec.Env)
	spec.Credentials = spec.SetupCredentials(model.Step{}, spec.Policy.Network)
	if err := t.box.InstallCredentials(ctx, spec.Policy, spec.Credentials, want.declared.Credentials); err != nil {
		return err
	}
	for _, name := range withheld {
		delete(spec.Env, name)
	}
	for i, step := range spec.Setup {
		command := sandbox.Command{Command: step.Run, Env: model.Merge(step.Env, want.declared.Steps[i].Secrets), User: step.User, Timeout: step.Timeout}
		run := func(spec model.Spec) error {
			return t.runStep(ctx, want, fmt.Sprintf("setup %q", step.Name), command, spec)
		}
		if err := t.withStepCredentials(ctx, want, spec, i, run); err != nil {
			if sdk.CodeOf(err) == diag.CodeFailed && spec.Policy.Network.Mode == sdk.NetworkNone && t.offline.explain(step.Run) {
				return sdk.Errorf(diag.CodeFailed, "%v\n%s", err, offlineSetup)
			}
			return err
		}
	}
	return t.box.WithRuntime(ctx, func(runtime engine.Runtime) error { return runtime.KillAll(ctx) })
}
