package run

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Restore makes a sandbox anew from a snapshot, in the place of any that exists.
// Unless forced, it refuses to end another run's command.
func Restore(ctx context.Context, p *project.Project, name, label string, force bool) (model.Record, error) {
	from, err := snapshot.Find(ctx, p, label)
	if err != nil {
		return model.Record{}, err
	}
	unlock, err := snapshot.LockShared(ctx, p, from.ID)
	if err != nil {
		return model.Record{}, err
	}
	defer unlock()
	// It may have been removed during the wait for its lock.
	if from, err = snapshot.Find(ctx, p, from.ID); err != nil {
		return model.Record{}, err
	}
	if from.Phase != model.PhaseReady {
		return model.Record{}, diag.Errorf(sdk.CodeInvalid, "The snapshot "+label+" is incomplete", "sbx was %s it. `sbx gc` removes what is left.", from.Phase)
	}
	return createFrom(ctx, p, name, from, func(old *model.Observed) error {
		user, err := sandbox.UsedBy(ctx, p, old.Record)
		if err == nil && user != "" && !force {
			err = diag.Errorf(diag.CodeConflict, "Another run would be interrupted", "Restoring %s would end the command of %s. --force goes on with it.", old.Address, user)
		}
		return err
	})
}

// Fork makes an independent copy of a sandbox in another instance.
func Fork(ctx context.Context, p *project.Project, name, instance string) (model.Record, error) {
	if err := project.CheckInstanceKey(instance); err != nil {
		return model.Record{}, err
	}
	original, err := sandbox.Open(ctx, p, name)
	if err != nil {
		return model.Record{}, err
	}
	address, target := original.Record.Address.String(), p.Sibling(instance)
	taken := diag.Errorf(diag.CodeConflict, "Instance "+instance+" already has "+address, "Choose another with --to, or destroy that sandbox first.")
	if _, err := sandbox.Open(ctx, target, address); err == nil {
		return model.Record{}, taken
	}
	// The copy's policy and secrets come from it, so fail before taking a snapshot.
	if _, err := target.Config(ctx); err != nil {
		return model.Record{}, err
	}

	from := model.Snapshot{ID: engine.NewID(), Kind: model.SnapshotFork}
	unlock, err := snapshot.Lock(ctx, p, from.ID)
	if err != nil {
		return model.Record{}, err
	}
	defer snapshot.SweepAbandoned(ctx, p)
	defer unlock()
	if err := snapshot.TakeByName(ctx, p, address, &from); err != nil {
		return model.Record{}, err
	}
	return createFrom(ctx, target, address, from, func(*model.Observed) error { return taken })
}

// createFrom makes a sandbox from a snapshot whose lock the caller holds, and its
// dependencies as --ensure does. If there is a sandbox already, mayReplace must allow it.
func createFrom(ctx context.Context, p *project.Project, name string, from model.Snapshot, mayReplace func(*model.Observed) error) (model.Record, error) {
	address, err := declaredAddress(ctx, p, name)
	if err != nil {
		return model.Record{}, err
	}
	only, err := project.Select(address.String())
	if err != nil {
		return model.Record{}, err
	}
	unlock, err := p.Lock(ctx, "restore")
	if err != nil {
		return model.Record{}, err
	}
	defer unlock()
	e, err := planEnsure(ctx, p, provision.Request{Targets: only, Replace: only, From: &provision.Origin{Address: address, Snapshot: from}})
	if err != nil {
		return model.Record{}, err
	}
	var ofDependencies []plan.Change
	for _, change := range e.Changes {
		if change.Address != address {
			ofDependencies = append(ofDependencies, change)
		} else if change.Loses() {
			if err := mayReplace(change.Before); err != nil {
				return model.Record{}, err
			}
		}
	}
	if err := e.apply(ctx, ofDependencies); err != nil {
		return model.Record{}, err
	}
	box, err := sandbox.Open(ctx, p, address.String())
	if err != nil {
		return model.Record{}, err
	}
	if old, now := from.Of.WorkspacePath, box.Record.WorkspacePath; now != old {
		p.Notice("Its workspace is %s and no longer %s, so files that name the old path, such as a Python venv's, need making again.", now, old)
	}
	if slices.ContainsFunc(e.Records, func(r model.Record) bool {
		return slices.Contains(r.Spec.DependsOn, address.Block) || r.Spec.LinksTo(from.Of.ID)
	}) {
		p.Notice("It has a new id. `sbx apply` passes that on to the sandboxes that depend on it.")
	}
	return box.Record, nil
}

// declaredAddress finds the one declared sandbox that a name means.
func declaredAddress(ctx context.Context, p *project.Project, name string) (model.Address, error) {
	named, err := project.Select(name)
	if err != nil {
		return model.Address{}, err
	}
	if _, _, err := p.ConfigWithFacts(ctx); err != nil {
		return model.Address{}, err
	}
	members, err := expandNamed(ctx, p, named)
	if err != nil {
		return model.Address{}, err
	}
	switch len(members) {
	case 0:
		return model.Address{}, named.Unmatched()
	case 1:
		return members[0].Address, nil
	default:
		return model.Address{}, project.Ambiguous(name, len(members), members[0].Address)
	}
}
