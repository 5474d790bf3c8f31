package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A snapshot's lock is held alone by whoever takes or removes it, and shared by
// those who make sandboxes from it. Like a sandbox, it is recorded first.

// Snapshots lists the project's, the oldest first. A name narrows them to those
// of that sandbox, in any instance.
func (p *Project) Snapshots(ctx context.Context, name string) ([]model.Snapshot, error) {
	store, err := p.engine.store(ctx)
	if err != nil {
		return nil, err
	}
	var snapshots []model.Snapshot
	for _, id := range p.names() {
		more, err := store.Snapshots(ctx, id)
		if err != nil {
			return nil, err
		}
		snapshots = append(snapshots, more...)
	}
	if name == "" {
		return snapshots, nil
	}
	named, err := parseNames(name)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(snapshots, func(s model.Snapshot) bool { return !named.matches(s.Of.Address) }), nil
}

// findSnapshot takes a snapshot's name or id.
func (p *Project) findSnapshot(ctx context.Context, label string) (model.Snapshot, error) {
	snapshots, err := p.Snapshots(ctx, "")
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

// SaveSnapshot saves a running sandbox, under a name unless that is empty.
func (p *Project) SaveSnapshot(ctx context.Context, sandbox, name string) (model.Snapshot, error) {
	snapshot := model.Snapshot{ID: newID(), Kind: model.SnapshotSaved, Name: name}
	if name != "" {
		if !regexp.MustCompile(`^\w[\w.-]{0,62}$`).MatchString(name) {
			return snapshot, diag.Errorf(sdk.CodeInvalid, "Invalid snapshot name", "A name is up to 63 letters, digits, _, . and -, such as before-upgrade.")
		}
		unlock, err := p.lockSnapshot(ctx, p.instance.Project+"\x00"+name, false)
		if err != nil {
			return snapshot, err
		}
		defer unlock()
		if _, err := p.findSnapshot(ctx, name); err == nil {
			return snapshot, diag.Errorf(codeConflict, "The snapshot "+name+" exists", "Choose another name, or remove it with `sbx snapshot rm %s`.", name)
		} else if diag.From(err)[0].Code != sdk.CodeNotFound {
			return snapshot, err
		}
	}
	unlock, err := p.lockSnapshot(ctx, snapshot.ID, false)
	if err != nil {
		return snapshot, err
	}
	defer unlock()
	err = p.snapshotNamed(ctx, sandbox, &snapshot)
	return snapshot, err
}

func (p *Project) lockSnapshot(ctx context.Context, id string, shared bool) (unlock func(), err error) {
	unlock, err = p.engine.lock(ctx, state.LockRequest{
		Name: state.SnapshotLock(id), Shared: shared, Operation: "snapshot", Timeout: p.options.LockTimeout,
		Waiting: func(holder string) { p.notice("Waiting for the snapshot, which is in use by %s.", holder) },
	})
	if locked, ok := errors.AsType[*state.LockedError](err); ok {
		err = diag.Errorf(sdk.CodeUnavailable, "The snapshot is in use", "It is held by %s. To wait longer, raise --lock-timeout.", locked.Holder)
	}
	return unlock, err
}

// snapshotNamed holds the instance's lock, so that the record is true of the files.
func (p *Project) snapshotNamed(ctx context.Context, name string, snapshot *model.Snapshot) error {
	unlock, err := p.Lock(ctx, "snapshot")
	if err != nil {
		return err
	}
	defer unlock()
	s, err := p.Open(ctx, name)
	if err != nil {
		return err
	}
	host, err := s.backend.host(ctx)
	if err = cmp.Or(err, s.backend.inScope(ctx, s.record)); err == nil {
		err = snapshotRefusal(host, s.record.Spec, len(s.record.SetupSecrets) > 0)
	}
	if err == nil {
		err = p.takeSnapshot(ctx, s, snapshot, nil)
	}
	if code := sdk.CodeOf(err); code == sdk.CodeDied || code == sdk.CodeNotFound || code == sdk.CodeExpired {
		return s.explainDeath(ctx, err)
	}
	return failure("save", s.record.Address, err)
}

// snapshotRefusal says why such a sandbox cannot be saved, if it cannot.
func snapshotRefusal(host sdk.Host, spec model.Spec, setupHadSecrets bool) error {
	switch {
	case spec.Workspace.Mount:
		return sdk.Errorf(sdk.CodeUnsupported, "its workspace is a mounted folder, which a copy would share")
	case len(spec.Secrets) > 0 || setupHadSecrets:
		return host.Require(sdk.CapSnapshot, sdk.CapSnapshotSecrets)
	default:
		return host.Require(sdk.CapSnapshot)
	}
}

// takeSnapshot completes a snapshot whose lock the caller holds. The manifest is
// needed only if state does not have it yet.
func (p *Project) takeSnapshot(ctx context.Context, s *Sandbox, snapshot *model.Snapshot, manifest []byte) error {
	store, err := p.engine.store(ctx)
	if err != nil {
		return err
	}
	now := time.Now().UTC().Truncate(time.Millisecond)
	snapshot.Of, snapshot.Phase, snapshot.Unsettled, snapshot.CreatedAt, snapshot.UsedAt = s.record, model.PhaseCreating, true, now, now
	snapshot.Of.Seed, snapshot.Of.Spec.Env = "", nil // a variable may hold a service's password
	if err := store.PutSnapshot(ctx, *snapshot, manifest); err != nil {
		return err
	}
	taken, err := s.backend.Snapshot(ctx, sdk.SnapshotRequest{Ref: s.ref, ID: snapshot.ID, Durable: snapshot.Kind != model.SnapshotSetup})
	snapshot.Unsettled = err != nil && !refused(err) && sdk.CodeOf(err) != sdk.CodeDied
	if err == nil && (taken.ID != snapshot.ID || taken.Partial) {
		err = s.backend.blame("reported success without the whole snapshot %s", snapshot.ID)
	}
	if err == nil {
		p.engine.shareBaseline(s.record.ID, snapshot.ID)
		snapshot.Phase, snapshot.Size = model.PhaseReady, taken.Size
		err = store.PutSnapshot(ctx, *snapshot, nil)
	}
	if err != nil {
		if _, cleanupErr := p.dropSnapshot(ctx, *snapshot); cleanupErr != nil {
			p.notice("What was made of the snapshot is left for `sbx gc`: %v", cleanupErr)
		}
	}
	return err
}

// shareBaseline lets a copy show changes as its original can. Without it, a
// diff only lacks some old content.
func (e *Engine) shareBaseline(from, to string) {
	if err := e.baseline(from).CopyTo(e.baseline(to)); err != nil {
		e.logger.Debug("sharing a baseline", "error", err)
	}
}

// dropSnapshot removes a snapshot whose lock the caller holds alone. If its
// backend needs it for a copy, it stays as one to be removed later.
func (p *Project) dropSnapshot(ctx context.Context, snapshot model.Snapshot) (gone bool, err error) {
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	store, err := p.engine.store(ctx)
	if err != nil {
		return false, err
	}
	b, err := p.asRecorded(ctx, snapshot.Of)
	if err != nil {
		return false, err
	}
	snapshot.Phase, snapshot.Name = model.PhaseDestroying, ""
	if err := store.PutSnapshot(ctx, snapshot, nil); err != nil {
		return false, err
	}
	err = b.RemoveSnapshot(ctx, sdk.RemoveSnapshotRequest{ID: snapshot.ID, Owner: store.Owner(), Unsettled: snapshot.Unsettled})
	if sdk.CodeOf(err) == sdk.CodeDenied {
		return false, nil
	}
	if err == nil {
		err = p.engine.baseline(snapshot.ID).Remove()
	}
	if err == nil {
		err = store.DeleteSnapshot(ctx, snapshot.ID)
	}
	return err == nil, err
}

// RemoveSnapshots removes them by name or id, once it has found them all.
func (p *Project) RemoveSnapshots(ctx context.Context, labels []string) error {
	snapshots := make([]model.Snapshot, len(labels))
	for i, label := range labels {
		var err error
		if snapshots[i], err = p.findSnapshot(ctx, label); err != nil {
			return err
		}
	}
	return p.removeSnapshots(ctx, snapshots)
}

func (p *Project) removeSnapshots(ctx context.Context, snapshots []model.Snapshot) error {
	var errs []error
	for _, snapshot := range snapshots {
		unlock, err := p.lockSnapshot(ctx, snapshot.ID, false)
		if err != nil {
			return errors.Join(append(errs, err)...)
		}
		switch gone, err := p.dropSnapshot(ctx, snapshot); {
		case err != nil:
			errs = append(errs, fmt.Errorf("removing the snapshot %s: %w", snapshot.Label(), err))
		case gone:
			p.notice("Removed the snapshot %s.", snapshot.Label())
		default:
			p.notice("The snapshot %s will go with the last sandbox that was made from it.", snapshot.Label())
		}
		unlock()
	}
	return errors.Join(errs...)
}
