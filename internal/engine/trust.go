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
// and so choose its own policy at the next run. While a folder is mounted it is
// watched: sbx obeys only the files that were there before, and those that the
// user has trusted since. The watch outlasts the sandbox if anything appeared.

const watchLockTimeout = time.Minute

// checkTrust refuses a configuration with a file that a sandbox may have made.
func (p *Project) checkTrust() error {
	watches, err := state.MountedFolders(p.engine.home)
	if err != nil {
		return err
	}
	var problems diag.List
	for _, file := range p.source.Files {
		if slices.ContainsFunc(watches, func(w state.MountedFolder) bool { return suspects(w, file) }) {
			problems = append(problems, diag.Errorf(sdk.CodeDenied, "A configuration file appeared in a mounted workspace",
				"%s was not there when the folder was mounted, so a sandbox may have written it. Read it, then either remove it or confirm it with:\n  sbx trust %[1]s", file)...)
		}
	}
	return problems.Err()
}

func suspects(w state.MountedFolder, file string) bool {
	relative, inside := hostpath.Within(w.Folder, file)
	return inside && config.Discoverable(filepath.Base(file)) && !slices.Contains(w.Known, relative)
}

// Trust confirms a configuration file, and reports whether it was in doubt.
func (e *Engine) Trust(ctx context.Context, file string) (doubted bool, err error) {
	file = realName(file)
	if _, err := os.Lstat(file); err != nil {
		return false, sdk.Errorf(sdk.CodeNotFound, "cannot trust it: %w", err)
	}
	err = e.withWatches(ctx, func(watches []state.MountedFolder) error {
		for _, w := range watches {
			if suspects(w, file) {
				relative, _ := hostpath.Within(w.Folder, file)
				w.Known, doubted = append(w.Known, relative), true
				if err := errors.Join(w.Save(e.home), e.endWatchIfQuiet(ctx, w)); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return doubted, err
}

func (e *Engine) withWatches(ctx context.Context, use func([]state.MountedFolder) error) error {
	unlock, err := e.lock(ctx, state.LockRequest{Name: state.MountsLock, Operation: "mount", Timeout: watchLockTimeout})
	if err != nil {
		return err
	}
	defer unlock()
	watches, err := state.MountedFolders(e.home)
	if err != nil {
		return err
	}
	return use(watches)
}

// watchMount is called once a sandbox is recorded, and before it exists.
func (e *Engine) watchMount(ctx context.Context, folder string) error {
	return e.withWatches(ctx, func(watches []state.MountedFolder) error {
		if slices.ContainsFunc(watches, func(w state.MountedFolder) bool { return w.Folder == folder }) {
			return nil
		}
		known, _ := mount.FindNamed(ctx, folder, config.Discoverable) // what it misses is only doubted
		return state.MountedFolder{Folder: folder, Known: known}.Save(e.home)
	})
}

// unwatchMount is called once a sandbox is gone and forgotten.
func (e *Engine) unwatchMount(ctx context.Context, folder string) error {
	return e.withWatches(ctx, func(watches []state.MountedFolder) error {
		if i := slices.IndexFunc(watches, func(w state.MountedFolder) bool { return w.Folder == folder }); i >= 0 {
			return e.endWatchIfQuiet(ctx, watches[i])
		}
		return nil
	})
}

func (e *Engine) endWatchIfQuiet(ctx context.Context, w state.MountedFolder) error {
	records, err := e.allRecords(ctx)
	if err != nil || slices.ContainsFunc(records, func(r model.Record) bool { return r.Spec.Workspace.Mount && r.Spec.Workspace.Source == w.Folder }) {
		return err
	}
	present, complete := mount.FindNamed(ctx, w.Folder, config.Discoverable)
	if !complete || slices.ContainsFunc(present, func(path string) bool { return !slices.Contains(w.Known, path) }) {
		return nil
	}
	return w.Remove(e.home)
}

// moveWatches carries the doubts about mounted folders to where those are now,
// and returns where they were.
func (e *Engine) moveWatches(ctx context.Context, m move, records []model.Record) (left []string, err error) {
	err = e.withWatches(ctx, func(watches []state.MountedFolder) error {
		for _, w := range watches {
			old := w.Folder
			if w.Folder = m.path(old); atOrIn(m.from, old) {
				w.Folder = m.beside(old)
			} else if w.Folder == old || !slices.ContainsFunc(records, func(r model.Record) bool { return r.Spec.Workspace.Source == old }) {
				continue
			}
			if err := w.Save(e.home); err != nil {
				return err
			}
			left = append(left, old)
		}
		return nil
	})
	return left, err
}
