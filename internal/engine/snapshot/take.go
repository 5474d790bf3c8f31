package snapshot

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Create takes a snapshot of a running sandbox, under a name unless that is empty.
func Create(ctx context.Context, p *project.Project, sandboxName, name string) (model.Snapshot, error) {
	snapshot := model.Snapshot{ID: engine.NewID(), Kind: model.SnapshotSaved, Name: name}
	if name != "" {
		if !regexp.MustCompile(`^\w[\w.-]{0,62}$`).MatchString(name) {
			return snapshot, diag.Errorf(sdk.CodeInvalid, "Invalid snapshot name", "A name is up to 63 letters, digits, _, . and -, such as before-upgrade.")
		}
		unlock, err := Lock(ctx, p, p.Instance.Project+"\x00"+name) // reserves the name
		if err != nil {
			return snapshot, err
		}
		defer unlock()
		if _, err := Find(ctx, p, name); err == nil {
			return snapshot, diag.Errorf(diag.CodeConflict, "The snapshot "+name+" exists", "Choose another name, or remove it with `sbx snapshot rm %s`.", name)
		} else if sdk.CodeOf(err) != sdk.CodeNotFound {
			return snapshot, err
		}
	}
	unlock, err := Lock(ctx, p, snapshot.ID)
	if err != nil {
		return snapshot, err
	}
	defer unlock()
	err = TakeByName(ctx, p, sandboxName, &snapshot)
	return snapshot, err
}

// TakeByName is Take for a sandbox that a user named. It takes the instance's lock,
// so that no apply changes the files or the record meanwhile.
func TakeByName(ctx context.Context, p *project.Project, sandboxName string, snapshot *model.Snapshot) error {
	unlock, err := p.Lock(ctx, "snapshot")
	if err != nil {
		return err
	}
	defer unlock()
	box, err := sandbox.Open(ctx, p, sandboxName)
	if err != nil {
		return err
	}
	host, err := box.Backend.Host(ctx)
	if err = cmp.Or(err, box.Backend.CheckScope(ctx, box.Record)); err == nil {
		err = CheckSupported(host, box.Record.Spec, len(box.Record.SetupSecrets) > 0)
	}
	if err == nil {
		err = Take(ctx, box, snapshot, nil)
	}
	if sandbox.Ended(err) {
		return box.ExplainEnd(ctx, err)
	}
	return diag.Failed("save", box.Record.Address, err)
}

// CheckSupported says why such a sandbox cannot have a snapshot, if it cannot.
func CheckSupported(host sdk.Host, spec model.Spec, setupHadSecrets bool) error {
	switch {
	case spec.Workspace.Mount:
		return sdk.Errorf(sdk.CodeUnsupported, "its workspace is a mounted folder, which a copy would share")
	case len(spec.Secrets) > 0 || spec.HasServiceSecrets() || setupHadSecrets:
		return host.Require(sdk.CapSnapshot, sdk.CapSnapshotSecrets)
	default:
		return host.Require(sdk.CapSnapshot)
	}
}

// Take fills in and records a snapshot whose lock the caller holds. Unless holds is
// nil, it says what the workspace holds, in place of the sandbox's record.
func Take(ctx context.Context, box *sandbox.Sandbox, snapshot *model.Snapshot, holds *engine.Contents) error {
	p := box.Project
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return err
	}
	now := time.Now().UTC().Truncate(time.Millisecond)
	snapshot.Of, snapshot.Phase, snapshot.Unsettled, snapshot.CreatedAt, snapshot.UsedAt = box.Record, model.PhaseCreating, true, now, now
	snapshot.Of.Seed, snapshot.Of.DataSeed, snapshot.Of.Spec.Env = "", "", nil // a variable may hold a service's password
	snapshot.Of.Spec.Services = slices.Clone(snapshot.Of.Spec.Services)
	for i := range snapshot.Of.Spec.Services {
		snapshot.Of.Spec.Services[i].Env = nil
	}
	if snapshot.Steps > 0 {
		snapshot.Of.Spec.Setup = snapshot.Of.Spec.Setup[:snapshot.Steps]
	}
	var manifest []byte
	if holds != nil {
		snapshot.Of.Manifest, manifest = holds.Encoded()
	}
	if err := store.PutSnapshot(ctx, *snapshot, manifest); err != nil {
		return err
	}
	req := sdk.SnapshotRequest{Ref: box.Ref(), ID: snapshot.ID, Durable: !snapshot.Kind.IsCache(), Base: snapshot.Kind == model.SnapshotBase}
	taken, err := box.Backend.Snapshot(ctx, req)
	snapshot.Unsettled = err != nil && !engine.Refused(err) && sdk.CodeOf(err) != sdk.CodeDied
	if err == nil && (taken.ID != snapshot.ID || taken.Partial) {
		err = pluginhost.ContractError(box.Backend.Plugin, "reported success without the whole snapshot %s", snapshot.ID)
	}
	if err == nil {
		p.Engine.CopyBaseline(box.Record.ID, snapshot.ID)
		snapshot.Phase, snapshot.Size = model.PhaseReady, cmp.Or(taken.Size, snapshot.Size)
		err = store.PutSnapshot(ctx, *snapshot, nil)
	}
	if err != nil {
		if _, cleanupErr := removeLocked(ctx, p, *snapshot); cleanupErr != nil {
			p.Notice("What was made of the snapshot is left for `sbx gc`: %v", cleanupErr)
		}
	}
	return err
}
