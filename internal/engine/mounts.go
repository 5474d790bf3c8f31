package engine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/internal/workspace/mount"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A sandbox with a mounted workspace could write a configuration file there,
// and so choose its own policy at the next run. So a mounted folder is watched:
// sbx obeys only the files that were there before, and those that the user has
// trusted since. If a new file appeared, the watch stays after the sandbox is gone.

const watchLockTimeout = time.Minute

// CheckTrust refuses configuration files that a sandbox may have written.
func (e *Engine) CheckTrust(files []string) error {
	watches, err := state.MountedFolders(e.Home)
	if err != nil {
		return err
	}
	var problems diag.List
	for _, file := range files {
		if slices.ContainsFunc(watches, func(w state.MountedFolder) bool { return untrusted(w, file) }) {
			problems = append(problems, diag.Errorf(sdk.CodeDenied, "A configuration file appeared in a mounted workspace",
				"%s was not there when the folder was mounted, so a sandbox may have written it. Read it, then either remove it or confirm it with:\n  sbx trust %[1]s", file)...)
		}
	}
	return problems.Err()
}

func untrusted(w state.MountedFolder, file string) bool {
	relative, inside := hostpath.Within(w.Folder, file)
	return inside && config.Obeyed(filepath.Base(file)) && !slices.Contains(w.Known, relative)
}

// Trust confirms a configuration file, and reports whether it was untrusted before.
func (e *Engine) Trust(ctx context.Context, file string) (changed bool, err error) {
	file = hostpath.RealDir(file)
	if _, err := os.Lstat(file); err != nil {
		return false, sdk.Errorf(sdk.CodeNotFound, "cannot trust it: %w", err)
	}
	err = e.WithWatches(ctx, func(watches []state.MountedFolder) error {
		for _, w := range watches {
			if untrusted(w, file) {
				relative, _ := hostpath.Within(w.Folder, file)
				w.Known, changed = append(w.Known, relative), true
				if err := errors.Join(w.Save(e.Home), e.endWatchIfClean(ctx, w)); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return changed, err
}

// WithWatches reads the watches, and holds their lock while use changes them.
func (e *Engine) WithWatches(ctx context.Context, use func([]state.MountedFolder) error) error {
	unlock, err := e.Lock(ctx, state.LockRequest{Name: state.MountsLock, Operation: "mount", Timeout: watchLockTimeout})
	if err != nil {
		return err
	}
	defer unlock()
	watches, err := state.MountedFolders(e.Home)
	if err != nil {
		return err
	}
	return use(watches)
}

// WatchMount is called after a sandbox is recorded, and before it is created.
func (e *Engine) WatchMount(ctx context.Context, folder string) error {
	return e.WithWatches(ctx, func(watches []state.MountedFolder) error {
		if slices.ContainsFunc(watches, func(w state.MountedFolder) bool { return w.Folder == folder }) {
			return nil
		}
		known, _ := mount.FindNamed(ctx, folder, config.Obeyed) // a file that it misses is merely untrusted
		return state.MountedFolder{Folder: folder, Known: known}.Save(e.Home)
	})
}

// UnwatchMount is called after a sandbox's record is deleted.
func (e *Engine) UnwatchMount(ctx context.Context, folder string) error {
	return e.WithWatches(ctx, func(watches []state.MountedFolder) error {
		if i := slices.IndexFunc(watches, func(w state.MountedFolder) bool { return w.Folder == folder }); i >= 0 {
			return e.endWatchIfClean(ctx, watches[i])
		}
		return nil
	})
}

// endWatchIfClean removes a watch if no sandbox mounts its folder and that has no untrusted file.
func (e *Engine) endWatchIfClean(ctx context.Context, w state.MountedFolder) error {
	records, err := e.AllRecords(ctx)
	if err != nil || slices.ContainsFunc(records, func(r model.Record) bool { return r.Spec.Workspace.Mount && r.Spec.Workspace.Source == w.Folder }) {
		return err
	}
	present, complete := mount.FindNamed(ctx, w.Folder, config.Obeyed)
	if !complete || slices.ContainsFunc(present, func(path string) bool { return !slices.Contains(w.Known, path) }) {
		return nil
	}
	return w.Remove(e.Home)
}
