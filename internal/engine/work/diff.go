package work

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// DiffFunc is given changes, and warnings of what they leave out. The changes are
// valid only during the call.
type DiffFunc func(*changes.Work, diag.List) error

// Diff finds what a sandbox has changed since sbx last copied in, at or below the
// paths if there are any.
func Diff(ctx context.Context, box *sandbox.Sandbox, paths []string, use DiffFunc) error {
	if from := box.Record.Spec.Workspace; from.Mount {
		return diag.Errorf(sdk.CodeInvalid, box.Record.Address.String()+" has a mounted workspace",
			"It works in %s itself, so there is no copy to compare with. Use `git diff` there, or `sbx watch`.", from.Source)
	}
	return diag.Failed("compare the files of", box.Record.Address, box.Read(ctx, sandbox.LockAndStart, func(runtime sdk.Runtime) error {
		return withChanges(ctx, box, runtime, paths, use)
	}))
}

// Watch reports changes to the workspace until ctx ends or the sandbox does.
func Watch(ctx context.Context, box *sandbox.Sandbox, options changes.WatchOptions) error {
	return diag.Failed("watch", box.Record.Address, box.Use(ctx, func(runtime engine.Runtime) error {
		inside, err := recordedCopy(ctx, box, runtime)
		if err != nil {
			return err
		}
		return inside.Watch(ctx, options)
	}))
}

func withChanges(ctx context.Context, box *sandbox.Sandbox, runtime sdk.Runtime, paths []string, use DiffFunc) error {
	inside, err := recordedCopy(ctx, box, runtime)
	if err != nil {
		return err
	}
	files, err := inside.Work(ctx)
	if err != nil {
		return err
	}
	if err = narrow(files, box.Record.WorkspacePath, paths); err == nil {
		err = use(files, slices.Concat(
			warning(addressOf(box), sdk.CodeDenied, "Some of the workspace could not be read", "Changes to %s are left out.", files.Unread),
			warning(addressOf(box), sdk.CodeInvalid, "Changes to file blocks are left out", "The configuration supplies %s. `sbx cp` fetches the sandbox's version.", files.Managed),
		))
	}
	return errors.Join(err, files.Close())
}

// narrow keeps the changes at or below some paths, which may be relative to the
// workspace or start with its absolute path, root.
func narrow(files *changes.Work, root string, paths []string) error {
	clean := make([]string, len(paths))
	for i, given := range paths {
		clean[i] = path.Clean(given)
		if rest, inside := strings.CutPrefix(clean[i]+"/", root+"/"); inside && root != "" {
			clean[i] = path.Clean(rest)
		}
		if given == "" || !filepath.IsLocal(clean[i]) {
			return diag.Errorf(sdk.CodeInvalid, "Invalid path", "%q is not in the workspace. A path starts there, as in src/main.go.", given)
		}
	}
	if unknown := files.Narrow(clean); len(unknown) > 0 {
		return diag.Errorf(sdk.CodeNotFound, "No such path", "Nothing that can count as a change is at %s. A path starts at the workspace, and is not a pattern.", diag.SomeOf(unknown))
	}
	return nil
}
