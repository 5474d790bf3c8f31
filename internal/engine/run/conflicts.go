package run

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// leaveConflicting plans again, without the sandboxes that the host's newer files would
// harm. An agent cannot resolve that conflict, and must still reach its work.
func (r *run) leaveConflicting(ctx context.Context, refused *provision.Plan, req provision.Request) (*provision.Plan, error) {
	var left []*model.Observed
	for _, change := range refused.Changes {
		if !onlyFilesDiffer(change) {
			continue
		}
		if err := refused.CheckHarmless(ctx, []plan.Change{change}, r.override); sdk.CodeOf(err) == diag.CodeConflict {
			left = append(left, change.Before)
		} else if err != nil {
			return nil, err
		}
	}
	inUse := req.Leave
	req.Leave = func(have *model.Observed) bool {
		return slices.ContainsFunc(left, func(o *model.Observed) bool { return o.ID == have.ID }) || inUse(have)
	}
	planned, err := provision.NewPartialPlan(ctx, r.shared, req)
	if err == nil {
		err = planned.CheckHarmless(ctx, planned.Changes, r.override)
	}
	if err != nil {
		return nil, err
	}
	var stopped []model.Record
	for _, have := range left {
		r.shared.Notice("%s is served as it is, since the host's changes conflict with the work in it. `sbx plan` shows them.", have.Address)
		if needsResuming(have) {
			stopped = append(stopped, have.Record)
		}
	}
	return planned, resume(ctx, r.shared, stopped)
}

// onlyFilesDiffer reports whether a change can wait. One of anything else cannot: it may
// take a right or a secret away from the agent.
func onlyFilesDiffer(change plan.Change) bool {
	have := change.Before
	if have == nil || change.After == nil || !have.Exists() || have.Unsettled || have.Spec.Workspace.Mount {
		return false
	}
	return !slices.ContainsFunc(change.Attributes, func(a plan.Attribute) bool { return !a.OfFiles })
}
