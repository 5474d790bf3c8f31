package sdk

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
)

// This file keeps a sandbox's gateway in step with the sandbox. Each change
// holds the gateway's folder throughout, so no Exec can restart the gateway
// halfway, and a kill at any point leaves the sandbox closed.

// undoTimeout bounds the cleanup of a call that may have been cancelled.
const undoTimeout = time.Minute

// gatewayOf returns the folder of the caller's sandbox, and its record if that
// is in force. Finding none costs one failed open.
func (b *servedBackend) gatewayOf(ref Ref) (gateway.Folder, *gateway.Record, error) {
	if !filepath.IsAbs(b.config.Home) {
		return "", nil, nil
	}
	folder := gateway.FolderOf(b.config.Home, ref.ID)
	record, err := folder.Record()
	if err != nil {
		return "", nil, fmt.Errorf("reading the record of the sandbox's gateway: %w", err)
	}
	if record == nil || record.Owner != ref.Owner || record.Suspended {
		return "", nil, nil
	}
	return folder, record, nil
}

// holdGateway returns a nil hold if there is no folder or it is another
// owner's, and a nil record if the folder has none that can be read.
func (b *servedBackend) holdGateway(ctx context.Context, ref Ref, create bool) (*gateway.Hold, *gateway.Record, error) {
	if !filepath.IsAbs(b.config.Home) {
		return nil, nil, nil
	}
	held, err := gateway.FolderOf(b.config.Home, ref.ID).Hold(ctx, create)
	if err != nil {
		return nil, nil, fmt.Errorf("opening the folder of the sandbox's gateway: %w", err)
	}
	if held == nil {
		return nil, nil, nil
	}
	record, err := held.Record()
	switch {
	case errors.Is(err, gateway.ErrDamaged):
		return held, nil, nil
	case err != nil:
		held.Release()
		return nil, nil, fmt.Errorf("reading the record of the sandbox's gateway: %w", err)
	case record != nil && record.Owner != ref.Owner:
		held.Release()
		return nil, nil, nil
	}
	return held, record, nil
}

func endGateway(ctx context.Context, held *gateway.Hold) error {
	if err := held.End(ctx); err != nil {
		return fmt.Errorf("ending the sandbox's gateway: %w", err)
	}
	return nil
}

// underRules runs a Create or an Update with no rules in force, and then puts
// rules in force unless they are nil. If it has made a sandbox whose first
// gateway will not start, it calls undo.
func (b *servedBackend) underRules(ctx context.Context, ref Ref, rules *gateway.Record, change func() (Sandbox, error), undo func(context.Context) error) (Sandbox, error) {
	held, old, err := b.holdGateway(ctx, ref, rules != nil)
	if err != nil {
		return Sandbox{}, err
	}
	if held == nil {
		sandbox, err := change()
		if err == nil && rules != nil {
			err = Errorf(CodeDenied, "the gateway of sandbox %s has another owner", ref.ID)
		}
		return sandbox, err
	}
	defer held.Release()
	if rules != nil {
		if err := b.admit(held, *rules, old); err != nil {
			return Sandbox{}, err
		}
	}
	if err := suspend(ctx, held, old); err != nil {
		return Sandbox{}, err
	}

	sandbox, err := change()
	if code := CodeOf(err); old != nil && !old.Suspended && (code == CodeInvalid || code == CodeUnsupported) {
		// The backend turned the request down, so the sandbox is as it was.
		if held.Save(*old) == nil {
			_ = b.ensureGateway(ctx, held, ref) // if it is needed and missing, Inspect says so
		}
	}
	switch {
	case err != nil:
		return Sandbox{}, err
	case rules == nil:
		return sandbox, held.Remove()
	}

	ref.BackendID = sandbox.BackendID
	record := *rules
	record.Owner = ref.Owner
	if old != nil {
		record.KeepChoices(*old)
	}
	if old == nil || !old.SameRules(record) {
		err = held.ForgetRefusals()
	}
	if err = errors.Join(err, held.Save(record)); err == nil {
		err = b.ensureGateway(ctx, held, ref)
	}
	if err != nil && old == nil && undo != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		err = errors.Join(err, endGateway(ctx, held), undo(ctx), held.Remove())
	}
	return sandbox, err
}

// suspend takes a record's rules out of force, and cuts their connections.
func suspend(ctx context.Context, held *gateway.Hold, record *gateway.Record) error {
	if record != nil {
		suspended := *record
		suspended.Suspended = true
		if err := held.Save(suspended); err != nil {
			return fmt.Errorf("suspending the sandbox's gateway: %w", err)
		}
	}
	return endGateway(ctx, held)
}

func (b *servedBackend) stop(ctx context.Context, ref Ref) (Sandbox, error) {
	stopper, err := optional[Stopper](ctx, b, CapStop)
	if err != nil {
		return Sandbox{}, err
	}
	held, _, err := b.holdGateway(ctx, ref, false)
	if err != nil {
		return Sandbox{}, err
	}
	if held != nil {
		defer held.Release()
		if err := endGateway(ctx, held); err != nil {
			return Sandbox{}, err
		}
	}
	return stopper.Stop(ctx, ref)
}

func (b *servedBackend) start(ctx context.Context, ref Ref) (Sandbox, error) {
	held, record, err := b.holdGateway(ctx, ref, false)
	if err != nil {
		return Sandbox{}, err
	}
	if held != nil {
		defer held.Release()
	}
	stopper, cannotStart := optional[Stopper](ctx, b, CapStop)
	if record == nil || record.Suspended {
		if cannotStart != nil {
			return Sandbox{}, cannotStart
		}
		return stopper.Start(ctx, ref)
	}

	sandbox, err := b.Inspect(ctx, ref)
	if err == nil && sandbox.Status != StatusRunning {
		// The last gateway may not have noticed yet that the sandbox ended.
		err = errors.Join(cannotStart, endGateway(ctx, held))
	}
	if err == nil && cannotStart == nil {
		sandbox, err = stopper.Start(ctx, ref)
	}
	if err != nil {
		return Sandbox{}, err
	}
	ref.BackendID = sandbox.BackendID
	return sandbox, b.ensureGateway(ctx, held, ref)
}

func (b *servedBackend) destroy(ctx context.Context, req DestroyRequest) error {
	held, _, err := b.holdGateway(ctx, req.Ref, false)
	if err != nil {
		return err
	}
	if held == nil {
		return b.Destroy(ctx, req)
	}
	defer held.Release()
	if err := endGateway(ctx, held); err != nil {
		return err
	}
	if err := b.Destroy(ctx, req); err != nil {
		return err
	}
	return held.Remove()
}
