package machine

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A service's listener stays open here, so callers wait for it to start.
type service struct {
	name     string
	listener *os.File
}

// services are those that init keeps running.
type services struct {
	mu    sync.Mutex
	byPID map[int]service
}

func (all *services) start(name string, port int) error {
	listener, err := net.ListenTCP("tcp4", loopback(port))
	if err != nil {
		return err
	}
	file, err := listener.File()
	if err := errors.Join(err, listener.Close()); err != nil {
		return err
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.fork(service{name, file})
}

func (all *services) fork(s service) error {
	pid, err := syscall.ForkExec(self, []string{s.name}, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2, s.listener.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return fmt.Errorf("starting %s: %w", s.name, err)
	}
	all.byPID[pid] = s
	return nil
}

// supervise reaps orphans, and restarts a service that has ended.
func (all *services) supervise() {
	for {
		pid, _ := syscall.Wait4(-1, nil, 0, nil)
		all.mu.Lock()
		if s, ok := all.byPID[pid]; ok {
			delete(all.byPID, pid)
			exitOn(all.fork(s))
		}
		all.mu.Unlock()
	}
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

const (
	unitFile  = "/etc/systemd/system/jupyter.service"
	unitPipe  = "/dev/initctl"
	systemctl = "/usr/local/sbin/systemctl"

	systemctlScript = `#!/bin/sh
[ "$(id -u)" = 0 ] || { echo 'Interactive authentication required.' >&2; exit 1; }
[ "$*" = 'start jupyter' ] || { echo "Unit $2.service not found." >&2; exit 5; }
echo >` + unitPipe + "\n"
)

// installUnit has "systemctl start jupyter" call start, and return without waiting for it.
func installUnit(start func() error) error {
	if err := unix.Mount("tmpfs", filepath.Dir(systemctl), "tmpfs", unix.MS_NOSUID, "mode=755,size=1m"); err != nil {
		return fmt.Errorf("making room for systemctl: %w", err)
	}
	if err := errors.Join(
		os.WriteFile(systemctl, []byte(systemctlScript), 0o755), unix.Mkfifo(unitPipe, 0o600),
		os.MkdirAll(filepath.Dir(unitFile), 0o755), os.WriteFile(unitFile, nil, 0o644),
	); err != nil {
		return err
	}
	pipe, err := os.OpenFile(unitPipe, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	go func() {
		for requests := bufio.NewScanner(pipe); requests.Scan(); {
			exitOn(start())
		}
	}()
	return nil
}
