package rig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// Freeze stops a process, and waits for all its threads, which can still answer a call
// after the signal has been sent.
func Freeze(ctx context.Context, pid int) (thaw func(), err error) {
	if pid <= 0 {
		return nil, fmt.Errorf("%d is not a process", pid)
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return nil, err
	}
	running := func(status string) bool {
		text, err := os.ReadFile(status)
		return err == nil && !regexp.MustCompile(`(?m)^State:\s+[TZX]`).Match(text)
	}
	for err = process.Signal(syscall.SIGSTOP); err == nil; err = ctx.Err() {
		if threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid)); !slices.ContainsFunc(threads, running) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return func() { _ = process.Signal(syscall.SIGCONT) }, err // it may have ended by then
}

// Freeze stops the engine's process, so that it takes connections and answers none.
// Its containers run on.
func (d *Daemon) Freeze() {
	d.t.Helper()
	thaw, err := Freeze(d.t.Context(), d.dockerd.cmd.Process.Pid)
	if err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(thaw)
}

// Thaw undoes Freeze.
func (d *Daemon) Thaw() {
	d.t.Helper()
	if err := d.dockerd.cmd.Process.Signal(syscall.SIGCONT); err != nil {
		d.t.Fatal(err)
	}
}
