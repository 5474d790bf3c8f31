package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// planWork is what Apply needs of a plan besides its changes.
type planWork struct {
	resolver  *resolver // nil for a destroy
	reach     route
	desires   map[model.Address]*desire
	dependsOn map[string][]string
	records   []model.Record // as they were when the plan was made

	// partial says that the plan is a command's own, and deletes nothing undeclared.
	partial bool

	// saved says that the plan came from a file, so only the files that it saw may be sent.
	saved bool

	// transient, in a run, says which sandboxes it means to destroy. For its
	// private instance tethers is set too, and keeps those alive until it ends.
	transient func(model.Spec) bool
	tethers   context.Context
	mayKeep   bool // the run may have to untie them

	// throwaway says that the run has no use for the files of those that it destroys.
	throwaway bool

	// reason, if set, is why work is saved, in place of what each change says.
	reason recovery.Reason

	// doomed are the sandboxes that an earlier run meant to destroy.
	doomed []*model.Observed
}

// Plan refreshes and works out the changes. It changes nothing.
func (p *Project) Plan(ctx context.Context, options PlanOptions) (*Plan, error) {
	targets, err := parseSelection("--target", options.Targets)
	if err != nil {
		return nil, err
	}
	replace, err := parseSelection("--replace", options.Replace)
	if err != nil {
		return nil, err
	}
	if options.Destroy && len(replace.selectors) > 0 {
		return nil, diag.Errorf(sdk.CodeInvalid, "--replace does not go with a destroy", "Use --target to destroy some sandboxes only.")
	}
	var planned *Plan
	if options.Destroy {
		planned, err = p.planDestroy(ctx, targets)
	} else {
		planned, err = p.planApply(ctx, &planner{targets: targets, replace: replace, omit: options.File})
	}
	if err != nil {
		return planned, err
	}
	return planned, p.nameWork(ctx, planned)
}

// planApply runs a planner that has only its options set.
func (p *Project) planApply(ctx context.Context, pl *planner) (*Plan, error) {
	cfg, records, err := p.configWithFacts(ctx)
	if err != nil {
		return nil, err
	}
	if !pl.private {
		p.noteMoves(ctx, records)
	}
	for _, record := range pl.known {
		cfg.SetFacts(record.Address, factsOf(record))
	}
	pl.project, pl.cfg, pl.result = p, cfg, &Plan{Warnings: cfg.warnings}
	pl.targets, pl.replace = cmp.Or(pl.targets, &selection{}), cmp.Or(pl.replace, &selection{})
	if err := pl.refresh(ctx, records); err != nil {
		return nil, err
	}
	for _, block := range cfg.Blocks() {
		pl.planBlock(ctx, block)
	}
	if !pl.result.work.partial {
		pl.planDeletes(ctx)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := pl.problems.Err(); err != nil {
		return nil, err
	}
	if err := slices.Concat(pl.targets.unmatched(), pl.replace.unmatched()).Err(); err != nil {
		return nil, err
	}
	pl.result.sortChanges()
	if pl.result.work.partial {
		return pl.result, nil
	}
	return pl.result, pl.planOutputs(ctx)
}

// planner makes one plan. It walks the blocks in dependency order, because
// whether a sandbox stays decides what the ones that refer to it can know.
type planner struct {
	project          *Project
	cfg              loaded
	targets, replace *selection

	// Either of these makes the plan partial. With only, it covers just those
	// addresses; with spare, it leaves those sandboxes as they are.
	only  func(model.Address) bool
	spare func(*model.Observed) bool

	omit string // a file that no workspace gets

	// known are sandboxes of another instance that this one's may refer to.
	known []model.Record

	private bool // the instance is a run's own

	needed    map[string]bool                     // blocks that targets depend on
	unclaimed map[model.Address][]*model.Observed // records that no declaration has taken yet
	hostPorts map[uint16]model.Address

	result   *Plan
	problems diag.List
}

// refresh observes the records that the plan covers.
func (pl *planner) refresh(ctx context.Context, records []model.Record) error {
	p := pl.project
	store, err := p.engine.store(ctx)
	if err != nil {
		return err
	}
	work := planWork{
		resolver: &resolver{project: p, store: store, cfg: pl.cfg, omit: pl.omit},
		reach:    p.asDeclared(pl.cfg),
		partial:  pl.only != nil || pl.spare != nil,
		desires:  map[model.Address]*desire{}, dependsOn: pl.cfg.dependsOn(),
	}
	pl.result.work, pl.hostPorts = work, map[uint16]model.Address{}
	pl.needed = reachable(pl.targets.blocks(), work.dependsOn)

	pl.result.work.records = records
	if uncovered := func(record model.Record) bool { return !pl.covers(record.Address) }; slices.ContainsFunc(records, uncovered) {
		records = slices.DeleteFunc(slices.Clone(records), uncovered)
	}
	observed, err := p.engine.observe(ctx, records, work.reach)
	if err != nil {
		return err
	}
	pl.unclaimed = make(map[model.Address][]*model.Observed, len(observed))
	for i, o := range observed {
		pl.unclaimed[o.Address] = append(pl.unclaimed[o.Address], &observed[i])
	}
	return unreachable(observed)
}

func (pl *planner) covers(address model.Address) bool {
	if pl.only != nil {
		return pl.only(address)
	}
	return pl.targets.matches(address) || len(pl.targets.selectors) == 0 || pl.needed[address.Block]
}

func (pl *planner) planBlock(ctx context.Context, block config.Block) {
	members, problems := pl.cfg.Expand(ctx, block.Name)
	if problems.HasErrors() {
		pl.problems = append(pl.problems, problems...)
		return
	}
	for _, member := range members {
		if !pl.covers(member.Address) {
			continue
		}
		// The other members would mostly repeat the same mistake.
		if err := pl.planMember(ctx, member); err != nil {
			pl.problems = append(pl.problems, diag.From(err)...)
			return
		}
	}
}

func (pl *planner) planMember(ctx context.Context, member config.Sandbox) error {
	have, leftOver := plan.Current(pl.unclaimed[member.Address])
	delete(pl.unclaimed, member.Address)
	for _, o := range leftOver {
		pl.result.add(plan.Remove(o, "it is left over from an earlier apply"))
	}

	if have != nil && have.DestroyAfterRun {
		pl.result.work.doomed = append(pl.result.work.doomed, have)
	}
	if have != nil && pl.spare != nil && pl.spare(have) {
		return nil
	}

	if have != nil && have.Phase.Provisioned() && len(have.Ports) > 0 {
		// A port that changes gets its address only at apply.
		facts := factsOf(have.Record)
		if !plan.Ignores(member.Ignore, model.FieldAll, "") {
			facts.Ports = keptPorts(have.Record, member.Spec)
		}
		pl.cfg.SetFacts(member.Address, facts)
		var problems diag.List
		if member, problems = pl.cfg.Evaluate(ctx, member.Address); problems.HasErrors() {
			return problems
		}
	}

	resolver, force := pl.result.work.resolver, pl.replace.matches(member.Address)
	want, err := resolver.resolve(ctx, member, have)
	if err != nil {
		return err
	}
	want.ForceReplace = force
	change := plan.Decide(want.Desired, have)
	if have != nil && change.Creates() {
		// A new sandbox has a new id, none of the old files, and nothing to ignore.
		pl.cfg.SetFacts(member.Address, config.Facts{})
		resolver.outgoing = have
		want, err = resolver.resolveAgain(ctx, member.Address, nil)
		if resolver.outgoing = nil; err != nil {
			return err
		}
		change = change.Renewed(want.Desired)
	}
	if err := pl.claimHostPorts(want); err != nil {
		return err
	}
	if change.Loses() && member.Spec.Lifecycle.PreventDestroy {
		return pl.refuseDestroy(change, "replace", "Undo that change, or turn prevent_destroy off.")
	}
	if len(want.exposed) > 0 {
		pl.result.Warnings = append(pl.result.Warnings, diag.Diagnostic{
			Severity: diag.Warning, Code: sdk.CodeDenied, Address: member.Address.String(),
			Summary: member.Address.String() + " can see files that exclude matches",
			Detail:  someOf(want.exposed) + " appeared after the workspace was mounted. If the sandbox did not make them, hide them with --replace.",
		})
	}
	pl.result.Warnings = append(pl.result.Warnings, want.notSynced()...)
	if change.Action != plan.None {
		pl.result.add(change)
		pl.result.work.desires[member.Address] = want
	}
	return nil
}

func (pl *planner) planDeletes(ctx context.Context) {
	if pl.problems.HasErrors() {
		return // a block that failed has claimed nothing
	}
	for _, address := range slices.SortedFunc(maps.Keys(pl.unclaimed), model.Address.Compare) {
		for _, o := range pl.unclaimed[address] {
			change := plan.Remove(o, "it is no longer in the configuration")
			// A block that is removed takes its prevent_destroy with it.
			if _, declared := pl.result.work.dependsOn[address.Block]; declared && change.Loses() && pl.cfg.protects(ctx, o.Record) {
				pl.problems = append(pl.problems, pl.refuseDestroy(change, "destroy",
					"To keep it, undo that change. To remove it, first put it back with prevent_destroy off for it, and apply.")...)
			}
			pl.result.add(change)
		}
	}
}

func (pl *planner) refuseDestroy(change plan.Change, verb, advice string) diag.List {
	problems := problemWith(change.Address, sdk.CodeDenied, "Sandbox cannot be destroyed",
		"%s has lifecycle.prevent_destroy set, but this plan would %s it. %s", change.Address, verb, advice)
	problems[0].Location = pl.cfg.Locate(change.Address.Block, "lifecycle")
	return problems
}

func (p *Plan) add(change plan.Change) {
	p.Changes = append(p.Changes, change)
	p.Counts.Add(change.Action)
}

func (p *Plan) actions() map[model.Address]plan.Action {
	actions := make(map[model.Address]plan.Action, len(p.Changes))
	for _, change := range p.Changes {
		actions[change.Address] = change.Action
	}
	return actions
}

func (p *Plan) sortChanges() {
	slices.SortStableFunc(p.Changes, func(a, b plan.Change) int { return a.Address.Compare(b.Address) })
}
