package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// RunOptions describe one `sbx run`.
type RunOptions struct {
	Name    string
	Keep    bool // destroy nothing afterwards
	Force   bool // apply changes that lose work or interrupt another run
	Private bool // make everything afresh and destroy it, whatever its lifecycle
	Pull    bool // bring the members' changes back, or else keep them
	CopyOut []CopyOut

	// Command returns what to run in a member, given how many there are. With
	// no argv and no line it is the sandbox's own command.
	Command func(member model.Address, members int) Command
}

// RunResult is the outcome of a run.
type RunResult struct {
	Members []MemberResult // in address order
}

// MemberResult is the outcome in one sandbox of a run.
type MemberResult struct {
	Result
	Address model.Address
	ID      string
	Action  plan.Action
	Err     error // sbx or the sandbox failed, so Result is empty
}

// Run makes sure of a sandbox and of all that it depends on, runs a command in
// each member, and cleans up as their lifecycles say. Cancelling ctx stops the
// preparations; commands that have begun end by their signals.
func (p *Project) Run(ctx context.Context, options RunOptions) (result RunResult, err error) {
	r := newRun(p, p.sibling(runInstancePrefix+newID()), options)
	members, err := r.survey(ctx)
	if err == nil {
		err = r.settleCommands(members)
	}
	if err != nil {
		return result, err
	}
	lasting := context.WithoutCancel(ctx)
	var untether context.CancelFunc
	r.tethers, untether = context.WithCancel(lasting)
	defer untether()
	defer func() { err = errors.Join(err, r.cleanUp(lasting)) }()

	if err := r.provisionAll(ctx); err != nil {
		return result, err
	}
	r.keepClaims(lasting)
	return r.work(ctx)
}

const runInstancePrefix = "run-"

// run is one `sbx run`. Each sandbox that it needs is either the instance's one
// or private, in an instance made for this run.
type run struct {
	options         RunOptions
	shared, private *Project

	named    *selection
	commands map[model.Address]Command // of the members
	stages   []stage

	// spare, if set, picks sandboxes to leave as they are.
	spare func(*model.Observed) bool

	reason recovery.Reason // for the work that its cleanup saves

	wayOn       string // what goes on with a change that would do harm
	stopKeeping func() // ends keepClaims

	tethers context.Context
	held    []func()               // releases each lock that the run holds
	using   []model.Record         // the sandboxes that are ready
	actions map[string]plan.Action // by id: what it took to make them so

	keepAlive map[model.Address]time.Duration // as declared, whatever the tether
	kept      map[string]bool                 // by id: those that a failed pull spares
}

func newRun(shared, private *Project, options RunOptions) *run {
	return &run{
		options: options, shared: shared, private: private, reason: recovery.Run, wayOn: "--force", stopKeeping: func() {},
		actions: map[string]plan.Action{}, keepAlive: map[model.Address]time.Duration{}, kept: map[string]bool{},
	}
}

// A stage is blocks that can be applied together. The instance's lock is held
// only for its own, so that private sandboxes never make runs wait in line.
type stage struct {
	project *Project
	blocks  map[string]bool
}

// survey works out what the run needs, and returns the members that it names.
func (r *run) survey(ctx context.Context) (members []config.Sandbox, err error) {
	if r.named, err = parseNames(r.options.Name); err != nil {
		return nil, err
	}
	cfg, err := r.shared.config(ctx)
	if err != nil {
		return nil, err
	}
	needed := reachable(r.named.blocks(), cfg.dependsOn())

	stageOf := map[string]int{}
	for _, block := range cfg.Blocks() {
		project, declared, err := r.place(ctx, block.Name)
		if err != nil {
			return nil, err
		}
		matched := slices.DeleteFunc(declared, func(s config.Sandbox) bool { return !r.named.matches(s.Address) })
		if members = append(members, matched...); len(matched) == 0 && !needed[block.Name] {
			continue
		}
		at := 0
		for _, dependency := range block.DependsOn {
			at = max(at, stageOf[dependency])
		}
		for at < len(r.stages) && r.stages[at].project != project {
			at++
		}
		if at == len(r.stages) {
			r.stages = append(r.stages, stage{project, map[string]bool{}})
		}
		r.stages[at].blocks[block.Name], stageOf[block.Name] = true, at
	}
	return members, r.named.unmatched().Err()
}

// place chooses the instance for a block, and returns the members that it has
// there: they, like its reuse, may depend on sbx.instance.
func (r *run) place(ctx context.Context, block string) (*Project, []config.Sandbox, error) {
	members, err := r.shared.members(ctx, block)
	if err != nil || len(members) > 0 && members[0].Spec.Lifecycle.Reuse == model.ReuseInstance && !r.options.Private {
		return r.shared, members, err
	}
	members, err = r.private.members(ctx, block)
	return r.private, members, err
}

// settleCommands checks what it can before anything exists.
func (r *run) settleCommands(members []config.Sandbox) error {
	r.commands = map[model.Address]Command{}
	for _, member := range members {
		command := r.options.Command(member.Address, len(members))
		r.commands[member.Address] = command
		if r.options.Pull {
			if err := checkPullable(member.Address, member.Spec.Workspace); err != nil {
				return err
			}
		}
		if command.Detach {
			if err := checkDetachable(member.Address, member.Spec.Policy.Exec); err != nil {
				return err
			}
		}
		switch {
		case command.IsZero() && member.Spec.Command.IsZero():
			return diag.Errorf(sdk.CodeInvalid, "No command to run", "Give one after --, or set command in %s.", member.Address)
		case command.IsZero() || len(member.Ignore) > 0:
			// Only the sandbox that exists will tell.
		default:
			if err := checkCommand(member.Address, member.Spec.Policy.Exec, command.Command); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run) provisionAll(ctx context.Context) error {
	for _, stage := range r.stages {
		if err := r.provision(ctx, stage); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// provision applies one stage, and claims its sandboxes before it lets go of the lock.
func (r *run) provision(ctx context.Context, s stage) error {
	p := s.project
	unlock, err := p.Lock(ctx, "run")
	if err != nil {
		return err
	}
	defer unlock()

	covers := func(address model.Address) bool {
		return s.blocks[address.Block] && (address.Block != r.named.selectors[0].Block() || r.named.matches(address))
	}
	planned, err := p.planApply(ctx, &planner{only: covers, spare: r.spare, known: r.using, private: p == r.private})
	if err != nil {
		return err
	}
	if p == r.shared && !r.options.Force {
		if err := p.checkHarmless(ctx, planned.work, planned.Changes, r.wayOn); err != nil {
			return err
		}
	}
	p.noticeWarnings(slices.DeleteFunc(slices.Clone(planned.Warnings), func(d diag.Diagnostic) bool { return d.Code != codeConflict }))
	if p == r.private {
		r.noteApplied(ctx, s)
		// If sbx is killed before it has pulled, gc saves what it would have.
		planned.work.throwaway = r.reason == recovery.Run && !r.options.Pull
		planned.work.tethers, planned.work.mayKeep = r.tethers, r.options.Pull
		for address, want := range planned.work.desires {
			r.keepAlive[address] = want.Spec.Lifecycle.KeepAlive
		}
	}
	planned.work.transient = func(spec model.Spec) bool { return r.transient(p, spec) }
	_, applyErr := p.Apply(ctx, planned, ApplyOptions{})

	// Also after a failure, so that cleanup knows of what was finished.
	ctx = context.WithoutCancel(ctx)
	records, err := p.Records(ctx)
	actions := planned.actions()
	for _, record := range records {
		if !covers(record.Address) || err != nil {
			continue
		}
		if err = r.claim(ctx, record); err == nil {
			r.using = append(r.using, record)
			r.actions[record.ID] = cmp.Or(actions[record.Address], plan.None)
		}
	}
	return errors.Join(applyErr, err)
}

func (r *run) noteApplied(ctx context.Context, s stage) {
	applied, _ := r.shared.Records(ctx) // it is only for a notice
	if slices.ContainsFunc(applied, func(record model.Record) bool {
		return s.blocks[record.Address.Block] && r.named.matches(record.Address)
	}) {
		r.shared.notice("This run has a private %s. To use the one that is applied, use `sbx exec`, or set reuse = \"instance\".", r.named.selectors[0])
	}
}

// transient reports whether this run means to destroy a sandbox of p.
// prevent_destroy guards the instance's own, not a run's copy.
func (r *run) transient(p *Project, spec model.Spec) bool {
	protected := p == r.shared && spec.Lifecycle.PreventDestroy
	return r.options.Private || !r.options.Keep && spec.Lifecycle.EndsWithRun() && !protected
}

func (r *run) projectOf(record model.Record) *Project {
	if record.Instance == r.private.instance {
		return r.private
	}
	return r.shared
}
