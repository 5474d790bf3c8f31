package e2b

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

var _ sdk.Snapshotter = (*backend)(nil)

const (
	secretsInMemory = "E2B's snapshots hold the sandbox's memory, and so its secrets"
	secretsFix      = "take the snapshot of a sandbox that has no secrets, or use another backend"
)

// snapshotPrefix begins the names of an owner's snapshots, which have no metadata. Sandbox ids
// have no underscore, so these names cannot collide with them in the journal.
func snapshotPrefix(owner string) string {
	if digest, found := strings.CutPrefix(owner, digestOwner); found {
		return "sbx_" + digest + "_"
	}
	return fmt.Sprintf("sbx_%.8x_", sha256.Sum256([]byte(owner)))
}

func (b *backend) Snapshot(ctx context.Context, req sdk.SnapshotRequest) (sdk.Snapshot, error) {
	name := snapshotPrefix(req.Ref.Owner) + req.ID
	unlock, err := b.journal.lock(ctx, name)
	if err != nil {
		return sdk.Snapshot{}, err
	}
	defer unlock()
	made, err := retryConflicts(ctx, func() (control.Snapshot, error) {
		switch found, err := b.awaitSnapshot(ctx, name); {
		case err != nil:
			return control.Snapshot{}, err
		case len(found) > 0:
			return found[0], nil
		default:
			return b.takeSnapshot(ctx, req.Ref, name)
		}
	})
	if err != nil {
		return sdk.Snapshot{}, err
	}
	return sdk.Snapshot{ID: req.ID, BackendID: made.ID}, nil
}

// awaitSnapshot waits for an unanswered request for as long as E2B could still carry it out. So
// two are never in flight, and a late one cannot recreate a removed snapshot.
func (b *backend) awaitSnapshot(ctx context.Context, name string) ([]control.Snapshot, error) {
	for {
		found, err := b.api.Snapshots(ctx, name)
		if len(found) > 0 {
			b.journal.forgetAll(name)
		}
		if err != nil || len(found) > 0 || !b.journal.pending(name, b.journal.requestLife) {
			return found, err
		}
		if err := sdk.Sleep(ctx, searchInterval); err != nil {
			return nil, fmt.Errorf("waiting for a snapshot that E2B never answered, which can take %s: %w", b.journal.requestLife, err)
		}
	}
}

func (b *backend) takeSnapshot(ctx context.Context, ref sdk.Ref, name string) (made control.Snapshot, err error) {
	// Without the lock, two snapshots at once would also remove each other's checkpoint file.
	m, unlock, err := b.lockNetwork(ctx, ref, b.findRunning)
	if err != nil {
		return made, err
	}
	defer unlock()
	l := b.client(m)
	if err := l.run(ctx, subcommand{name: "before_snapshot", asRoot: true}); err != nil {
		return made, err
	}
	defer func() {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		_ = l.run(ctx, subcommand{name: "after_snapshot", asRoot: true}) // a stop does it too
	}()

	err = b.withoutValues(ctx, m, func() (_ bool, err error) {
		made, err = b.sendSnapshot(ctx, m, name)
		return true, err
	})
	return made, err
}

func (b *backend) sendSnapshot(ctx context.Context, m machine, name string) (made control.Snapshot, err error) {
	err = b.journal.send(ctx, name, func(ctx context.Context, _ string) (err error) {
		made, err = b.api.Snapshot(ctx, m.ID, name)
		return err
	})
	if sdk.CodeOf(err) == sdk.CodeUnavailable { // E2B may have taken the snapshot anyway
		if found, _ := b.awaitSnapshot(ctx, name); len(found) > 0 {
			return found[0], nil
		}
	}
	return made, err
}

func (b *backend) Snapshots(ctx context.Context, req sdk.ListRequest) ([]sdk.Snapshot, error) {
	prefix := snapshotPrefix(req.Owner)
	unanswered := b.journal.pendingIDs(prefix) // first, so that one that completes meanwhile is in one of the two lists
	found, err := b.api.Snapshots(ctx, "")
	if err != nil {
		return nil, err
	}
	var snapshots []sdk.Snapshot
	seen := map[string]bool{}
	add := func(name string, s sdk.Snapshot) {
		if id, owned := strings.CutPrefix(name, prefix); owned && !seen[id] {
			s.ID, seen[id] = id, true
			snapshots = append(snapshots, s)
		}
	}
	for _, s := range found {
		add(s.Name(), sdk.Snapshot{BackendID: s.ID})
	}
	for _, name := range unanswered {
		add(name, sdk.Snapshot{BackendID: name, Partial: true})
	}
	return snapshots, nil
}

// RemoveSnapshot uses the journal, as Destroy does.
func (b *backend) RemoveSnapshot(ctx context.Context, req sdk.RemoveSnapshotRequest) error {
	name := snapshotPrefix(req.Owner) + req.ID
	unlock, err := b.journal.lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	found, err := b.awaitSnapshot(ctx, name)
	if err != nil || len(found) == 0 {
		return err
	}
	if err = b.api.DeleteSnapshot(ctx, found[0]); control.StatusOf(err) == http.StatusBadRequest {
		return sdk.Errorf(sdk.CodeDenied, "E2B keeps a snapshot while a sandbox that was made from it exists; destroy those first: %w", err)
	}
	return err
}

func errNoSnapshot(id string) error {
	return sdk.Errorf(sdk.CodeNotFound, "E2B has no snapshot %s", id)
}

// origin returns the template and network rules to create a sandbox with. A copy of a snapshot
// starts with the original's processes, so it has no network until they are killed.
func (b *backend) origin(ctx context.Context, req sdk.CreateRequest, plan createPlan) (string, control.Egress, error) {
	if req.Snapshot == "" {
		return plan.Template, plan.egress, nil
	}
	found, err := b.api.Snapshots(ctx, snapshotPrefix(req.Ref.Owner)+req.Snapshot)
	if err == nil && len(found) == 0 {
		err = errNoSnapshot(req.Snapshot)
	}
	if err != nil {
		return "", control.Egress{}, err
	}
	closed, _, err := egressFor(sdk.Network{Mode: sdk.NetworkNone})
	return found[0].ID, closed, err
}

// detach removes what a copy inherited from its original, and sets its network rules. It is idempotent.
func (l *client) detach(ctx context.Context, egress control.Egress) error {
	inherited, err := l.ask(ctx, "drop_inherited", l.machine.ID, markOfAnySandbox, serviceData(""), sdk.OwnFolder)
	if err == nil && inherited {
		if err = l.dropKernels(ctx); err == nil {
			err = l.run(ctx, subcommand{name: "record_identity", args: []string{l.machine.ID}, asRoot: true})
		}
	}
	if err != nil {
		return fmt.Errorf("removing what the copy inherited from its original: %w", err)
	}
	if err := l.backend.api.SetNetwork(ctx, l.machine.ID, control.Network{Egress: egress}); err != nil {
		return fmt.Errorf("setting the network rules: %w", err)
	}
	return nil
}

// refuseCheckpoint deletes a sandbox that has resumed from a snapshot's image, which E2B uses when
// the sandbox has expired since that snapshot. This is only visible from inside, so if the sandbox
// stayed it would look stopped forever.
func (l *client) refuseCheckpoint(ctx context.Context) error {
	if l.machine.keepsFiles() { // and so saves a newer image as it expires
		return nil
	}
	if stale, err := l.ask(ctx, "is_checkpoint"); err != nil || !stale {
		return err
	}
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	expired := sdk.Errorf(sdk.CodeExpired, "the sandbox has expired: its timeout ran out, and E2B had only its files from its last snapshot; try again for a new one")
	return errors.Join(expired, l.backend.api.Delete(ctx, l.machine.ID))
}
