package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	hostname = "e2b"
	userID   = 1000

	// staging is covered by the new root, in this mount namespace only.
	staging = "/tmp"
)

// hostPaths is all that a machine sees of the host. It is read-only, except for /dev/null.
var hostPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/os-release", "/etc/terminfo",
	"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty",
}

// inMemory is what a reboot empties.
var inMemory = []string{"/run", "/dev/shm"}

func enterRoot() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("separating from the host's mounts: %w", err)
	}
	for _, m := range []struct{ path, kind, options string }{
		{"/", "tmpfs", "mode=755,size=4g"},
		{"/run", "tmpfs", "mode=755,size=256m"},
		{"/dev", "tmpfs", "mode=755,size=1m"},
		{"/dev/shm", "tmpfs", "mode=1777,size=256m"},
		{"/dev/pts", "devpts", "newinstance,ptmxmode=666,mode=620"},
		{"/proc", "proc", ""},
	} {
		if err := os.MkdirAll(staging+m.path, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.kind, staging+m.path, m.kind, unix.MS_NOSUID, m.options); err != nil {
			return fmt.Errorf("mounting %s: %w", m.path, err)
		}
	}
	for _, path := range hostPaths {
		if err := mountFromHost(path); err != nil {
			return fmt.Errorf("mounting %s: %w", path, err)
		}
	}
	if err := unix.Chdir(staging); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil { // stacks the old root on the new
		return err
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

func mountFromHost(path string) error {
	target := staging + path
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(target), 0o755)); err != nil {
		return err
	}
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		link, err := os.Readlink(path)
		return errors.Join(err, os.Symlink(link, target))
	case info.IsDir():
		err = os.Mkdir(target, 0o755)
	default:
		err = os.WriteFile(target, nil, 0o644)
	}
	if err != nil {
		return err
	}
	if err := unix.Mount(path, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	if path == os.DevNull { // scripts touch it, and no user of a machine owns it
		return nil
	}
	return unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID})
}

// populate creates the files that a template would have.
func populate(s settings) error {
	var errs []error
	const shared = 0o777 | fs.ModeSticky
	for path, mode := range map[string]fs.FileMode{"/tmp": shared, "/var/tmp": shared, "/root": 0o700, "/opt": 0o755} {
		errs = append(errs, os.MkdirAll(path, 0o755), os.Chmod(path, mode))
	}
	for _, path := range []string{"/home/user", s.Workdir} {
		if path == "" {
			continue
		}
		errs = append(errs, os.MkdirAll(path, 0o755))
		if !s.SharedUID {
			errs = append(errs, os.Chown(path, userID, userID))
		}
	}
	for path, content := range map[string]string{
		"/etc/passwd": "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n" +
			"nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n",
		"/etc/group":         "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n",
		"/etc/hostname":      hostname + "\n",
		"/etc/hosts":         "127.0.0.1 localhost " + hostname + "\n",
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
	} {
		errs = append(errs, os.MkdirAll("/etc", 0o755), os.WriteFile(path, []byte(content), 0o644))
	}
	for path, target := range map[string]string{
		"/dev/ptmx": "pts/ptmx", "/dev/fd": "/proc/self/fd", "/var/run": "/run",
		"/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
	} {
		errs = append(errs, os.Symlink(target, path))
	}
	return errors.Join(errs...)
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
