package local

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

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// stopTimeout is how long a guest gets to stop its sandbox's processes itself.
const stopTimeout = 5 * time.Second

// Start returns once the sandbox's guest runs, and does nothing if it already
// does. The guest is this executable, so main must call [guest.RunIfRequested].
// Start sets the config's ID and descriptors, and its Workspace if it has none.
//
// A wrapper is the start of the guest's command line, such as a program that
// confines it, with its options. It must pass on the environment and the open
// descriptors, and keep none of those itself.
func (f Folder) Start(ctx context.Context, config guest.Config, wrapper ...string) error {
	return f.whileLocked(ctx, func(folderLock *os.File) error {
		if running, err := f.Running(); running || err != nil {
			return err
		}
		if _, err := os.Lstat(f.path(lockFile)); err == nil {
			if err := guest.Sweep(f.records.Dir); err != nil {
				return fmt.Errorf("ending the processes that outlived the last guest: %w", err)
			}
		}
		if err := f.launch(ctx, folderLock, config, wrapper); err != nil {
			return fmt.Errorf("starting sandbox %s: %w", f.ID, err)
		}
		return nil
	})
}

func (f Folder) launch(ctx context.Context, folderLock *os.File, config guest.Config, wrapper []string) error {
	if err := errors.Join(os.MkdirAll(f.Workspace, 0o700), os.MkdirAll(f.Home, 0o700), os.MkdirAll(f.Temp, 0o700)); err != nil {
		return err
	}
	lock, err := os.OpenFile(f.path(lockFile), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	listener, err := hostfs.Listen(f.path(socketFile))
	if err != nil {
		return err
	}
	defer listener.Close()
	config.ListenFD, config.LockFD = firstFD, firstFD+1
	// The guest shares the folder's lock until it is ready. If this process is killed, the next call
	// therefore waits until the start has succeeded or failed.
	return f.spawn(ctx, config, wrapper, listener, lock, folderLock)
}

// The descriptors of a guest: its ReadyFD, and then the files that spawn is given.
const (
	readyFD = 3 + iota
	firstFD
)

// spawn returns once a guest is ready.
func (f Folder) spawn(ctx context.Context, config guest.Config, wrapper []string, files ...*os.File) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ready, report, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()

	config.ID, config.Workspace, config.ReadyFD = f.records.Dir, cmp.Or(config.Workspace, f.Workspace), readyFD
	argv := slices.Concat(wrapper, []string{self}, config.Args())
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = config.Environ(), "/", &syscall.SysProcAttr{Setsid: true}
	cmd.ExtraFiles = append([]*os.File{report}, files...)
	err = cmd.Start()
	_ = report.Close() // the guest has its own copy
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = ready.Close() })
	defer stop()
	if err := guest.AwaitReady(ready); err != nil {
		_ = cmd.Process.Kill() // it may have exited already
		_ = cmd.Wait()
		return cmp.Or(ctx.Err(), fmt.Errorf("%w (%s)", err, cmd.ProcessState))
	}
	go func() { _ = cmd.Wait() }() // only so that it leaves no zombie
	return nil
}

// Running reports whether the sandbox's guest lives, without disturbing it.
func (f Folder) Running() (bool, error) {
	_, held, err := hostfs.LockHolder(f.path(lockFile))
	if err != nil {
		return false, f.records.ErrUnreadable(err)
	}
	return held, nil
}

// Stop returns once the sandbox's processes are dead. Its files stay.
func (f Folder) Stop(ctx context.Context) error {
	return f.whileLocked(ctx, func(*os.File) error { return f.endProcesses(ctx) })
}

// endProcesses first asks the guest to exit, which needs no process id. It then kills what is
// left, in case the guest was frozen or killed.
func (f Folder) endProcesses(ctx context.Context) error {
	if g, err := f.Dial(); err == nil {
		stopping, cancel := context.WithTimeout(ctx, stopTimeout)
		_ = g.SetExpiry(stopping, sdk.Expiry{At: time.Unix(1, 0)}) // the guest exits without replying
		cancel()
		_ = g.Close()
	}
	err := guest.Sweep(f.records.Dir)
	for running := true; running && err == nil; {
		if running, err = f.Running(); running {
			err = sdk.Sleep(ctx, 5*time.Millisecond)
		}
	}
	if err != nil {
		return fmt.Errorf("ending the processes of sandbox %s: %w", f.ID, err)
	}
	return nil
}

// Dial connects to the sandbox's guest. If none runs, that is [sdk.CodeDied].
func (f Folder) Dial() (sdk.Guest, error) {
	conn, err := hostfs.Dial(f.path(socketFile))
	switch {
	case errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist):
		return nil, sdk.Errorf(sdk.CodeDied, "sandbox %s is not running", f.ID)
	case err != nil:
		return nil, sdk.Errorf(sdk.CodeUnavailable, "connecting to sandbox %s: %w", f.ID, err)
	}
	return sdk.DialGuest(conn)
}
