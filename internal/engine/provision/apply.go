package provision

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// ApplyOptions tune an apply.
type ApplyOptions struct {
	Parallelism int // default: engine.DefaultParallelism

	// KeepFailed leaves a sandbox whose creation fails, for the user to inspect.
	KeepFailed bool

	// The rest is for a run.

	// Salvage may read the files of a sandbox whose creation has failed, before it is removed.
	Salvage func(context.Context, *sandbox.Sandbox)

	// DestroyAfterRun picks the sandboxes that the run means to destroy.
	DestroyAfterRun func(model.Spec) bool

	// Throwaway says that the run does not need the files of those, so they are not saved.
	Throwaway bool

	// Lease is set for the run's private instance.
	Lease *Lease
}

// Lease makes the sandboxes that a run means to destroy expire if sbx is killed.
type Lease struct {
	Until context.Context

	// Revocable says that the run may keep them after all, which takes an update.
	Revocable bool
}

// Summary is what an apply did.
type Summary struct {
	Done            plan.Counts
	Failed, Skipped int
	Elapsed         time.Duration
	Outputs         map[string]model.Output // with no sensitive values
}

// applier carries out one plan.
type applier struct {
	*Plan
	options ApplyOptions
	store   *state.Store

	promised sync.Map // ids by address; see promiseIDs
}

// Apply carries out a plan that was made under the lock which the caller still
// holds. When a sandbox fails, those that depend on it are skipped and the
// others finish. Cancelling ctx starts nothing more and undoes half-made
// sandboxes.
func (p *Plan) Apply(ctx context.Context, options ApplyOptions) (Summary, error) {
	began := time.Now()
	store, err := p.project.Engine.Store(ctx)
	if err != nil {
		return Summary{}, err
	}
	a := &applier{Plan: p, options: options, store: store}
	if err := a.move(ctx); err != nil {
		return Summary{}, err
	}
	if err := a.keepAdopted(ctx); err != nil {
		return Summary{}, err
	}
	forgetIDs := a.promiseIDs()
	steps := plan.Order(p.Changes, p.dependsOn)
	outcomes := walk(ctx, steps, cmp.Or(options.Parallelism, engine.DefaultParallelism), func(step plan.Step) error {
		return a.do(ctx, step.Kind, p.Changes[step.Change])
	})
	forgetIDs()

	if p.kind == removal || slices.ContainsFunc(p.Changes, plan.Change.Deletes) {
		snapshot.SweepAbandoned(ctx, p.project)
	}
	if p.kind == removal {
		store.Sweep()
	}
	if p.reason == recovery.Destroy {
		p.project.Engine.SweepScratch()
	}
	interrupted := ctx.Err() != nil
	summary, problems := a.report(steps, outcomes, interrupted)
	if interrupted && summary.Failed+summary.Skipped > 0 {
		problems = append(problems, diag.Errorf(sdk.CodeCanceled, "Interrupted", "What was finished is recorded. Run the command again to go on.")...)
	}
	summary.Outputs, err = a.recordOutputs(context.WithoutCancel(ctx))
	summary.Elapsed = time.Since(began)
	return summary, append(problems, diag.From(err)...).Err()
}

func (a *applier) destroysAfterRun(spec model.Spec) bool {
	return a.options.DestroyAfterRun != nil && a.options.DestroyAfterRun(spec)
}

// keepAdopted makes sure that gc leaves a sandbox of a dead run that is now wanted again.
func (a *applier) keepAdopted(ctx context.Context) error {
	for _, o := range a.adopted {
		if !a.destroysAfterRun(o.Spec) {
			o.DestroyAfterRun, o.Throwaway = false, false
			if err := a.project.Engine.Save(ctx, &o.Record, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// do takes one step and reports it.
func (a *applier) do(ctx context.Context, step plan.StepKind, change plan.Change) error {
	if err := a.store.CheckLocks(ctx); err != nil {
		return diag.Failed(string(change.Action), change.Address, err)
	}
	t := &task{applier: a, address: change.Address, action: change.Action}
	if change.Before != nil {
		t.hostPorts = change.Before.HostPorts()
	}
	verb := string(change.Action)
	destroy := func() error { return a.destroy(ctx, change.Before.Record, cmp.Or(a.reason, reasonFor(change))) }
	var take func() error
	switch {
	case step == plan.Destroy && change.Action == plan.Create:
		// The sandbox is already gone, so removing its remains is not reported.
		return diag.Failed("clean up after", t.address, destroy())
	case step == plan.Destroy:
		verb, t.action, t.id, take = "destroy", plan.Delete, change.Before.ID, destroy
	case change.CreatesFirst:
		verb, t.action, t.id, take = "create", plan.Create, a.newID(t.address), func() error { return t.swap(ctx, change.Before) }
	case change.Creates():
		verb, t.action, t.id, take = "create", plan.Create, a.newID(t.address), func() error { return t.create(ctx) }
	default:
		t.id, take = change.Before.ID, func() error { return t.update(ctx, change.Before) }
	}

	began := time.Now()
	t.emit(engine.Event{Type: engine.EventStarted})
	if err := take(); err != nil {
		summary, _, _ := strings.Cut(err.Error(), "\n")
		t.emit(engine.Event{Type: engine.EventFailed, Message: summary, Elapsed: time.Since(began)})
		return diag.Failed(verb, t.address, err)
	}
	t.emit(engine.Event{Type: engine.EventDone, Elapsed: time.Since(began)})
	return nil
}

// reasonFor is why a change that destroys a sandbox saves its work.
func reasonFor(change plan.Change) recovery.Reason {
	switch {
	case change.Action == plan.Delete:
		return recovery.Removed
	case change.Before.Status == model.StatusExpired:
		return recovery.Expired
	default:
		return recovery.Replace
	}
}

// report combines the steps' outcomes into one for each change.
func (a *applier) report(steps []plan.Step, outcomes []outcome, interrupted bool) (Summary, diag.List) {
	worst, destroyed := make([]outcome, len(a.Changes)), make([]bool, len(a.Changes))
	for i, step := range steps {
		// Keep a change's first failure, which is the cause of any later one.
		if step.Kind != plan.Barrier && worst[step.Change].succeeded() {
			worst[step.Change] = outcomes[i]
			destroyed[step.Change] = destroyed[step.Change] || step.Kind == plan.Destroy && outcomes[i].succeeded()
		}
	}
	summary := Summary{Done: plan.Counts{Move: len(a.Moves)}}
	var problems diag.List
	for i, change := range a.Changes {
		switch o := worst[i]; {
		case o.err != nil:
			summary.Failed++
			problems = append(problems, slices.DeleteFunc(slices.Clone(diag.From(o.err)), func(d diag.Diagnostic) bool {
				return d.Code == sdk.CodeCanceled // Apply reports that once
			})...)
		case o.skipped:
			summary.Skipped++
			why := "sbx was interrupted"
			if o.culprit != nil {
				why = a.Changes[o.culprit.Change].Address.String() + " failed"
			}
			if destroyed[i] && change.Action == plan.Replace {
				why += "; the old sandbox was already destroyed"
			}
			a.project.Emit(engine.Event{Type: engine.EventSkipped, Address: change.Address, Action: change.Action, Message: why})
		default:
			summary.Done.Add(change.Action)
		}
	}
	if summary.Failed > 0 && len(problems) == 0 && !interrupted {
		problems = diag.From(worst[slices.IndexFunc(worst, func(o outcome) bool { return o.err != nil })].err)
	}
	return summary, problems
}
