package localproc

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// placeGuards mounts over each guarded path of the workspace. A mount point can be neither removed nor renamed.
func placeGuards(guards []sdk.Guard) error {
	for _, guard := range guards {
		if err := placeGuard(filepath.Join(insideWorkspace, guard.Path), guard.Kind); err != nil {
			return fmt.Errorf("protecting the workspace's %s: %w", guard.Path, err)
		}
	}
	return nil
}

func placeGuard(path string, kind sdk.GuardKind) error {
	target, err := openPath(path)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(target) }()
	cover, err := coverFor(target, kind)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(cover) }()
	return unix.MoveMount(cover, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

func coverFor(target int, kind sdk.GuardKind) (int, error) {
	switch {
	case kind == sdk.GuardPinned:
		return cloneAt(target, noSuidNoDev)
	case kind == sdk.GuardReadOnly:
		return cloneAt(target, noSuidNoDev|unix.MOUNT_ATTR_RDONLY)
	case isDir(target):
		return newFilesystem("tmpfs", noSuidNoDev|unix.MOUNT_ATTR_RDONLY, "mode=755")
	default:
		return fileTree(filepath.Join(filesDir, "empty"), "")
	}
}

// openPath returns an O_PATH descriptor, without following links.
func openPath(path string) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func isDir(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}
