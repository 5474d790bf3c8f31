package sandbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/sdk"
)

// StartMode says what a read may do about a stopped sandbox whose backend can read
// only running ones. Starting one for a read starts no service and no command.
type StartMode int

// The modes.
const (
	NeverStart   StartMode = iota // fail instead
	StartLocked                   // the caller holds the instance's lock
	LockAndStart                  // take the lock, or the read could stop what another sbx has just started
)

// Read is [Sandbox.Use] for calls that only read files. It also serves a sandbox
// that has stopped or expired. On one that runs, it resets keep_alive.
func (s *Sandbox) Read(ctx context.Context, mode StartMode, use func(sdk.Runtime) error) error {
	// Trying first saves probing the backend, which is slow.
	running := false
	err := s.WithRuntime(ctx, func(runtime engine.Runtime) error {
		if _, err := runtime.Stat(ctx, sdk.StatRequest{Path: "."}); notRunning(err) || sdk.CodeOf(err) == sdk.CodeUnavailable {
			return err
		}
		running = true
		return use(runtime)
	})
	if !running && notRunning(err) {
		err = s.Peek(ctx, mode, use)
	}
	return s.explain(ctx, err)
}

// Peek is Read for sbx's own checks. It does not reset keep_alive if the backend can
// avoid that. Its error is [sdk.CodeDied] only if the backend no longer has the files.
func (s *Sandbox) Peek(ctx context.Context, mode StartMode, use func(sdk.Runtime) error) error {
	host, err := s.Backend.Host(ctx)
	if err != nil {
		return err
	}
	if host.Support(sdk.CapStoppedFiles).Available {
		files, err := s.Backend.ConnectFiles(ctx, s.Ref())
		if err != nil {
			return err
		}
		defer files.Close()
		return use(files)
	}
	switch now, err := s.Backend.Inspect(ctx, s.Ref()); {
	case sdk.CodeOf(err) == sdk.CodeNotFound:
		return sdk.Errorf(sdk.CodeDied, "%w", err)
	case err != nil:
		return err
	case now.Status == sdk.StatusRunning:
		return s.peekRunning(ctx, use)
	case now.Status != sdk.StatusStopped || now.Cause == sdk.CauseExpired || !host.Support(sdk.CapStop).Available:
		return sdk.Errorf(sdk.CodeDied, "it has ended, and its backend does not keep the files")
	case mode == NeverStart:
		return errors.New("it is not running, and its backend reads only sandboxes that are")
	case mode == StartLocked:
		return s.peekStopped(ctx, use)
	}
	unlock, err := s.Project.Lock(ctx, "read")
	if err != nil {
		return err
	}
	defer unlock()
	return s.Peek(ctx, StartLocked, use)
}

// peekRunning makes sure that a lost connection is not mistaken for lost files.
func (s *Sandbox) peekRunning(ctx context.Context, use func(sdk.Runtime) error) error {
	err := s.WithRuntime(ctx, func(runtime engine.Runtime) error { return use(runtime) })
	if notRunning(err) {
		return sdk.Errorf(sdk.CodeUnavailable, "it stopped answering: %v", err)
	}
	return err
}

// peekStopped starts the sandbox for the length of the read.
func (s *Sandbox) peekStopped(ctx context.Context, use func(sdk.Runtime) error) error {
	started := *s // the record stays that of the stopped sandbox
	// The files must be read wherever the workspace is now, and nothing records this start.
	started.Record.WorkspacePath = ""
	err := started.Start(ctx)
	if code := sdk.CodeOf(err); code == sdk.CodeExpired || code == sdk.CodeNotFound {
		return sdk.Errorf(sdk.CodeDied, "%w", err)
	}
	if err != nil {
		return sdk.Errorf(sdk.CodeUnavailable, "starting it to read its files: %v", err)
	}
	err = started.peekRunning(ctx, use)
	if stopErr := started.Stop(context.WithoutCancel(ctx)); stopErr != nil {
		err = errors.Join(err, fmt.Errorf("stopping it again: %v", stopErr)) //nolint:errorlint // its code says nothing about the files
	}
	return err
}
