package gateway

import (
	"context"
	"os"
	"time"
)

// Dead is a gateway that ended with nobody asking it to. Its sandbox may have ended too.
type Dead struct {
	ID, Owner string

	// NotBefore is when it started, or else the time given to [Folder.Postpone].
	NotBefore time.Time
}

// FindDead costs a few system calls for each gateway of a home. It leaves out what it cannot read.
func FindDead(home string) (dead []Dead) {
	entries, _ := os.ReadDir(string(FolderOf(home, "")))
	for _, entry := range entries {
		f := FolderOf(home, entry.Name())
		if running, err := f.Running(); running || err != nil {
			continue
		}
		mark, err := os.Stat(f.path(lockFile))
		if err != nil {
			continue
		}
		if record, _ := f.Record(); record.Active() {
			dead = append(dead, Dead{ID: entry.Name(), Owner: record.Owner, NotBefore: mark.ModTime()})
		}
	}
	return dead
}

// Postpone sets the [Dead.NotBefore] of the folder's gateway.
func (f Folder) Postpone(until time.Time) error { return os.Chtimes(f.path(lockFile), until, until) }

// Dismiss keeps [FindDead] from finding the folder's last gateway, unless that is running.
func (f Folder) Dismiss(ctx context.Context) error {
	lock, err := f.Lock(ctx, false)
	if lock == nil {
		return err
	}
	defer lock.Release()
	if running, err := f.Running(); running || err != nil {
		return err
	}
	return f.remove(lockFile)
}
