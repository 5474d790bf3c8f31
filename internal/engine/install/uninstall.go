package install

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Uninstall removes the releases that NAME or NAME@VERSION stands for. Unless forced,
// it refuses if that would leave a sandbox or a snapshot with no program to remove it.
func Uninstall(ctx context.Context, e *engine.Engine, which string, force bool) (removed []model.Release, _ error) {
	name, version, versioned := strings.Cut(which, "@")
	err := exclusively(ctx, e, func() error {
		var chosen, kept []model.Release
		for _, release := range e.Installed().List() {
			if release.Plugin == name && (!versioned || release.Version == strings.TrimPrefix(version, "v")) {
				chosen = append(chosen, release)
			} else {
				kept = append(kept, release)
			}
		}
		if len(chosen) == 0 {
			return notInstalled(e, name, which)
		}
		if !force {
			if err := requireUnused(ctx, e, chosen, kept); err != nil {
				return err
			}
		}
		for _, release := range chosen {
			if err := e.Installed().Remove(ctx, release); err != nil {
				return fmt.Errorf("uninstalling plugin %s: %w", release, err)
			}
			removed = append(removed, release)
		}
		return nil
	})
	return removed, err
}

func notInstalled(e *engine.Engine, name, which string) error {
	summary := fmt.Sprintf("Cannot uninstall plugin %q", which)
	switch path := e.Plugins.Path(name); {
	case path != "":
		return diag.Errorf(sdk.CodeInvalid, summary, "`sbx plugin install` did not install it. Remove %s the way that it was installed.", path)
	case slices.Contains(e.Plugins.Names(), name):
		return diag.Errorf(sdk.CodeInvalid, summary, "It is part of sbx.")
	}
	return diag.Errorf(sdk.CodeNotFound, summary, "It is not installed. `sbx plugin ls` lists those that are.")
}

func requireUnused(ctx context.Context, e *engine.Engine, chosen, kept []model.Release) error {
	store, err := e.Store(ctx)
	if err != nil {
		return err
	}
	records, err := e.AllRecords(ctx)
	if err != nil {
		return err
	}
	snapshots, err := store.AllSnapshots(ctx)
	if err != nil {
		return err
	}
	isChosen := func(pinned model.Release) bool {
		return slices.ContainsFunc(chosen, func(r model.Release) bool { return r.Key() == pinned.Key() })
	}
	var users []string
	for _, record := range records {
		if isChosen(record.Spec.Backend.Pin.Release) {
			users = append(users, fmt.Sprintf("%s of %s", record.Address, record.Project))
		}
	}
	for _, snapshot := range snapshots {
		// No apply updates a snapshot's record, so the project's newer version serves it.
		pinned := snapshot.Of.Spec.Backend.Pin.Release
		if isChosen(pinned) && !slices.ContainsFunc(kept, func(r model.Release) bool { return r.Plugin == pinned.Plugin && r.Source == pinned.Source }) {
			users = append(users, fmt.Sprintf("snapshot %s of %s", snapshot.ID, snapshot.Of.Project))
		}
	}
	if len(users) == 0 {
		return nil
	}
	return diag.Errorf(diag.CodeConflict, fmt.Sprintf("Plugin %q is in use", chosen[0].Plugin),
		"Without it, sbx could not reach or remove %s. Remove those first, or apply their projects with another version. --force uninstalls it anyway.", diag.SomeOf(users))
}
