package run

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
)

// Sync copies the host's changes into a running sandbox, and returns it as it then is.
// No plan is shown, so it refuses any other change, and one that would do harm.
func Sync(ctx context.Context, box *sandbox.Sandbox) (*sandbox.Sandbox, error) {
	if err := box.CheckReady(); err != nil {
		return nil, err
	}
	p, address := box.Project, box.Record.Address
	unlock, err := p.Lock(ctx, "--sync")
	if err != nil {
		return nil, err
	}
	defer unlock()
	covered := false
	planned, err := provision.NewPartialPlan(ctx, p, provision.Request{
		Only: func(a model.Address) bool { return a == address },
		// The command then says what became of one that does not run.
		Leave: func(have *model.Observed) bool {
			covered = true
			return have.Status != model.StatusRunning
		},
	})
	if err != nil {
		return nil, err
	}
	if !covered {
		return nil, diag.About(address, diag.CodeConflict, address.String()+" cannot be synced", "It is no longer in the configuration.")
	}
	if !slices.ContainsFunc(planned.Changes, func(change plan.Change) bool { return change.Action != plan.Start }) {
		return sandbox.Open(ctx, p, address.String())
	}
	for _, change := range planned.Changes {
		if change.Action != plan.Update || !onlyFilesDiffer(change) {
			return nil, diag.About(address, diag.CodeConflict, address.String()+" needs more than a sync",
				"It has a pending %s%s. `sbx apply` shows the change and makes it.", change.Action, causeOf(change))
		}
	}
	if err := planned.CheckHarmless(ctx, planned.Changes, "`sbx apply`"); err != nil {
		return nil, err
	}
	p.Warn(slices.DeleteFunc(slices.Clone(planned.Warnings), func(d diag.Diagnostic) bool { return d.Code != diag.CodeConflict }))
	if _, err := planned.Apply(ctx, provision.ApplyOptions{}); err != nil {
		return nil, err
	}
	return sandbox.Open(ctx, p, address.String())
}

func causeOf(change plan.Change) string {
	var paths []string
	for _, attribute := range change.Attributes {
		paths = append(paths, attribute.Path)
	}
	switch {
	case len(paths) > 0:
		return ", for a change to " + diag.SomeOf(paths)
	case change.Reason != "":
		return ", because " + change.Reason
	default:
		return ""
	}
}
