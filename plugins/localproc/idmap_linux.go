package localproc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// idleWord starts a process that only keeps its user namespace in being.
const idleWord = "__localproc-idle"

// ownersTree returns a detached mount of path, in which the files of its owner
// are the sandbox's, and the other way round. Only root can make one.
func ownersTree(path string) (*os.File, error) {
	fd, err := cloneTree(path, inert)
	if err != nil {
		return nil, err
	}
	tree := os.NewFile(uintptr(fd), path)
	namespace, err := ownersNamespace(fd)
	if err == nil {
		defer namespace.Close()
		err = unix.MountSetattr(fd, "", wholeTree, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd())})
	}
	if err != nil {
		return nil, errors.Join(err, tree.Close())
	}
	return tree, nil
}

func ownersNamespace(fd int) (*os.File, error) {
	var owner unix.Stat_t
	id, err := unprivilegedID()
	if err := errors.Join(err, unix.Fstat(fd, &owner)); err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: ownExecutable, Args: []string{"sbx", idleWord}, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: int(owner.Uid), HostID: id, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: int(owner.Gid), HostID: id, Size: 1}},
	}}
	if _, err := cmd.StdinPipe(); err != nil { // whose end ends it, should this process be killed
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", cmd.Process.Pid))
}

// sharedTree is nil for a path that needs no idmapped mount to be shared. With
// none to be had, one of write_paths will do if the sandbox can write it as it is.
func sharedTree(path string, isWorkspace bool) (*os.File, error) {
	if !isRoot() {
		return nil, nil
	}
	tree, err := ownersTree(path)
	switch {
	case err == nil:
		return tree, nil
	case isWorkspace:
		return nil, sdk.Errorf(sdk.CodeUnsupported, "sbx runs as root, so mounting %s takes an idmapped mount, which failed there (%w); run sbx as the folder's owner, or leave mount out to copy it", path, err)
	default:
		return nil, checkWritable(path, isolation{})
	}
}

// checkShared tries what a start would do with the host's folders.
func checkShared(spec boxSpec, v view) error {
	paths := v.writable()
	if !isRoot() || spec.Isolation.Landlock {
		for _, path := range paths {
			if err := checkWritable(path, spec.Isolation); err != nil {
				return err
			}
		}
		return nil
	}
	if spec.Mount != nil {
		paths = append(paths, spec.Mount.Source)
	}
	for _, path := range paths {
		tree, err := sharedTree(path, path == spec.mountSource())
		if err != nil {
			return err
		}
		if tree != nil {
			_ = tree.Close()
		}
	}
	return nil
}

func mountSupport() sdk.Support {
	switch {
	case !isRoot():
		return sdk.Supported("a bind mount, with mounts over its protected files")
	case hasCapabilities(unix.CAP_SYS_ADMIN):
		return sdk.Supported("an idmapped mount, with mounts over its protected files")
	default:
		return sdk.Unsupported("under root it takes an idmapped mount, and sbx lacks CAP_SYS_ADMIN", "run sbx as the folder's owner, or leave mount out to copy it")
	}
}
