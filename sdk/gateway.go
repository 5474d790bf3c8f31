package sdk

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
)

// This file keeps a sandbox's gateway in step with the sandbox. Each change holds the
// lock on the gateway's folder, so no Exec can restart the gateway halfway. Until the
// backend has made a change, the gateway carries only what both the old and the new rules
// allow, so a kill at any point leaves the network narrower, never wider.

// undoTimeout bounds the cleanup of a call that may have been cancelled.
const undoTimeout = time.Minute

// gatewayOf returns the gateway's folder and record, or nothing if the sandbox has no
// active record of this owner. That case costs one failed open.
func (b *servedBackend) gatewayOf(ref Ref) (gateway.Folder, *gateway.Record, error) {
	folder, record, err := b.gatewayRecord(ref)
	if !record.Active() {
		return "", nil, err
	}
	return folder, record, nil
}

// gatewayRecord is gatewayOf for a record that need not be active.
func (b *servedBackend) gatewayRecord(ref Ref) (gateway.Folder, *gateway.Record, error) {
	if !filepath.IsAbs(b.config.Home) {
		return "", nil, nil
	}
	folder := gateway.FolderOf(b.config.Home, ref.ID)
	record, err := folder.Record()
	if err != nil {
		return "", nil, fmt.Errorf("reading the record of the sandbox's gateway: %w", err)
	}
	if record == nil || record.Owner != ref.Owner {
		return "", nil, nil
	}
	return folder, record, nil
}

// lockGateway returns a nil lock if the folder is missing or another owner's, and a nil
// record if the folder has no readable one.
func (b *servedBackend) lockGateway(ctx context.Context, ref Ref, create bool) (*gateway.Lock, *gateway.Record, error) {
	if !filepath.IsAbs(b.config.Home) {
		return nil, nil, nil
	}
	lock, err := gateway.FolderOf(b.config.Home, ref.ID).Lock(ctx, create)
	if err != nil {
		return nil, nil, fmt.Errorf("opening the folder of the sandbox's gateway: %w", err)
	}
	if lock == nil {
		return nil, nil, nil
	}
	record, err := lock.Record()
	switch {
	case errors.Is(err, gateway.ErrDamaged):
		return lock, nil, nil
	case err != nil:
		lock.Release()
		return nil, nil, fmt.Errorf("reading the record of the sandbox's gateway: %w", err)
	case record != nil && record.Owner != ref.Owner:
		lock.Release()
		return nil, nil, nil
	}
	return lock, record, nil
}

func endGateway(ctx context.Context, lock *gateway.Lock) error {
	if err := lock.End(ctx); err != nil {
		return fmt.Errorf("ending the sandbox's gateway: %w", err)
	}
	return nil
}

// withRules narrows the gateway, runs a Create or an Update, and then has a gateway serve
// rules unless they are nil. If a new sandbox's first gateway fails to start, it
// calls undo.
func (b *servedBackend) withRules(ctx context.Context, ref Ref, rules *gateway.Record, change func() (Sandbox, error), undo func(context.Context) error) (Sandbox, error) {
	lock, old, err := b.lockGateway(ctx, ref, rules != nil)
	if err != nil {
		return Sandbox{}, err
	}
	if lock == nil {
		sandbox, err := change()
		if err == nil && rules != nil {
			err = Errorf(CodeDenied, "the gateway of sandbox %s has another owner", ref.ID)
		}
		return sandbox, err
	}
	defer lock.Release()
	next := gateway.Record{}
	if rules != nil {
		if err := b.admit(lock, *rules, old); err != nil {
			return Sandbox{}, err
		}
		next = *rules
	}
	next.Owner = ref.Owner
	if old != nil {
		next.KeepChoices(*old)
	}
	if err := suspend(ctx, lock, old, next); err != nil {
		return Sandbox{}, err
	}

	sandbox, err := change()
	if code := CodeOf(err); old.Active() && (code == CodeInvalid || code == CodeUnsupported) {
		// The backend rejected the request, so the sandbox is unchanged.
		_ = b.resume(ctx, lock, ref, *old) // if a gateway is needed and missing, Inspect says so
	}
	switch {
	case err != nil:
		return Sandbox{}, err
	case next.Empty() && !lock.HasLog():
		return sandbox, lock.Remove()
	}

	ref.BackendID = sandbox.BackendID
	if old == nil || !old.SameRules(next) {
		err = lock.ForgetRefusals()
	}
	if err == nil {
		err = b.resume(ctx, lock, ref, next)
	}
	if err != nil && old == nil && undo != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		err = errors.Join(err, endGateway(ctx, lock), undo(ctx), lock.Remove())
	}
	return sandbox, err
}

// suspend keeps any gateway from starting under the old record, and narrows the running
// one to what the next allows too. If that one does not confirm it, suspend ends it.
func suspend(ctx context.Context, lock *gateway.Lock, old *gateway.Record, next gateway.Record) error {
	if old == nil {
		return endGateway(ctx, lock)
	}
	suspended := *old
	suspended.Suspended = true
	if err := lock.Save(suspended); err != nil {
		return fmt.Errorf("suspending the sandbox's gateway: %w", err)
	}
	if !next.Empty() && lock.Narrow(ctx, next) == nil {
		return nil
	}
	return endGateway(ctx, lock)
}

// resume puts a record in force: in the running gateway if that can serve it, and
// otherwise in a new one.
func (b *servedBackend) resume(ctx context.Context, lock *gateway.Lock, ref Ref, record gateway.Record) error {
	running, err := lock.Running()
	if err != nil {
		return err
	}
	if running {
		err := lock.Apply(ctx, &record)
		if _, rejected := errors.AsType[gateway.RejectedError](err); rejected {
			return Errorf(CodeInvalid, "changing the sandbox's gateway: %w", err)
		}
		if err != nil {
			if err := endGateway(ctx, lock); err != nil {
				return err
			}
		}
	}
	if err := lock.Save(record); err != nil || record.Empty() {
		return err
	}
	return b.ensureGateway(ctx, lock, ref)
}

func (b *servedBackend) stop(ctx context.Context, ref Ref) (Sandbox, error) {
	stopper, err := optional[Stopper](ctx, b, CapStop)
	if err != nil {
		return Sandbox{}, err
	}
	lock, _, err := b.lockGateway(ctx, ref, false)
	if err != nil {
		return Sandbox{}, err
	}
	if lock != nil {
		defer lock.Release()
		if err := endGateway(ctx, lock); err != nil {
			return Sandbox{}, err
		}
	}
	return stopper.Stop(ctx, ref)
}

func (b *servedBackend) start(ctx context.Context, ref Ref) (Sandbox, error) {
	lock, record, err := b.lockGateway(ctx, ref, false)
	if err != nil {
		return Sandbox{}, err
	}
	if lock != nil {
		defer lock.Release()
	}
	stopper, cannotStart := optional[Stopper](ctx, b, CapStop)
	if !record.Active() {
		if cannotStart != nil {
			return Sandbox{}, cannotStart
		}
		return stopper.Start(ctx, ref)
	}

	sandbox, err := b.Inspect(ctx, ref)
	if err == nil && sandbox.Status != StatusRunning {
		// The last gateway may not have noticed yet that the sandbox ended.
		err = errors.Join(cannotStart, endGateway(ctx, lock))
	}
	if err == nil {
		err = adoptParents(ctx, lock, *record)
	}
	if err == nil && cannotStart == nil {
		sandbox, err = stopper.Start(ctx, ref)
	}
	if err != nil {
		return Sandbox{}, err
	}
	ref.BackendID = sandbox.BackendID
	return sandbox, b.ensureGateway(ctx, lock, ref)
}

func (b *servedBackend) destroy(ctx context.Context, req DestroyRequest) error {
	lock, _, err := b.lockGateway(ctx, req.Ref, false)
	if err != nil {
		return err
	}
	if lock == nil {
		return b.Destroy(ctx, req)
	}
	defer lock.Release()
	if err := endGateway(ctx, lock); err != nil {
		return err
	}
	if err := b.Destroy(ctx, req); err != nil {
		return err
	}
	return lock.Remove()
}
