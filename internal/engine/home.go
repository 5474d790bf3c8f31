package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// DefaultHome is where sbx keeps its state and its plugins keep their files.
func DefaultHome() (string, error) {
	if home := os.Getenv("SBX_HOME"); home != "" {
		return filepath.Abs(home)
	}
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "sbx"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("finding a folder for state: %w; set SBX_HOME", err)
	}
	return filepath.Join(home, ".local", "state", "sbx"), nil
}

// OwnFolders lists sbx's folders, by their real paths, which a workspace leaves out if they lie in its source.
func (e *Engine) OwnFolders(source string) []string {
	folders := []string{hostpath.Real(e.Home)}
	if e.CacheDir == "" {
		return folders
	}
	if caches := hostpath.Real(e.CacheDir); caches != hostpath.Real(source) {
		return append(folders, caches)
	}
	return append(folders, filepath.Join(hostpath.Real(source), model.DefaultBackend+"-caches"))
}

// Baseline holds the content that was copied into a sandbox or a snapshot.
func (e *Engine) Baseline(id string) workspace.Baseline {
	return workspace.Baseline{Dir: filepath.Join(e.Home, "baselines", id)}
}

// CopyBaseline gives a copy its original's baseline. If that fails, a diff only
// lacks some old content.
func (e *Engine) CopyBaseline(fromID, toID string) {
	if err := e.Baseline(fromID).CopyTo(e.Baseline(toID)); err != nil {
		e.Logger.Debug("copying a baseline", "error", err)
	}
}

// Clones holds the clones of git sources.
func (e *Engine) Clones() history.Cache {
	dir := filepath.Join(e.Home, "git")
	return history.Cache{Dir: dir, Lock: func(ctx context.Context, name string) (func(), error) {
		return state.LockFolder(ctx, e.Home, filepath.Join(dir, name))
	}}
}

// Modules holds the files of the modules that come from git.
func (e *Engine) Modules() history.Trees {
	return history.Trees{Dir: filepath.Join(e.Home, "modules"), Clones: e.Clones()}
}

// PullJournals is the folder where pulls keep their journals.
func (e *Engine) PullJournals() string { return filepath.Join(e.Home, "pulls") }

// SavedWork holds what `sbx recover` brings back.
func (e *Engine) SavedWork() recovery.Store {
	return recovery.Store{Dir: filepath.Join(e.Home, "saved"), Limit: recovery.MaxTotalSize}
}

// SweepScratch removes the temporary folders that killed commands left, and old logs.
func (e *Engine) SweepScratch() {
	e.sweepLogs()
	scratch.Sweep(os.TempDir())
	scratch.Sweep(e.Clones().Dir)
	scratch.Sweep(e.Installed().Dir)
}
