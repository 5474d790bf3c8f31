package sandbox

import (
	"context"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Files is a sandbox's files, as one user sees them.
type Files struct {
	box  *Sandbox
	user string
}

// Files returns the sandbox's files as user sees them. Empty is the user of its commands.
func (s *Sandbox) Files(user string) Files { return Files{box: s, user: user} }

// Use is [Sandbox.Use] for file calls.
func (f Files) Use(ctx context.Context, use func(sdk.Files) error) error {
	return f.box.Use(ctx, func(runtime engine.Runtime) error {
		files, err := sdk.FilesAs(ctx, runtime, f.user)
		if err != nil {
			return err
		}
		return use(files)
	})
}

// Read is [Sandbox.Read] for file calls. Only a running sandbox can be read as another user.
func (f Files) Read(ctx context.Context, use func(sdk.Files) error) error {
	if f.user != "" {
		return f.Use(ctx, use)
	}
	return f.box.Read(ctx, LockAndStart, func(runtime sdk.Runtime) error { return use(runtime) })
}

// Edit is [Sandbox.Use] for one caller at a time, in any sbx that shares the state, so
// that two edits of a file do not overwrite each other.
func (s *Sandbox) Edit(ctx context.Context, use func(engine.Runtime) error) error {
	files := s.Record.ID
	if s.Record.Spec.Workspace.Mount {
		files = "mounted" // other sandboxes may mount the same folder, or one above it
	}
	unlock, err := s.store.Lock(ctx, state.LockRequest{Name: state.EditLock(files), Operation: "edit", Timeout: state.Forever})
	if err != nil {
		return err
	}
	defer unlock()
	return s.Use(ctx, use)
}
