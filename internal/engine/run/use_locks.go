package run

import (
	"context"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// lockCheckInterval is how often a run checks that shared state still has its locks.
const lockCheckInterval = time.Second

// useLocks tell other runs, and gc, which sandboxes a run is using.
type useLocks struct {
	project *project.Project
	held    project.Locks

	stopKeeping context.CancelFunc
	keeping     sync.WaitGroup
}

func (u *useLocks) take(ctx context.Context, record model.Record) error {
	unlock, err := u.project.Engine.Lock(ctx, state.LockRequest{
		Name: state.UseLock(record.ID), Shared: true, Operation: "run", Timeout: u.project.Options.LockTimeout,
	})
	if err == nil {
		u.held = append(u.held, unlock)
	}
	return err
}

// keep takes the records' locks again whenever shared state has dropped them, as it
// does when it restarts.
func (u *useLocks) keep(ctx context.Context, records []model.Record) {
	store, err := u.project.Engine.Store(ctx)
	if err != nil || !u.project.Engine.Shared() {
		return
	}
	ctx, u.stopKeeping = context.WithCancel(ctx)
	u.keeping.Go(func() {
		for sdk.Sleep(ctx, lockCheckInterval) == nil {
			if len(u.held) < len(records) || store.CheckLocks(ctx) != nil {
				u.held.Release()
				for _, record := range records {
					_ = u.take(ctx, record) // the next round tries again
				}
			}
		}
	})
}

func (u *useLocks) release() {
	if u.stopKeeping != nil {
		u.stopKeeping()
	}
	u.keeping.Wait()
	u.held.Release()
}
