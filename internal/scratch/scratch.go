// Package scratch makes temporary folders that do not pile up when sbx is killed.
package scratch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

const prefix = "sbx-scratch-"

// Folder is a private folder, locked for as long as its process lives.
type Folder struct {
	Path string
	hold hostfs.Hold
}

// New makes a folder in parent, and removes those that dead processes left there.
func New(ctx context.Context, parent string) (*Folder, error) {
	Sweep(parent)
	for {
		path, err := os.MkdirTemp(parent, prefix)
		if err != nil {
			return nil, err
		}
		switch hold, err := hostfs.HoldFolder(ctx, path); {
		case err == nil:
			return &Folder{Path: path, hold: hold}, nil
		case !errors.Is(err, fs.ErrNotExist): // else another process swept it before it was locked
			return nil, errors.Join(err, os.Remove(path))
		}
	}
}

// Remove deletes the folder.
func (f *Folder) Remove() error {
	defer f.hold.Release()
	return hostfs.RemoveTree(f.Path)
}

// Sweep removes this user's folders in parent whose processes are dead. What it
// cannot remove is left for the next sweep.
func Sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !isOwn(entry) {
			continue
		}
		path := filepath.Join(parent, entry.Name())
		if hold, err := hostfs.HoldFolder(noWait, path); err == nil {
			_ = (&Folder{Path: path, hold: hold}).Remove()
		}
	}
}

func isOwn(entry fs.DirEntry) bool {
	info, err := entry.Info()
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}
