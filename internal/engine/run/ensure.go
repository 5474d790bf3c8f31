package run

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Ensure is [sandbox.Open], but first resumes or creates the instance's sandbox and those
// that it depends on. One that exists is left as it is, and is not synced. The
// action is none, start, create or replace.
func Ensure(ctx context.Context, p *project.Project, name string) (*sandbox.Sandbox, plan.Action, error) {
	if box, err := sandbox.Open(ctx, p, name); err == nil && len(box.Record.Spec.DependsOn)+len(box.Record.Spec.Links)+len(box.Record.Spec.Services) == 0 {
		if now, err := box.Backend.Inspect(ctx, box.Ref()); err == nil && now.Status == sdk.StatusRunning {
			return box, plan.None, nil
		}
	}
	targets, err := project.Select(name)
	if err != nil {
		return nil, "", err
	}
	unlock, err := p.Lock(ctx, "--ensure")
	if err != nil {
		return nil, "", err
	}
	defer unlock()

	e, err := planEnsure(ctx, p, provision.Request{Targets: targets, Replace: &project.Selection{}})
	if err != nil {
		return nil, "", err
	}
	members, _ := expandNamed(ctx, p, targets) // the plan has reported its problems
	if len(members) > 1 {
		return nil, "", project.Ambiguous(name, len(members), members[0].Address)
	}
	if err := e.apply(ctx, e.Changes); err != nil {
		return nil, "", err
	}
	box, err := sandbox.Open(ctx, p, name)
	if err != nil {
		return nil, "", err
	}
	if slices.ContainsFunc(e.stopped, func(record model.Record) bool { return record.ID == box.Record.ID }) {
		return box, plan.Start, nil
	}
	return box, e.Action(box.Record.Address), nil
}

// ensurePlan creates the targets and their dependencies, but only resumes those that exist.
type ensurePlan struct {
	*provision.Plan
	project *project.Project
	stopped []model.Record // to resume
}

func planEnsure(ctx context.Context, p *project.Project, req provision.Request) (e ensurePlan, err error) {
	req.Leave = func(have *model.Observed) bool {
		leave := !req.Replace.Matches(have.Address) && !have.Unsettled && have.Exists()
		if leave && needsResuming(have) {
			e.stopped = append(e.stopped, have.Record)
		}
		return leave
	}
	e.project = p
	e.Plan, err = provision.NewPartialPlan(ctx, p, req)
	return e, err
}

// apply refuses if one of the changes that the user did not ask for would do harm.
func (e ensurePlan) apply(ctx context.Context, unasked []plan.Change) error {
	if err := e.CheckHarmless(ctx, unasked, "`sbx apply`"); err != nil {
		return err
	}
	if err := resume(ctx, e.project, e.stopped); err != nil {
		return err
	}
	_, err := e.Apply(ctx, provision.ApplyOptions{})
	return err
}

func needsResuming(have *model.Observed) bool {
	return have.Status == model.StatusStopped || have.Impaired != ""
}

func resume(ctx context.Context, p *project.Project, stopped []model.Record) error {
	for _, record := range stopped {
		box, err := sandbox.FromRecord(ctx, p, record)
		if err == nil {
			err = box.Resume(ctx)
		}
		if err != nil {
			return diag.Failed("start", record.Address, err)
		}
	}
	return nil
}
