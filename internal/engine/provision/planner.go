package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// planner makes one plan. It walks the blocks in dependency order, because
// whether a sandbox stays decides what the ones that refer to it can know.
type planner struct {
	*Plan
	req Request
	cfg *project.Config

	needed     map[string]bool                     // blocks that targets depend on
	undeclared map[model.Address][]*model.Observed // records that no declaration has matched yet
	hostPorts  map[uint16]model.Address
	problems   diag.List
}

// planDeclared compares the configuration with what exists. No workspace gets the file omit.
func planDeclared(ctx context.Context, p *project.Project, kind kind, req Request, omit string) (*Plan, error) {
	cfg, records, err := p.ConfigWithFacts(ctx)
	if err != nil {
		return nil, err
	}
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return nil, err
	}
	if !req.Private {
		project.NoticeMove(ctx, p, records)
	}
	for _, record := range req.Known {
		cfg.SetFacts(record.Address, project.FactsOf(record))
	}
	req.Targets, req.Replace = cmp.Or(req.Targets, &project.Selection{}), cmp.Or(req.Replace, &project.Selection{})
	pl := &planner{req: req, cfg: cfg, hostPorts: map[uint16]model.Address{}, Plan: &Plan{
		Warnings: slices.Clip(cfg.Warnings), Records: records, kind: kind, project: p, route: preferDeclared(p),
		resolver: &resolver{project: p, store: store, cfg: cfg, from: req.From, omit: omit},
		desired:  map[model.Address]*desired{}, dependsOn: cfg.DependsOn(),
	}}
	pl.needed = req.Targets.Reachable(cfg.Needs())
	if records, err = pl.planMoves(ctx); err != nil {
		return nil, err
	}
	if pl.resolver.holders, err = loadCacheHolders(ctx, store, p.Instance, cfg, pl.Records); err != nil {
		return nil, err
	}
	if err := pl.refresh(ctx, records); err != nil {
		return nil, err
	}
	pl.foresee(ctx)
	for _, block := range cfg.Blocks() {
		pl.planBlock(ctx, block)
	}
	// After an error in a block, its records would all look undeclared.
	if kind == full && !pl.problems.HasErrors() {
		pl.planDeletes(ctx)
	}
	if err := cmp.Or(ctx.Err(), pl.problems.Err(), slices.Concat(req.Targets.Unmatched(), req.Replace.Unmatched()).Err()); err != nil {
		return nil, err
	}
	slices.SortStableFunc(pl.Changes, func(a, b plan.Change) int { return a.Address.Compare(b.Address) })
	pl.warnOfDeadEnds()
	if kind == full {
		pl.suggestMoves()
		err = pl.planOutputs(ctx)
	}
	return pl.Plan, err
}

// preferDeclared is a route that uses a backend's current settings if they lead to the
// record's scope, since the old address of an engine that has moved may not answer.
func preferDeclared(p *project.Project) engine.Route {
	var declared memo.Map[string, *engine.Backend]
	return func(ctx context.Context, record model.Record) (*engine.Backend, error) {
		recorded := record.Spec.Backend
		b, err := declared.Get(recorded.Name, func() (*engine.Backend, error) { return p.DeclaredBackend(ctx, recorded.Name) })
		if err == nil && b.Plugin == recorded.Plugin && b.CheckScope(ctx, record) == nil {
			return b, nil
		}
		return p.Route(ctx, record)
	}
}

// refresh observes the records that the plan covers.
func (pl *planner) refresh(ctx context.Context, records []model.Record) error {
	if uncovered := func(record model.Record) bool { return !pl.covers(record.Address) }; slices.ContainsFunc(records, uncovered) {
		records = slices.DeleteFunc(slices.Clone(records), uncovered)
	}
	observed, err := pl.project.Engine.Observe(ctx, records, pl.route)
	if err != nil {
		return err
	}
	pl.undeclared = make(map[model.Address][]*model.Observed, len(observed))
	for i, o := range observed {
		pl.undeclared[o.Address] = append(pl.undeclared[o.Address], &observed[i])
	}
	return engine.Unreachable(observed)
}

func (pl *planner) covers(address model.Address) bool {
	if pl.req.Only != nil {
		return pl.req.Only(address)
	}
	return pl.req.Targets.Matches(address) || pl.req.Targets.Empty() || pl.needed[address.Block]
}

func (pl *planner) planBlock(ctx context.Context, block string) {
	members, problems := pl.cfg.Expand(ctx, block)
	if problems.HasErrors() {
		pl.problems = append(pl.problems, problems...)
		return
	}
	for _, member := range members {
		if !pl.covers(member.Address) {
			continue
		}
		// Stop at the first error, which the other members would mostly repeat.
		if err := pl.planMember(ctx, member); err != nil {
			pl.problems = append(pl.problems, diag.From(err)...)
			return
		}
	}
}

func (pl *planner) planMember(ctx context.Context, member config.Sandbox) error {
	address := member.Address
	have, leftOver := plan.Current(pl.undeclared[address])
	delete(pl.undeclared, address)
	for _, o := range leftOver {
		pl.add(plan.Remove(o, "it is left over from an earlier apply"))
	}
	if have != nil && have.DestroyAfterRun {
		pl.adopted = append(pl.adopted, have)
	}
	if have != nil && pl.req.Leave != nil && pl.req.Leave(have) {
		return nil
	}
	want, change, err := pl.decide(ctx, member, have)
	if err != nil {
		return err
	}
	if err := pl.reserveHostPorts(want); err != nil {
		return err
	}
	if change.Loses() && member.Spec.Lifecycle.PreventDestroy {
		return pl.refuseDestroy(change, "replace", "Undo that change, or turn prevent_destroy off.")
	}
	if name := change.LockedOut(); name != "" {
		return pl.resolver.locate(want, "service", fmt.Sprintf("Service %q cannot change its login", name), sdk.Errorf(sdk.CodeInvalid,
			"its data was made with another user, password or database; go back to those, or start with new data by renaming the service"))
	}
	if len(want.exposed) > 0 {
		pl.Warnings = append(pl.Warnings, diag.About(address, sdk.CodeDenied, address.String()+" can see files that exclude matches",
			"%s appeared after the workspace was mounted. If the sandbox did not make them, hide them with --replace.", diag.SomeOf(want.exposed)).AsWarnings()...)
	}
	pl.Warnings = append(pl.Warnings, want.notSynced()...)
	if change.Action != plan.None {
		pl.add(change)
		pl.desired[address] = want
	}
	return nil
}

// decide resolves a declaration, and compares it with the sandbox that exists, if any.
func (pl *planner) decide(ctx context.Context, member config.Sandbox, have *model.Observed) (want *desired, change plan.Change, err error) {
	address := member.Address
	if have != nil && have.Phase.Provisioned() && len(have.Spec.Ports) > 0 {
		// A port that changes gets its address only at apply.
		facts := project.FactsOf(have.Record)
		if !plan.Ignores(member.Ignore, model.FieldAll, "") {
			facts.Ports = keptPorts(have.Record, member.Spec)
		}
		pl.cfg.SetFacts(address, facts)
		if member, err = pl.resolver.evaluate(ctx, address); err != nil {
			return nil, change, err
		}
	}
	force := pl.req.Replace.Matches(address)
	if want, err = pl.resolver.resolve(ctx, member, existing{updated: have}); err != nil {
		return nil, change, err
	}
	want.ForceReplace = force
	if change = plan.Decide(want.Desired, have); have != nil && change.Creates() {
		// A new sandbox has a new id, none of the old files, and nothing to ignore.
		pl.cfg.SetFacts(address, config.Facts{})
		if want, err = pl.resolver.resolveAgain(ctx, address, existing{replaced: have}); err != nil {
			return nil, change, err
		}
		change = change.Renewed(want.Desired)
		change.CreatesFirst = pl.req.From != nil && pl.req.From.Address == address && change.Deletes() && have.Phase.Provisioned()
	}
	return want, change, nil
}

func (pl *planner) planDeletes(ctx context.Context) {
	for _, address := range slices.SortedFunc(maps.Keys(pl.undeclared), model.Address.Compare) {
		for _, o := range pl.undeclared[address] {
			change := plan.Remove(o, "it is no longer in the configuration")
			// A block that is removed takes its prevent_destroy with it.
			if pl.cfg.Declares(address.Block) && change.Loses() && preventsDestroy(ctx, pl.cfg, o.Record) {
				pl.problems = append(pl.problems, pl.refuseDestroy(change, "destroy",
					"To keep it, undo that change. To remove it, first put it back with prevent_destroy off for it, and apply.")...)
			}
			pl.add(change)
		}
	}
}

func (pl *planner) refuseDestroy(change plan.Change, verb, advice string) diag.List {
	problems := diag.About(change.Address, sdk.CodeDenied, "Sandbox cannot be destroyed",
		"%s has lifecycle.prevent_destroy set, but this plan would %s it. %s", change.Address, verb, advice)
	problems[0].Location = pl.cfg.Locate(change.Address.Block, "lifecycle")
	return problems
}
