package engine

import (
	"cmp"
	"context"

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
	targets, err := parseSelection("The command", []string{name})
	if err != nil {
		return nil, "", err
	}
	unlock, err := p.Lock(ctx, "--ensure")
	if err != nil {
		return nil, "", err
	}
	defer unlock()

	actions := map[model.Address]plan.Action{}
	var stopped []model.Record
	planned, err := p.planApply(ctx, &planner{targets: targets, spare: func(have *model.Observed) bool {
		if (have.Status == model.StatusStopped || have.Impaired != "") && !have.Unsettled {
			stopped, actions[have.Address] = append(stopped, have.Record), plan.Start
		}
		return !have.Unsettled && (have.Status == model.StatusRunning || have.Status == model.StatusStopped)
	}})
	if err != nil {
		return nil, "", err
	}
	members, _ := planned.work.resolver.cfg.Expand(ctx, targets.selectors[0].Block()) // the plan has reported its problems
	if !targets.selectors[0].HasKey() && len(members) > 1 {
		return nil, "", whichSandbox(name, len(members), members[0].Address)
	}
	for _, record := range stopped {
		s, err := p.open(ctx, record)
		if err == nil {
			err = s.start(ctx)
		}
		if err != nil {
			return nil, "", failure("start", record.Address, err)
		}
	}
	if err := p.checkHarmless(ctx, planned, "`sbx apply`"); err != nil {
		return nil, "", err
	}
	if _, err := p.Apply(ctx, planned, ApplyOptions{}); err != nil {
		return nil, "", err
	}
	for _, change := range planned.Changes {
		actions[change.Address] = change.Action
	}
	s, err := p.Open(ctx, name)
	if err != nil {
		return nil, "", err
	}
	return s, cmp.Or(actions[s.record.Address], plan.None), nil
}
