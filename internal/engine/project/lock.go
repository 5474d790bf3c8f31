package project

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Lock takes the instance's lock, which whoever plans and then applies must
// hold throughout.
func (p *Project) Lock(ctx context.Context, operation string) (unlock func(), err error) {
	var instances []model.Instance
	for _, id := range p.IDs() {
		instances = append(instances, model.Instance{Project: id, Key: p.Instance.Key})
	}
	if unlock, err = p.LockInstances(ctx, operation, instances); err != nil {
		return nil, err
	}
	// The previous holder may have made the instance under another of the project's ids.
	if _, err := identifyByRecords(ctx, p); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// LockInstances takes several locks, in an order that rules out deadlock.
func (p *Project) LockInstances(ctx context.Context, operation string, instances []model.Instance) (unlock func(), err error) {
	instances = slices.Compact(slices.SortedFunc(slices.Values(instances), func(a, b model.Instance) int {
		return cmp.Or(cmp.Compare(a.Project, b.Project), cmp.Compare(a.Key, b.Key))
	}))
	var held Locks
	for _, in := range instances {
		release, err := p.Engine.Lock(ctx, state.LockRequest{
			Name: state.InstanceLock(in), Operation: operation, Timeout: p.Options.LockTimeout,
			Waiting: func(holder string) { p.Notice("Waiting for the lock, which is held by %s.", holder) },
		})
		if locked, ok := errors.AsType[*state.LockedError](err); ok {
			err = diag.Errorf(sdk.CodeUnavailable, "This instance is locked",
				"The lock of instance %q is held by %s. It is released when that process ends; to wait longer, raise --lock-timeout.", in.Key, locked.Holder)
		}
		if err != nil {
			held.Release()
			return nil, err
		}
		held = append(held, release)
	}
	return held.Release, nil
}

// Locks are the unlock functions of locks that are held.
type Locks []func()

// Release unlocks them all.
func (l *Locks) Release() {
	for _, unlock := range *l {
		unlock()
	}
	*l = nil
}
