package run

import (
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A stage is blocks of one instance that can be applied together. The shared
// instance is locked only during its own stages, so private sandboxes never make
// runs wait for each other.
type stage struct {
	project *project.Project
	blocks  map[string]bool // true for those that another needs, with all their members
}

// planStages works out what the run needs, and returns the members that it names.
func (r *run) planStages(ctx context.Context) (members []config.Sandbox, err error) {
	if r.named, err = project.Select(r.options.Name); err != nil {
		return nil, err
	}
	order, placed, err := r.placeBlocks(ctx)
	if err != nil {
		return nil, err
	}
	needs := map[string][]string{}
	for block, b := range placed {
		needs[block] = b.needs
	}
	needed := r.named.Reachable(needs)

	stageOf := map[string]int{}
	var add func(block string)
	add = func(block string) {
		b, waiting := placed[block]
		if !waiting {
			return
		}
		delete(placed, block)
		at := 0
		for _, dependency := range b.dependsOn {
			add(dependency)
			at = max(at, stageOf[dependency])
		}
		matched := slices.DeleteFunc(b.members, func(s config.Sandbox) bool { return !r.named.Matches(s.Address) })
		if members = append(members, matched...); len(matched) == 0 && !needed[block] {
			return
		}
		for at < len(r.stages) && r.stages[at].project != b.project {
			at++
		}
		if at == len(r.stages) {
			r.stages = append(r.stages, stage{b.project, map[string]bool{}})
		}
		r.stages[at].blocks[block], stageOf[block] = needed[block], at
	}
	for _, block := range order {
		add(block)
	}
	return members, r.named.Unmatched().Err()
}

// placement is a block as the instance that gets it declares it, which may depend on sbx.instance.
type placement struct {
	project          *project.Project
	members          []config.Sandbox
	dependsOn, needs []string
}

// placeBlocks gives the shared instance the blocks that are reused, and the private one all its others.
// The two have different blocks if sbx.instance decides the instances of a module.
func (r *run) placeBlocks(ctx context.Context) (order []string, placed map[string]placement, _ error) {
	placed = map[string]placement{}
	for _, p := range []*project.Project{r.shared, r.private} {
		cfg, err := p.Config(ctx)
		if err != nil {
			return nil, nil, err
		}
		dependsOn, needs := cfg.DependsOn(), cfg.Needs()
		order = append(order, cfg.Blocks()...)
		for _, block := range cfg.Blocks() {
			if _, done := placed[block]; done {
				continue
			}
			members, err := expand(ctx, p, block)
			if err != nil {
				return nil, nil, err
			}
			if p == r.private || len(members) > 0 && members[0].Spec.Lifecycle.Reuse == model.ReuseInstance && !r.options.Private {
				placed[block] = placement{p, members, dependsOn[block], needs[block]}
			}
		}
		// A configuration that reuses everything need not load under a run's key.
		if len(placed) == len(order) && len(placed) > 0 {
			break
		}
	}
	return order, placed, nil
}

func expand(ctx context.Context, p *project.Project, block string) ([]config.Sandbox, error) {
	cfg, err := p.Config(ctx)
	if err != nil {
		return nil, err
	}
	members, problems := cfg.Expand(ctx, block)
	return members, problems.Err()
}

// expandNamed returns the declared sandboxes that one name means.
func expandNamed(ctx context.Context, p *project.Project, named *project.Selection) (members []config.Sandbox, _ error) {
	cfg, err := p.Config(ctx)
	if err != nil {
		return nil, err
	}
	for _, block := range slices.DeleteFunc(cfg.Blocks(), func(block string) bool { return !named.First().Reaches(block) }) {
		all, err := expand(ctx, p, block)
		if err != nil {
			return nil, err
		}
		members = append(members, slices.DeleteFunc(all, func(member config.Sandbox) bool { return !named.Matches(member.Address) })...)
	}
	return members, nil
}

// provisionAll applies the stages in order. If leave is set, it picks existing
// sandboxes that stay as they are.
func (r *run) provisionAll(ctx context.Context, leave func(*model.Observed) bool) error {
	for _, stage := range r.stages {
		if err := r.provision(ctx, stage, leave); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// provision applies one stage, and takes its sandboxes' use locks before it unlocks the instance.
func (r *run) provision(ctx context.Context, s stage, leave func(*model.Observed) bool) error {
	p := s.project
	unlock, err := p.Lock(ctx, "run")
	if err != nil {
		return err
	}
	defer unlock()

	covers := func(address model.Address) bool {
		whole, has := s.blocks[address.Block]
		return whole || has && r.named.Matches(address)
	}
	req := provision.Request{Only: covers, Leave: leave, Known: r.ready, Private: p == r.private}
	planned, err := provision.NewPartialPlan(ctx, p, req)
	if err != nil {
		return err
	}
	if p == r.shared && !r.options.Force {
		err := planned.CheckHarmless(ctx, planned.Changes, r.override)
		if sdk.CodeOf(err) == diag.CodeConflict && r.reason == recovery.MCP {
			planned, err = r.leaveConflicting(ctx, planned, req)
		}
		if err != nil {
			return err
		}
	}
	p.Warn(slices.DeleteFunc(slices.Clone(planned.Warnings), func(d diag.Diagnostic) bool { return d.Code != diag.CodeConflict }))
	options := provision.ApplyOptions{DestroyAfterRun: func(spec model.Spec) bool { return r.destroys(p, spec) }}
	options.Parallelism, options.KeepFailed, options.Salvage = r.options.Parallelism, r.options.KeepFailed, r.salvage
	if p == r.private {
		r.noticeApplied(ctx, s)
		// With --pull the files matter: if sbx is killed before it has pulled, gc saves them.
		options.Throwaway = r.reason == recovery.Run && !r.options.Pull
		options.Lease = &provision.Lease{Until: r.leases, Revocable: r.options.Pull}
		for _, change := range planned.Changes {
			if change.After != nil {
				r.keepAlive[change.Address] = change.After.Lifecycle.KeepAlive
			}
		}
	}
	_, applyErr := planned.Apply(ctx, options)

	// Also after a failure, so that the cleanup knows what was finished.
	ctx = context.WithoutCancel(ctx)
	records, err := p.Records(ctx)
	for _, record := range records {
		if !covers(record.Address) || err != nil {
			continue
		}
		if err = r.locks.take(ctx, record); err == nil {
			r.ready, r.actions[record.ID] = append(r.ready, record), planned.Action(record.Address)
		}
	}
	return errors.Join(applyErr, err)
}

// noticeApplied points out that the run does not use a sandbox that `sbx apply` made.
func (r *run) noticeApplied(ctx context.Context, s stage) {
	applied, _ := r.shared.Records(ctx) // a failure only loses the notice
	if slices.ContainsFunc(applied, func(record model.Record) bool {
		_, has := s.blocks[record.Address.Block]
		return has && r.named.Matches(record.Address)
	}) {
		r.shared.Notice("This run has a private %s. To use the one that is applied, use `sbx exec`, or set reuse = \"instance\".", r.named.First())
	}
}
