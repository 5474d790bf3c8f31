package local

import (
	"context"
	"os"

	"github.com/sbx-provisioner/sbx/sdk/hostfs/owned"
)

// Folder is one sandbox of a [Root].
type Folder struct {
	ID string

	// These are the only folders that the sandbox's commands should be given.
	Workspace, Home, Temp string

	owner   string
	records owned.Folder
}

const lockFile, socketFile = owned.GuestLock, owned.GuestSocket

func (f Folder) path(name string) string { return f.records.Path(name) }

// whileLocked checks the owner, and runs work while no other call, in any
// process, can change the sandbox.
func (f Folder) whileLocked(ctx context.Context, work func(folderLock *os.File) error) error {
	lock, err := f.records.Lock(ctx, f.owner)
	if err != nil {
		return err
	}
	defer lock.Release()
	return work(lock.Dir)
}
