package local

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// ConnectFiles implements [sdk.FileKeeper] for one sandbox. If no guest is running, it
// starts a read-only one, with a config and a wrapper as in [Folder.Start].
func (f Folder) ConnectFiles(ctx context.Context, config guest.Config, wrapper ...string) (files sdk.Runtime, err error) {
	err = f.whileLocked(ctx, func(*os.File) error {
		if running, _ := f.Running(); running {
			if files, err = f.Dial(); err == nil {
				return nil
			}
		}
		// The lock is made after the folders and removed before them.
		lock, err := os.Open(f.path(lockFile))
		if err == nil {
			defer lock.Close()
			_, err = os.Lstat(f.Workspace)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return sdk.Errorf(sdk.CodeDied, "sandbox %s has no workspace", f.ID)
		}
		if err != nil {
			return f.records.ErrUnreadable(err)
		}
		config.Reader = &guest.Reader{ConnFD: firstFD, SentinelFD: firstFD + 1}
		files, err = guest.ConnectReader(func(conn *os.File) error { return f.spawn(ctx, config, wrapper, conn, lock) })
		return err
	})
	if sdk.CodeOf(err) == sdk.CodeNotFound {
		err = sdk.Errorf(sdk.CodeDied, "%w", err)
	}
	return files, err
}
