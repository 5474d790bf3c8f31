package localproc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// stagingDir is where the new root is mounted before pivot_root, in this mount namespace only.
	stagingDir = "/proc"

	// filesDir holds, in the new root, the content of each mountFile.
	filesDir = insideSbx + "/etc"

	noSuidNoDev = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV

	recursive = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
)

// buildRoot replaces the root with one that has only the planned mounts. They are
// cloned while the host's files are reachable, and attached once those are not, so
// a link that an earlier run left in the sandbox's folders cannot lead to the host.
//
// The descriptors opened here are closed when the guest starts.
func (b initPlan) buildRoot() error {
	mounts := b.Mounts
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("separating from the host's mounts: %w", err)
	}
	trees := make([]int, len(mounts))
	for i, m := range mounts {
		var err error
		if trees[i] = b.Trees[i]; trees[i] == 0 {
			trees[i], err = m.detached()
		} else if m.Kind == mountReadOnly {
			err = unix.MountSetattr(trees[i], "", recursive, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
		if err != nil {
			return fmt.Errorf("preparing %s: %w", m.Target, err)
		}
	}
	root, err := enterEmptyRoot()
	if err != nil {
		return fmt.Errorf("changing the root: %w", err)
	}
	readOnlyLater := []int{root}
	for i, m := range mounts {
		file := filepath.Join(filesDir, strconv.Itoa(i))
		if m.Kind == mountFile || m.Kind == mountUsersFile {
			trees[i], err = fileTree(file, m.Source)
		}
		if err == nil && m.Kind == mountUsersFile {
			err = os.Chown(file, insideID, insideID)
		}
		if err == nil {
			err = m.attach(trees[i])
		}
		if err != nil {
			return fmt.Errorf("mounting %s: %w", m.Target, err)
		}
		if m.Kind == mountMask {
			readOnlyLater = append(readOnlyLater, trees[i])
		}
	}
	if err := placeGuards(b.Guards); err != nil {
		return err
	}
	for _, tree := range readOnlyLater { // last, since the other mount points are created in them
		if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("making the root read-only: %w", err)
		}
	}
	return nil
}

// detached returns the mount, attached nowhere yet. Links and files have none.
func (m mount) detached() (int, error) {
	switch m.Kind {
	case mountReadOnly:
		return cloneTree(m.Source, noSuidNoDev|unix.MOUNT_ATTR_RDONLY)
	case mountWritable:
		return cloneTree(m.Source, noSuidNoDev)
	case mountDevice: // read-only stops chmod and touch, not writing
		if m.Source == os.DevNull && belongsToOthers(m.Source) {
			return cloneTree(m.Source, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC)
		}
		return cloneTree(m.Source, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC|unix.MOUNT_ATTR_RDONLY)
	case mountMask:
		return newFilesystem("tmpfs", noSuidNoDev, "mode=755")
	case mountScratch:
		return newFilesystem("tmpfs", noSuidNoDev, "mode=1777", "size="+m.Source)
	case mountProc:
		return newFilesystem("proc", noSuidNoDev|unix.MOUNT_ATTR_NOEXEC)
	case mountTerminals:
		return newFilesystem("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=666", "mode=620")
	default:
		return -1, nil
	}
}

// belongsToOthers reports whether the sandbox's user is not a file's owner, and so cannot chmod it.
func belongsToOthers(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Uid != insideID
}

func cloneTree(path string, attributes uint64) (int, error) {
	source, err := openPath(path)
	if err != nil {
		return -1, fmt.Errorf("opening %s: %w", path, err)
	}
	defer func() { _ = unix.Close(source) }()
	return cloneAt(source, attributes)
}

func cloneAt(source int, attributes uint64) (int, error) {
	tree, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|recursive)
	if err != nil {
		return -1, err
	}
	// Private, or what is mounted on a copy of a shared mount would reach the host.
	if err := unix.MountSetattr(tree, "", recursive, &unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE}); err != nil {
		return -1, errors.Join(err, unix.Close(tree))
	}
	return tree, nil
}

func newFilesystem(kind string, attributes int, options ...string) (int, error) {
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(config) }()
	for _, option := range append(options, "source="+kind) {
		key, value, _ := strings.Cut(option, "=")
		if err := unix.FsconfigSetString(config, key, value); err != nil {
			return -1, err
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return -1, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attributes)
}

func fileTree(path, content string) (int, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return -1, err
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		return -1, err
	}
	return cloneTree(path, noSuidNoDev|unix.MOUNT_ATTR_RDONLY)
}

// enterEmptyRoot uses pivot_root, though that visits every thread on the machine. A chroot
// would leave the host's mounts in the sandbox's namespace.
func enterEmptyRoot() (int, error) {
	root, err := newFilesystem("tmpfs", noSuidNoDev, "mode=755")
	if err != nil {
		return -1, err
	}
	for _, step := range []func() error{
		func() error { return unix.MoveMount(root, "", unix.AT_FDCWD, stagingDir, unix.MOVE_MOUNT_F_EMPTY_PATH) },
		func() error { return unix.Fchdir(root) },
		func() error { return unix.PivotRoot(".", ".") }, // stacks the old root on the new
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
		func() error { return unix.Chdir("/") },
	} {
		if err := step(); err != nil {
			return -1, err
		}
	}
	return root, nil
}

func (m mount) attach(tree int) error {
	parent, err := makeDirs(filepath.Dir(m.Target))
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(parent) }()
	name := filepath.Base(m.Target)
	if m.Kind == mountLink {
		if target, err := os.Readlink(m.Target); err == nil && target != m.Source {
			_ = unix.Unlinkat(parent, name, 0) // from an earlier start, in the temp folder
		}
		return ignoreExisting(unix.Symlinkat(m.Source, parent, name))
	}
	if isDir(tree) {
		err = unix.Mkdirat(parent, name, 0o755)
	} else {
		err = unix.Mknodat(parent, name, unix.S_IFREG|0o644, 0)
	}
	if err := ignoreExisting(err); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", parent, name, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// makeDirs opens a folder, making what is missing and following no link.
func makeDirs(path string) (int, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	dir, err := unix.Openat2(unix.AT_FDCWD, path, how)
	if !errors.Is(err, unix.ENOENT) || path == "/" {
		return dir, err
	}
	parent, err := makeDirs(filepath.Dir(path))
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(parent) }()
	if err := ignoreExisting(unix.Mkdirat(parent, filepath.Base(path), 0o755)); err != nil {
		return -1, err
	}
	return unix.Openat2(parent, filepath.Base(path), how)
}

func ignoreExisting(err error) error {
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}
