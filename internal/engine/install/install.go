package install

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginsource"
	"github.com/sbx-provisioner/sbx/internal/pluginstore"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// exclusively keeps other commands from writing a lock file, or changing what is installed.
func exclusively(ctx context.Context, e *engine.Engine, change func() error) error {
	unlock, err := state.LockFolder(ctx, e.Home, e.Installed().Dir)
	if err != nil {
		return err
	}
	defer unlock()
	return change()
}

// WriteLock writes the lock file, unless it is up to date.
func (pl *Plan) WriteLock(ctx context.Context) error {
	return exclusively(ctx, pl.project.Engine, func() error { return pl.writeLock(ctx) })
}

func (pl *Plan) writeLock(ctx context.Context) error {
	if len(pl.Changes()) == 0 {
		return nil
	}
	path, text := pl.project.Source.LockPath(), config.FormatLock(pl.after)
	// In a cloned project, a link could lead to any file.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return diag.Errorf(sdk.CodeInvalid, config.LockFile+" is not a regular file", "sbx does not write through a link. Put a copy in its place.")
	}
	current, err := config.ReadLock(pl.project.Source)
	if err != nil {
		return err
	}
	if now := config.FormatLock(current); !bytes.Equal(now, config.FormatLock(pl.before)) && !bytes.Equal(now, text) {
		return diag.Errorf(diag.CodeConflict, config.LockFile+" has changed meanwhile", "It was left as it is. Run the command again.")
	}
	if err := atomicfile.Write(path, text, 0o644); err != nil {
		return fmt.Errorf("writing %s: %w", config.LockFile, err)
	}
	// In a mounted folder, a new lock file would be taken for a sandbox's.
	if e := pl.project.Engine; e.CheckTrust([]string{path}) != nil {
		if _, err := e.Trust(ctx, path); err != nil {
			pl.project.Notice("Warning: %v. Run `sbx trust %s`.", err, config.LockFile)
		}
	}
	return nil
}

// Missing returns the releases that the configuration names, and that are not installed or are damaged.
func (pl *Plan) Missing() (missing []model.Release, _ error) {
	for _, release := range pl.wanted {
		if err := pluginsource.RequirePlatform(release); err != nil {
			return nil, err
		}
		if pl.project.Engine.Installed().Verify(release) != nil {
			missing = append(missing, release)
		}
	}
	return missing, nil
}

// Install installs the releases that the user has approved, and writes the lock file. It does all of that or none.
func (pl *Plan) Install(ctx context.Context, approved []model.Release) error {
	e := pl.project.Engine
	batch, err := e.Installed().Begin(ctx)
	if err != nil {
		return err
	}
	defer batch.Close()
	for _, release := range approved {
		pl.project.Notice("Installing %s...", release)
		if err := stage(ctx, e, batch, release); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return diag.Errorf(sdk.CodeOf(err), "Cannot install plugin "+release.String(), "%s\nNothing was installed.", diag.Sentence(err.Error()))
		}
	}
	return exclusively(ctx, e, func() error { return batch.Commit(func() error { return pl.writeLock(ctx) }) })
}

// stage fetches a release, and starts it to see that it is a plugin that runs here.
func stage(ctx context.Context, e *engine.Engine, batch *pluginstore.Batch, release model.Release) error {
	program, err := batch.Stage(ctx, release)
	if err != nil {
		return err
	}
	description, err := e.HostRelease(release, program).Describe(ctx, release.Plugin)
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(description.BackendSchema, func(a sdk.Attribute) bool { return a.Name == config.SourceSetting }):
		return sdk.Errorf(sdk.CodeUnsupported, "it has a setting of its own named source, so a backend block cannot say where it comes from. Put %s on PATH instead", filepath.Base(program))
	}
	return nil
}
