// Package snapshot takes, finds and removes snapshots. Package provision makes
// sandboxes from them.
//
// A snapshot's lock is exclusive for whoever takes or removes it, and shared by
// those who make sandboxes from it. Like a sandbox, a snapshot is recorded before
// its backend is asked for it.
package snapshot

import (
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// List returns the project's snapshots but for bases, the oldest first. A name narrows them to
// those of that sandbox, in any instance.
func List(ctx context.Context, p *project.Project, name string) ([]model.Snapshot, error) {
	snapshots, err := p.Snapshots(ctx)
	snapshots = slices.DeleteFunc(snapshots, func(s model.Snapshot) bool { return s.Kind == model.SnapshotBase })
	if err != nil || name == "" {
		return snapshots, err
	}
	selector, err := project.ParseName(name)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(snapshots, func(s model.Snapshot) bool { return !selector.Matches(s.Of.Address) }), nil
}

// Find takes a snapshot's name or id.
func Find(ctx context.Context, p *project.Project, label string) (model.Snapshot, error) {
	snapshots, err := List(ctx, p, "")
	if err != nil {
		return model.Snapshot{}, err
	}
	var labels []string
	for _, snapshot := range snapshots {
		if labels = append(labels, snapshot.Label()); label == snapshot.Label() || label == snapshot.ID {
			return snapshot, nil
		}
	}
	return model.Snapshot{}, diag.Errorf(sdk.CodeNotFound, "No such snapshot", "This project has no snapshot %q.%s `sbx snapshot ls` lists them.", label, diag.DidYouMean(label, labels))
}

// Lock takes a snapshot's lock, to take or remove it.
func Lock(ctx context.Context, p *project.Project, id string) (unlock func(), err error) {
	return lock(ctx, p, id, false)
}

// LockShared keeps a snapshot from being removed.
func LockShared(ctx context.Context, p *project.Project, id string) (unlock func(), err error) {
	return lock(ctx, p, id, true)
}

func lock(ctx context.Context, p *project.Project, id string, shared bool) (unlock func(), err error) {
	unlock, err = p.Engine.Lock(ctx, state.LockRequest{
		Name: state.SnapshotLock(id), Shared: shared, Operation: "snapshot", Timeout: p.Options.LockTimeout,
		Waiting: func(holder string) { p.Notice("Waiting for the snapshot, which is in use by %s.", holder) },
	})
	if locked, ok := errors.AsType[*state.LockedError](err); ok {
		err = diag.Errorf(sdk.CodeUnavailable, "The snapshot is in use", "It is held by %s. To wait longer, raise --lock-timeout.", locked.Holder)
	}
	return unlock, err
}
