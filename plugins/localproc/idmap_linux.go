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

// idleArg starts a process whose only purpose is to keep a user namespace alive.
const idleArg = "__localproc-idle"

// idmappedTree returns a detached mount of path that maps its owner to the sandbox's user. Only
// root can create one.
func idmappedTree(path string) (*os.File, error) {
	fd, err := cloneTree(path, noSuidNoDev)
	if err != nil {
		return nil, err
	}
	tree := os.NewFile(uintptr(fd), path)
	namespace, err := idmapNamespace(fd)
	if err == nil {
		defer namespace.Close()
		err = unix.MountSetattr(fd, "", recursive, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd())})
	}
	if err != nil {
		return nil, errors.Join(err, tree.Close())
	}
	return tree, nil
}

func idmapNamespace(fd int) (*os.File, error) {
	var owner unix.Stat_t
	id, err := unprivilegedID()
	if err := errors.Join(err, unix.Fstat(fd, &owner)); err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: ownExecutable, Args: []string{"sbx", idleArg}, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: int(owner.Uid), HostID: id, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: int(owner.Gid), HostID: id, Size: 1}},
	}}
	if _, err := cmd.StdinPipe(); err != nil { // it exits at EOF, so it cannot outlive this process
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", cmd.Process.Pid))
}

// sharedTree returns the idmapped mount for a shared path, or nil if none is needed. If the mount
// fails, an entry of write_paths is still accepted if the sandbox can write it anyway.
func sharedTree(path string, isWorkspace bool) (*os.File, error) {
	if !isRoot() {
		return nil, nil
	}
	tree, err := idmappedTree(path)
	switch {
	case err == nil:
		return tree, nil
	case isWorkspace:
		return nil, sdk.Errorf(sdk.CodeUnsupported, "sbx runs as root, so mounting %s needs an idmapped mount, which failed there (%w); run sbx as the folder's owner, or leave mount out to copy it", path, err)
	default:
		return nil, checkWritable(path, isolation{})
	}
}

// checkShared checks that a start would be able to share the host's folders.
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
		return sdk.Unsupported("under root it needs an idmapped mount, and sbx lacks CAP_SYS_ADMIN", "run sbx as the folder's owner, or leave mount out to copy it")
	}
}
