package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// checkHarmless refuses changes that nobody has approved if they would interrupt
// another run, or discard what was done in a sandbox's workspace.
func (p *Project) checkHarmless(ctx context.Context, work planWork, changes []plan.Change, wayOn string) error {
	var problems diag.List
	refuse := func(change plan.Change, summary, detail string) {
		problems = append(problems, problemWith(change.Address, codeConflict, summary,
			"A pending %s of %s %s. `sbx plan` shows the change, and %s goes on with it.", change.Action, change.Address, detail, wayOn)...)
	}
	for _, change := range changes {
		if change.Before == nil || !intact(change.Before) {
			continue
		}
		if change.Loses() || change.Restarts {
			user, err := p.workerIn(ctx, change.Before.Record)
			if err != nil {
				return err
			}
			if user != "" {
				refuse(change, "Another run would be interrupted", "would end the command of "+user)
				continue
			}
		}
		lost, err := p.discarded(ctx, work, change)
		if err != nil {
			return failure("look for changes in", change.Address, err)
		}
		if len(lost) > 0 {
			refuse(change, "Changes in the sandbox would be lost", "would discard what was done there to "+someOf(lost))
		}
	}
	return problems.Err()
}

// warnOfOverwrites tells of the files that a sandbox has changed and its update
// would replace. A plan starts nothing, so it cannot look into one that is stopped.
func (p *Project) warnOfOverwrites(ctx context.Context, planned *Plan) error {
	var lookers errgroup.Group
	lookers.SetLimit(DefaultParallelism)
	for i := range planned.Changes {
		change := &planned.Changes[i]
		if change.Action != plan.Update || !change.Contents.Differs || change.Before.Spec.Workspace.Mount {
			continue
		}
		warn := func(format string, args ...any) {
			change.Warnings = append(slices.Clip(change.Warnings), fmt.Sprintf(format, args...))
		}
		if change.Before.Status != model.StatusRunning {
			warn("it is not running, so sbx cannot tell whether this overwrites files that it changed")
			continue
		}
		lookers.Go(func() error {
			if lost, err := p.discarded(ctx, planned.work, *change); err != nil {
				warn("sbx cannot tell whether this overwrites files that the sandbox changed: %v", err)
			} else if len(lost) > 0 {
				warn("this overwrites or removes what the sandbox changed in %s; %s", someOf(lost), wayToKeep(change.Before.Spec, lost))
			}
			return ctx.Err()
		})
	}
	return lookers.Wait()
}

// wayToKeep names a command that saves all of these files of a sandbox.
func wayToKeep(spec model.Spec, paths []string) string {
	switch {
	case slices.ContainsFunc(paths, func(path string) bool { _, supplied := spec.Files[path]; return supplied }):
		return "`sbx cp` fetches that, but a diff or a pull leaves out file blocks"
	case spec.Workspace.Source == "":
		return "`sbx diff` prints that as a patch"
	default:
		return "`sbx diff` shows that, and `sbx pull` keeps it"
	}
}

// workerIn is userOf, but also counts a job that is running.
func (p *Project) workerIn(ctx context.Context, record model.Record) (string, error) {
	user, err := p.engine.userOf(ctx, record)
	if user != "" || err != nil || record.Private && record.Transient || !record.Phase.Whole() {
		return user, err
	}
	s, err := p.open(ctx, record)
	if err != nil {
		return "", err
	}
	var jobs []sdk.Job
	// A sandbox that does not answer has no job that could be saved.
	_ = s.backend.withRuntime(ctx, s.ref, func(runtime sdk.Runtime) (err error) {
		jobs, err = jobsOf(runtime).Jobs(ctx)
		return err
	})
	for _, job := range jobs {
		if job.Status == sdk.JobRunning {
			return "job " + job.ID, nil
		}
	}
	return "", nil
}

// userOf describes a run that is using a sandbox, or is "" if none is. The
// answer holds for as long as the caller has the instance's lock.
func (e *Engine) userOf(ctx context.Context, record model.Record) (string, error) {
	unlock, err := e.lock(ctx, state.LockRequest{Name: state.UseLock(record.ID), Operation: "run"})
	if locked, ok := errors.AsType[*state.LockedError](err); ok {
		return locked.Holder, nil
	}
	if err == nil {
		unlock()
	}
	return "", err
}

// discarded lists the files that a sandbox has changed, and that a change would
// overwrite or remove.
func (p *Project) discarded(ctx context.Context, work planWork, change plan.Change) (lost []string, err error) {
	have := change.Before
	if have.Spec.Workspace.Mount || !change.Loses() && !change.Contents.Differs {
		return nil, nil
	}
	held, err := work.resolver.storedContents(ctx, have.Manifest)
	if err != nil {
		return nil, err
	}
	b, err := work.reach(ctx, have.Record)
	if err != nil {
		return nil, err
	}
	ref := refOf(work.resolver.store.Owner(), have.Record)
	if have.Status == model.StatusStopped {
		if _, err := b.Start(ctx, ref); err != nil {
			return nil, fmt.Errorf("starting it: %w; `sbx apply` goes on without looking", err)
		}
		defer func() {
			_, stopErr := b.Stop(context.WithoutCancel(ctx), ref)
			err = errors.Join(err, stopErr)
		}()
	}
	err = b.withRuntime(ctx, ref, func(runtime sdk.Runtime) (err error) {
		if inside := p.engine.copyIn(have.Record, runtime, held.manifest); change.Loses() {
			lost, err = inside.Edited(ctx, have.SetUpAt)
		} else {
			lost, err = inside.Overwritten(ctx, work.desires[change.Address].files.manifest, have.SetUpAt)
		}
		return err
	})
	return lost, err
}
