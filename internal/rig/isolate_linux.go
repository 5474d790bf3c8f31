package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func endsWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// contained makes a process that dies with its parent, and whose mounts and descendants end with it.
func contained() *syscall.SysProcAttr {
	attributes := endsWithParent()
	attributes.Cloneflags = syscall.CLONE_NEWPID
	attributes.Unshareflags = syscall.CLONE_NEWNS // Unlike Cloneflags, this also stops mounts from propagating.
	return attributes
}

func isolated() *syscall.SysProcAttr {
	attributes := contained()
	attributes.Cloneflags |= syscall.CLONE_NEWNET
	return attributes
}

func ownNetwork() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
}

func ownMounts() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
}

// canIsolate says why this process cannot make the rig's namespaces, if it cannot.
func canIsolate() error {
	if os.Geteuid() != 0 {
		return errors.New("needs root")
	}
	probe := exec.Command("true")
	probe.SysProcAttr = isolated()
	if err := probe.Run(); err != nil {
		return fmt.Errorf("needs the right to make namespaces: %w", err)
	}
	return nil
}

func runIsolated(ctx context.Context, m manifest, command []string) (int, error) {
	cmd := exec.CommandContext(ctx, "/proc/self/exe", command...)
	cmd.Args[0] = "rig"
	// With the proxy off, a missing module is reported as that and not as a network fault.
	cmd.Env = append(os.Environ(), m.variable(), stageVariable+"="+stageInit, "GOPROXY=off")
	cmd.SysProcAttr = isolated()
	cmd.WaitDelay = time.Minute
	return runAttached(cmd)
}

// runInit sets up the namespaces, then reaps orphans until the supervisor exits.
func runInit(ctx context.Context, command []string) (int, error) {
	if os.Getpid() != 1 {
		return 1, fmt.Errorf("%s is for the rig's own use: unset it", stageVariable)
	}
	if err := errors.Join(mountPrivateFolders(), raiseLoopback()); err != nil {
		return 1, err
	}
	cmd := exec.Command("/proc/self/exe", command...)
	cmd.Args[0] = "rig"
	cmd.Env = append(os.Environ(), stageVariable+"="+stageSupervise)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 1, err
	}
	context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == cmd.Process.Pid {
			return exitCode(status), nil
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return 1, fmt.Errorf("waiting for the command: %w", err)
		}
	}
}

// mountPrivateFolders hides the sockets and settings of the machine's own engines,
// and catches what engines write to fixed paths.
func mountPrivateFolders() error {
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	resolver, _ := filepath.EvalSymlinks("/etc/resolv.conf")
	for _, folder := range []struct{ path, mode string }{
		{"/run", "755"}, {"/dev/shm", "1777"}, {"/etc/docker", "755"}, {"/var/lib/containers", "755"},
	} {
		if err := os.MkdirAll(folder.path, 0o755); err != nil {
			return err
		}
		if err := unix.Mount("tmpfs", folder.path, "tmpfs", unix.MS_NOSUID, "mode="+folder.mode); err != nil {
			return fmt.Errorf("mounting %s: %w", folder.path, err)
		}
	}
	// Engines copy this file into containers, and systemd keeps it in /run.
	if strings.HasPrefix(resolver, "/run/") {
		return errors.Join(os.MkdirAll(filepath.Dir(resolver), 0o755), os.WriteFile(resolver, nil, 0o644))
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("raising loopback: %w", err)
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("raising loopback", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}
