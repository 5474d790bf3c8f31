package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/sbx-provisioner/sbx/sdk"
)

// errNeedsStart is a stopped sandbox whose backend reads only those that run.
var errNeedsStart = errors.New("it is not running, and its backend reads only sandboxes that are")

// Read is [Sandbox.Files] for calls that only read. It also serves a sandbox that
// has stopped or expired, and starts none of its processes.
func (s *Sandbox) Read(ctx context.Context, use func(sdk.Runtime) error) error {
	return s.readAfterTrying(ctx, func(ctx context.Context, use func(sdk.Runtime) error) error {
		if err := s.read(ctx, use); !errors.Is(err, errNeedsStart) {
			return err
		}
		// Or it could stop a sandbox that another sbx has just started.
		unlock, err := s.project.Lock(ctx, "read")
		if err != nil {
			return err
		}
		defer unlock()
		return s.readLocked(ctx, use)
	}, use)
}

// readAfterTrying reads a running sandbox as any file call does, which takes no probe of
// its backend and resets keep_alive.
func (s *Sandbox) readAfterTrying(ctx context.Context, read func(context.Context, func(sdk.Runtime) error) error, use func(sdk.Runtime) error) error {
	running := false
	err := s.backend.withRuntime(ctx, s.ref, func(runtime sdk.Runtime) error {
		if _, err := runtime.Stat(ctx, sdk.StatRequest{Path: "."}); ended(err) || sdk.CodeOf(err) == sdk.CodeUnavailable {
			return err
		}
		running = true
		return use(runtime)
	})
	if !running && ended(err) {
		err = read(ctx, use)
	}
	return s.explain(ctx, err)
}

// read changes nothing. If the backend no longer has the files, that is [sdk.CodeDied].
func (s *Sandbox) read(ctx context.Context, use func(sdk.Runtime) error) error {
	host, err := s.backend.host(ctx)
	if err != nil {
		return err
	}
	if host.Support(sdk.CapStoppedFiles).Available {
		runtime, err := s.backend.ConnectFiles(ctx, s.ref)
		if err != nil {
			return err
		}
		defer runtime.Close()
		return use(runtime)
	}
	switch now, err := s.backend.Inspect(ctx, s.ref); {
	case sdk.CodeOf(err) == sdk.CodeNotFound:
		return sdk.Errorf(sdk.CodeDied, "%w", err)
	case err != nil:
		return err
	case now.Status == sdk.StatusRunning:
		return s.readRunning(ctx, s.ref, use)
	case now.Status == sdk.StatusStopped && now.Cause != sdk.CauseExpired && host.Support(sdk.CapStop).Available:
		return errNeedsStart
	default:
		return sdk.Errorf(sdk.CodeDied, "it has ended, and its backend does not keep the files")
	}
}

// readRunning keeps a lost connection from passing for lost files.
func (s *Sandbox) readRunning(ctx context.Context, ref sdk.Ref, use func(sdk.Runtime) error) error {
	err := s.backend.withRuntime(ctx, ref, use)
	if ended(err) {
		return sdk.Errorf(sdk.CodeUnavailable, "it stopped answering: %v", err)
	}
	return err
}

// readLocked is read for the holder of the instance's lock, who may start a stopped
// sandbox for a moment. That starts no service and no command.
func (s *Sandbox) readLocked(ctx context.Context, use func(sdk.Runtime) error) (err error) {
	if err := s.read(ctx, use); !errors.Is(err, errNeedsStart) {
		return err
	}
	started, err := s.backend.Start(ctx, s.ref)
	if code := sdk.CodeOf(err); code == sdk.CodeExpired || code == sdk.CodeNotFound {
		return sdk.Errorf(sdk.CodeDied, "%w", err)
	}
	if err != nil {
		return sdk.Errorf(sdk.CodeUnavailable, "starting it to read its files: %v", err)
	}
	ref := s.ref
	ref.BackendID, ref.Notes = started.BackendID, started.Notes
	defer func() {
		if _, stopErr := s.backend.Stop(context.WithoutCancel(ctx), ref); stopErr != nil {
			err = errors.Join(err, fmt.Errorf("stopping it again: %v", stopErr)) //nolint:errorlint // its code says nothing of the files
		}
	}()
	return s.readRunning(ctx, ref, use)
}
