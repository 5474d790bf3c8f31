package engine

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Restore makes a sandbox anew from a snapshot, in the place of any that exists.
// Unless forced, it refuses to end another run's command.
func (p *Project) Restore(ctx context.Context, name, label string, force bool) (model.Record, error) {
	snapshot, err := p.findSnapshot(ctx, label)
	if err != nil {
		return model.Record{}, err
	}
	unlockSnapshot, err := p.lockSnapshot(ctx, snapshot.ID, true)
	if err != nil {
		return model.Record{}, err
	}
	defer unlockSnapshot()
	if snapshot, err = p.findSnapshot(ctx, snapshot.ID); err != nil {
		return model.Record{}, err
	}
	if snapshot.Phase != model.PhaseReady {
		return model.Record{}, diag.Errorf(sdk.CodeInvalid, "The snapshot "+label+" is not whole", "sbx was %s it. `sbx gc` removes what is left.", snapshot.Phase)
	}
	return p.copyOf(ctx, name, snapshot, func(old *model.Observed) error {
		user, err := p.workerIn(ctx, old.Record)
		if err == nil && user != "" && !force {
			err = diag.Errorf(codeConflict, "Another run would be interrupted", "Restoring %s would end the command of %s. --force goes on with it.", old.Address, user)
		}
		return err
	})
}

// Fork makes an independent copy of a sandbox in another instance.
func (p *Project) Fork(ctx context.Context, name, instance string) (model.Record, error) {
	if err := checkInstanceKey(instance); err != nil {
		return model.Record{}, err
	}
	original, err := p.Open(ctx, name)
	if err != nil {
		return model.Record{}, err
	}
	address, target := original.record.Address, p.sibling(instance)
	taken := diag.Errorf(codeConflict, "Instance "+instance+" already has "+address.String(), "Choose another with --to, or destroy that sandbox first.")
	if _, err := target.Open(ctx, address.String()); err == nil {
		return model.Record{}, taken
	}
	// Before any work, since the copy's policy and secrets come from it.
	if _, err := target.config(ctx); err != nil {
		return model.Record{}, err
	}

	snapshot := model.Snapshot{ID: newID(), Kind: model.SnapshotFork}
	unlock, err := p.lockSnapshot(ctx, snapshot.ID, false)
	if err != nil {
		return model.Record{}, err
	}
	defer p.sweepAbandoned(context.WithoutCancel(ctx))
	defer unlock()
	if err := p.snapshotNamed(ctx, address.String(), &snapshot); err != nil {
		return model.Record{}, err
	}
	return target.copyOf(ctx, address.String(), snapshot, func(*model.Observed) error { return taken })
}

// origin is a snapshot that one sandbox of a plan is to be made from.
type origin struct {
	address  model.Address
	snapshot model.Snapshot
}

// copyOf makes a sandbox from a snapshot whose lock the caller holds, and what
// it depends on as --ensure does. mayReplace judges the one that is there.
func (p *Project) copyOf(ctx context.Context, name string, snapshot model.Snapshot, mayReplace func(*model.Observed) error) (model.Record, error) {
	address, err := p.declaredAddress(ctx, name)
	if err != nil {
		return model.Record{}, err
	}
	unlock, err := p.Lock(ctx, "restore")
	if err != nil {
		return model.Record{}, err
	}
	defer unlock()
	only := func() *selection {
		s, _ := parseNames(address.String()) // an address always parses
		return s
	}
	p.origin = &origin{address, snapshot}
	defer func() { p.origin = nil }()
	planned, down, err := p.planEnsure(ctx, only(), only())
	if err != nil {
		return model.Record{}, err
	}
	var ofDependencies []plan.Change
	for i, change := range planned.Changes {
		if change.Address == address && change.Creates() && change.Deletes() && change.Before.Phase.Provisioned() {
			planned.Changes[i].CreatesFirst = true
		}
		if change.Address != address {
			ofDependencies = append(ofDependencies, change)
		} else if change.Loses() {
			if err := mayReplace(change.Before); err != nil {
				return model.Record{}, err
			}
		}
	}
	if err := p.applyEnsure(ctx, planned, down, ofDependencies); err != nil {
		return model.Record{}, err
	}
	s, err := p.Open(ctx, address.String())
	if err != nil {
		return model.Record{}, err
	}
	if from := snapshot.Of.WorkspacePath; s.record.WorkspacePath != from {
		p.notice("Its workspace is %s and no longer %s, so files that name the old path, such as a Python venv's, need making again.", s.record.WorkspacePath, from)
	}
	if slices.ContainsFunc(planned.work.records, func(r model.Record) bool { return slices.Contains(r.Spec.DependsOn, address.Block) }) {
		p.notice("It has a new id. `sbx apply` passes that on to the sandboxes that depend on it.")
	}
	return s.record, nil
}

// declaredAddress finds the one declared sandbox that a name means.
func (p *Project) declaredAddress(ctx context.Context, name string) (model.Address, error) {
	named, err := parseNames(name)
	if err != nil {
		return model.Address{}, err
	}
	cfg, _, err := p.configWithFacts(ctx)
	if err != nil {
		return model.Address{}, err
	}
	members, problems := cfg.Expand(ctx, named.selectors[0].Block())
	if problems.HasErrors() {
		return model.Address{}, problems
	}
	var found []model.Address
	for _, member := range members {
		if named.matches(member.Address) {
			found = append(found, member.Address)
		}
	}
	switch len(found) {
	case 0:
		return model.Address{}, named.unmatched()
	case 1:
		return found[0], nil
	default:
		return model.Address{}, whichSandbox(name, len(found), found[0])
	}
}

// resume makes a desire one for a sandbox with a snapshot's files. What shaped
// those is recorded as it was, so that the next plan shows how the configuration
// has moved on. The rest, and above all the policy, is today's.
func (r *resolver) resume(ctx context.Context, d *desire, snapshot model.Snapshot) (err error) {
	saved := snapshot.Of.Spec
	if saved.Backend.Plugin != d.Spec.Backend.Plugin || d.backend.inScope(ctx, snapshot.Of) != nil {
		return sdk.Errorf(sdk.CodeInvalid, "it is kept by backend %q in %s, and the sandbox would be made by %q in %s",
			saved.Backend.Name, snapshot.Of.Scope, d.Spec.Backend.Name, d.Host.Scope)
	}
	switch exists, err := d.backend.snapshotExists(ctx, r.store.Owner(), snapshot.ID); {
	case err != nil:
		return err
	case !exists:
		return sdk.Errorf(sdk.CodeNotFound, "its backend no longer has it; `sbx snapshot rm %s` forgets it", snapshot.Label())
	}
	fixed := []model.Ignored{{Field: model.FieldSetup}, {Field: model.FieldWorkspace}, {Field: model.FieldFile}}
	for _, setting := range d.Plugin.SandboxSchema {
		if setting.Replaces {
			fixed = append(fixed, model.Ignored{Field: model.FieldConfig, Key: setting.Name})
		}
	}
	d.Spec = plan.KeepIgnored(d.Spec, saved, fixed)
	d.Spec.SetupPolicy, d.from = saved.SetupPolicy, &snapshot
	d.held, err = r.storedContents(ctx, snapshot.Of.Manifest)
	d.files = d.held
	return err
}
