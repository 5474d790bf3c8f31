package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/state"
)

// claimInterval is how often a run checks that it still has its claims.
const claimInterval = time.Second

// claim tells other runs, and gc, that a sandbox is in use.
func (r *run) claim(ctx context.Context, record model.Record) error {
	release, err := r.shared.engine.lock(ctx, state.LockRequest{
		Name: state.UseLock(record.ID), Shared: true, Operation: "run", Timeout: r.shared.options.LockTimeout,
	})
	if err == nil {
		r.held = append(r.held, release)
	}
	return err
}

func (r *run) releaseClaims() {
	for _, release := range r.held {
		release()
	}
	r.held = nil
}

// keepClaims takes them again whenever shared state has dropped them, as it
// does when it restarts.
func (r *run) keepClaims(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() {
		store, err := r.shared.engine.store(ctx)
		for err == nil && r.shared.engine.stateURL != "" {
			select {
			case <-ctx.Done():
				return
			case <-time.After(claimInterval):
			}
			if len(r.held) < len(r.using) || store.CheckLocks(ctx) != nil {
				r.releaseClaims()
				for _, record := range r.using {
					_ = r.claim(ctx, record) // the next round tries again
				}
			}
		}
	})
	r.stopKeeping = func() {
		cancel()
		keeper.Wait()
	}
}

func (r *run) releaseAll() {
	r.stopKeeping()
	r.releaseClaims()
}

// cleanUp destroys what ends with the run. It lets go of every lock first and
// takes them anew, so that it also works after state was unreachable for a while.
func (r *run) cleanUp(ctx context.Context) error {
	r.releaseAll()
	var errs []error
	done := map[*Project]bool{}
	for _, s := range slices.Backward(r.stages) {
		if !done[s.project] {
			done[s.project] = true
			errs = append(errs, r.cleanUpIn(ctx, s.project))
		}
	}
	return errors.Join(errs...)
}

func (r *run) cleanUpIn(ctx context.Context, p *Project) error {
	ends := func(record model.Record) bool {
		if p == r.private {
			return record.DestroyAfterRun && !r.kept[record.ID] || !record.Phase.Provisioned()
		}
		_, used := r.actions[record.ID]
		return used && !r.kept[record.ID] && r.transient(p, record.Spec)
	}
	if p == r.shared && !slices.ContainsFunc(r.using, func(record model.Record) bool { return record.Instance == p.instance && ends(record) }) {
		return nil
	}
	unlock, err := p.Lock(ctx, "run")
	if err != nil {
		return err
	}
	defer unlock()
	records, err := p.Records(ctx)
	if err != nil {
		return err
	}
	teardown, kept := p.teardown(r.reason), false
	teardown.work.throwaway = p == r.private && r.reason == recovery.Run
	for _, record := range records {
		if !ends(record) {
			kept = true
			continue
		}
		// The last run to leave is the one that destroys.
		user, err := p.workerIn(ctx, record)
		if err != nil {
			return err
		}
		if user == "" {
			teardown.add(plan.Remove(&model.Observed{Record: record}, ""))
		}
	}
	if kept && p == r.private {
		p.notice("Kept. Reach it with --instance %s, and remove it with `sbx destroy --instance %[1]s`.", p.instance.Key)
	}
	if _, err = p.Apply(ctx, teardown, ApplyOptions{}); err != nil && p == r.private && !teardown.work.throwaway {
		err = errors.Join(err, r.keepUnsaved(ctx))
	}
	return err
}

// keepUnsaved lets the private sandboxes whose work could not be saved outlast the run.
func (r *run) keepUnsaved(ctx context.Context) error {
	records, err := r.private.Records(ctx)
	for _, record := range records {
		if record.DestroyAfterRun && record.Phase.Provisioned() {
			err = errors.Join(err, failure("keep", record.Address, r.private.untether(ctx, record, r.keepAlive[record.Address])))
			r.private.notice("%s is kept. Reach it with --instance %s.", record.Address, record.Key)
		}
	}
	return err
}
