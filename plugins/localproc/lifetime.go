package localproc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// The descriptors that a sandbox's first process inherits, in order.
const (
	readyFD = 3 + iota
	listenFD
	lockFD
	folderLockFD
	firstExtraFD
)

// stage is a sandbox's first process, not yet started.
type stage struct {
	exec.Cmd
	extras []*os.File
}

// inherit takes ownership of a file, and returns the descriptor that it will have in the process.
func (s *stage) inherit(file *os.File) int {
	s.extras = append(s.extras, file)
	return firstExtraFD + len(s.extras) - 1
}

func (s *stage) close() {
	for _, file := range s.extras {
		_ = file.Close()
	}
	if input, ok := s.Stdin.(*os.File); ok {
		_ = input.Close()
	}
}

// stopGrace is how long a guest with no PID namespace gets to end its processes.
const stopGrace = 5 * time.Second

// start runs the guest, detached from this process. The caller has the sandbox's lock.
func (b *backend) start(ctx context.Context, x box, folderLock hostfs.Hold, spec boxSpec) error {
	if err := b.prepareCaches(ctx, x, spec); err != nil {
		return err
	}
	if needsScope(spec) {
		return b.startInScope(ctx, x, folderLock, spec)
	}
	return b.startHere(ctx, x, folderLock, spec)
}

func (b *backend) startHere(ctx context.Context, x box, folderLock hostfs.Hold, spec boxSpec) error {
	var first stage
	defer first.close()
	config := guest.Config{ListenFD: listenFD, LockFD: lockFD, Expiry: spec.expiry()}
	if err := b.prepare(&first, x, spec, config); err != nil {
		return err
	}
	listener, err := hostfs.Listen(x.path(socketFile))
	if err != nil {
		return fmt.Errorf("making the sandbox's socket: %w", err)
	}
	defer listener.Close()
	lock, err := os.OpenFile(x.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf("making the sandbox's lock: %w", err)
	}
	defer lock.Close()

	// The child shares the folder's lock until it is ready. If this process is killed before then, the
	// child exits, and the lock makes other calls wait for that.
	if err := first.launch(ctx, listener, lock, folderLock.Dir); err != nil {
		if !x.expiredAt(spec).IsZero() {
			return x.errExpired()
		}
		return fmt.Errorf("starting the sandbox: %w", err)
	}
	if err := os.Remove(x.path(stoppedFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (b *backend) prepare(first *stage, x box, spec boxSpec, config guest.Config) error {
	executable, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding the executable that serves as the guest: %w", err)
	}
	config.ID, config.ReadyFD = x.workspace(), readyFD
	if spec.confined() {
		view, err := b.view(spec)
		if err != nil {
			return err
		}
		return first.confine(x, spec, view, executable, config)
	}
	exists := func(path string) bool { return !isMissing(path) }
	config.Workspace, config.Env, config.StopSignal = x.workspace(), hostPathsEnv(x, exists), stopSignal
	first.Path, first.Args, first.Env = executable, append([]string{executable}, config.Args()...), config.Environ()
	first.SysProcAttr = &syscall.SysProcAttr{}
	return nil
}

// launch starts the process, and returns once it has reported on readyFD. The other
// descriptors follow that one.
func (s *stage) launch(ctx context.Context, descriptors ...*os.File) error {
	cmd := &s.Cmd
	report, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer report.Close()
	cmd.Dir = "/"
	cmd.SysProcAttr.Setsid = true
	cmd.ExtraFiles = slices.Concat([]*os.File{childEnd}, descriptors, s.extras)
	err = cmd.Start()
	_ = childEnd.Close()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = report.Close() })()
	if err := guest.AwaitReady(report); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return cmp.Or(ctx.Err(), err)
	}
	go func() {
		// Wait alone would take up a thread for each sandbox.
		if child, _ := openProcess(cmd.Process.Pid); child != nil {
			_ = child.wait(context.Background())
			child.close()
		}
		_ = cmd.Wait()
	}()
	return nil
}

// lockHolder reports whether the guest is running, and its pid.
func (x box) lockHolder() (pid int, held bool, err error) {
	if pid, held, err = hostfs.LockHolder(x.path(lockFile)); err != nil {
		err = x.records().ErrUnreadable(err)
	}
	return pid, held, err
}

// findGuest returns nil if no guest runs.
func (x box) findGuest() (*process, error) {
	for {
		pid, held, err := x.lockHolder()
		if err != nil || !held {
			return nil, err
		}
		if pid <= 0 {
			return nil, sdk.Errorf(sdk.CodeUnavailable, "sandbox %s runs in another container or on another machine; run sbx there", x.id)
		}
		found, err := openProcess(pid)
		if err != nil {
			return nil, fmt.Errorf("finding the sandbox's guest: %w", err)
		}
		// If the pid still holds the lock, it was not reused before it was opened.
		if again, held, _ := x.lockHolder(); found != nil && held && again == pid {
			return found, nil
		}
		if found != nil {
			found.close()
		}
	}
}

func (x box) stop(ctx context.Context) error {
	_, running, err := x.lockHolder()
	if err != nil {
		return err
	}
	if running {
		// A full disk must not prevent a stop. If this fails, only the reported cause is wrong.
		_ = os.WriteFile(x.path(stoppedFile), nil, 0o600)
	}
	return x.endProcesses(ctx)
}

// endProcesses returns once nothing of the sandbox runs.
func (x box) endProcesses(ctx context.Context) error {
	spec, err := x.readSpec()
	namespaced := err == nil && spec.namespaced()
	running, err := x.findGuest()
	if running != nil {
		err = endGuest(ctx, running, namespaced)
		running.close()
	}
	if err == nil && !namespaced {
		err = guest.Sweep(x.workspace())
	}
	if err != nil {
		return fmt.Errorf("ending the sandbox's processes: %w", err)
	}
	return x.removeCgroups(ctx)
}

// endGuest kills a guest with a PID namespace outright, since the kernel then
// ends all that is in it. Any other has to end its processes itself.
func endGuest(ctx context.Context, running *process, namespaced bool) error {
	if !namespaced {
		grace, cancel := context.WithTimeout(ctx, stopGrace)
		defer cancel()
		if running.signal(stopSignal) == nil && running.signal(unix.SIGCONT) == nil && running.wait(grace) == nil {
			return nil
		}
	}
	if err := running.signal(unix.SIGKILL); err != nil {
		return err
	}
	return running.wait(ctx)
}
