package gateway

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// Variable is set in the environment of a process that is to be a gateway.
const Variable = "SBX_GATEWAY"

// The descriptors that a gateway inherits, in order.
const (
	reportFD = 3 + iota
	holdFD
)

const maxReport = 8 << 10

// Launch starts this executable again, detached, with input on its standard
// input. It returns what the process reports, which is empty if it died first.
func (h *Lock) Launch(ctx context.Context, input []byte) (report []byte, err error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	reports, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reports.Close()
	defer childEnd.Close()
	cmd := exec.Command(executable)
	cmd.Args, cmd.Dir, cmd.Env = os.Args, "/", append(os.Environ(), Variable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// The child shares the folder's lock until it has its own, so End can always find it.
	cmd.ExtraFiles = []*os.File{childEnd, h.held.Dir}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	_ = childEnd.Close()
	go func() { _ = cmd.Wait() }() // its lock says whether it lives

	defer stdin.Close()
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	_, _ = stdin.Write(input) // if it has died, it reports nothing
	report, err = io.ReadAll(io.LimitReader(reports, maxReport))
	return report, errors.Join(err, ctx.Err())
}

// holder asks the kernel whether the gateway lives, and for its pid.
func (f Folder) holder() (pid int, held bool, err error) {
	return hostfs.LockHolder(f.path(lockFile))
}

// Running reports whether a gateway is serving.
func (f Folder) Running() (bool, error) {
	_, held, err := f.holder()
	return held, err
}

// End returns once no gateway is serving. Its log is saved first.
func (h *Lock) End(ctx context.Context) error {
	h.Flush(ctx)
	if err := h.kill(ctx); err != nil {
		return err
	}
	return h.remove(lockFile)
}

func (h *Lock) kill(ctx context.Context) error {
	return until(ctx, func() (bool, error) {
		pid, held, err := h.holder()
		if err != nil || !held {
			return true, err
		}
		if pid <= 0 {
			return false, errors.New("it runs in another container or on another machine; run sbx there")
		}
		process, err := os.FindProcess(pid) // on Linux, a handle that no later process can have
		if err != nil {
			return false, err
		}
		defer process.Release() //nolint:errcheck // it only closes the handle
		// If the pid still holds the lock, it has not been reused.
		if again, held, _ := h.holder(); held && again == pid {
			if err := process.Kill(); !errors.Is(err, os.ErrProcessDone) {
				return false, err
			}
		}
		return false, nil
	})
}

// until polls, since only a parent is told when a process exits.
func until(ctx context.Context, done func() (bool, error)) error {
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
