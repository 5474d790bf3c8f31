package hostfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// FlushAll returns once all that was written to a folder's file system is on
// disk. For a tree, that is far quicker than flushing each file.
func FlushAll(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return os.NewSyscallError("flushing "+dir, unix.Syncfs(int(folder.Fd())))
}
