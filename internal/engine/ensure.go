package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Ensure is Open, but first resumes or creates the instance's sandbox and those
// that it depends on. One that exists is left as it is, and is not synced. The
// action is none, start, create or replace.
func (p *Project) Ensure(ctx context.Context, name string) (*Sandbox, plan.Action, error) {
	if s, err := p.Open(ctx, name); err == nil && len(s.record.Spec.DependsOn)+len(s.record.Spec.Services) == 0 {
		if now, err := s.backend.Inspect(ctx, s.ref); err == nil && now.Status == sdk.StatusRunning {
			return s, plan.None, nil
		}
	}
	targets, err := parseNames(name)
	if err != nil {
		return nil, "", err
	}
	unlock, err := p.Lock(ctx, "--ensure")
	if err != nil {
		return nil, "", err
	}
	defer unlock()

	planned, down, err := p.planEnsure(ctx, targets, &selection{})
	if err != nil {
		return nil, "", err
	}
	members, _ := p.members(ctx, targets.selectors[0].Block()) // the plan has reported its problems
	if !targets.selectors[0].HasKey() && len(members) > 1 {
		return nil, "", whichSandbox(name, len(members), members[0].Address)
	}
	if err := p.applyEnsure(ctx, planned, down, planned.Changes); err != nil {
		return nil, "", err
	}
	s, err := p.Open(ctx, name)
	if err != nil {
		return nil, "", err
	}
	if slices.ContainsFunc(down, func(record model.Record) bool { return record.ID == s.record.ID }) {
		return s, plan.Start, nil
	}
	return s, cmp.Or(planned.actions()[s.record.Address], plan.None), nil
}

// planEnsure plans the targets and all that they depend on, but leaves out what
// is usable and not to be replaced. Of that, down is what needs starting.
func (p *Project) planEnsure(ctx context.Context, targets, replace *selection) (planned *Plan, down []model.Record, err error) {
	planned, err = p.planApply(ctx, &planner{targets: targets, replace: replace, spare: func(have *model.Observed) bool {
		spared := !replace.matches(have.Address) && !have.Unsettled && intact(have)
		if spared && (have.Status == model.StatusStopped || have.Impaired != "") {
			down = append(down, have.Record)
		}
		return spared
	}})
	return planned, down, err
}

// applyEnsure refuses if one of the changes that nobody asked for would do harm.
func (p *Project) applyEnsure(ctx context.Context, planned *Plan, down []model.Record, unasked []plan.Change) error {
	if err := p.checkHarmless(ctx, planned.work, unasked, "`sbx apply`"); err != nil {
		return err
	}
	for _, record := range down {
		s, err := p.open(ctx, record)
		if err == nil {
			err = s.start(ctx)
		}
		if err != nil {
			return failure("start", record.Address, err)
		}
	}
	_, err := p.Apply(ctx, planned, ApplyOptions{})
	return err
}
