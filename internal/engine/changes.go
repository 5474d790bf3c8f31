package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// copyIn describes a sandbox's workspace for comparing.
func (e *Engine) copyIn(record model.Record, runtime sdk.Runtime, held *contents) changes.Copy {
	from := record.Spec.Workspace
	inside := changes.Copy{
		Runtime: runtime, Held: held.manifest, Notes: held.notes, Baseline: e.baseline(record.ID), Journals: e.journals(),
		Source: from.Source, Exclude: from.Exclude, Include: from.Include, Managed: slices.Collect(maps.Keys(record.Spec.Files)),
	}
	for _, cache := range record.Spec.Caches {
		at := path.Clean(cache.Path)
		if at = strings.TrimPrefix(at, record.WorkspacePath+"/"); !path.IsAbs(at) && !strings.HasPrefix(at, "~/") {
			inside.Skip = append(inside.Skip, at)
		}
	}
	if home, within := hostpath.Within(hostpath.Real(from.Source), hostpath.Real(e.home)); within && from.Source != "" {
		inside.Skip = append(inside.Skip, home)
	}
	return inside
}

// copyOn is copyIn with what state says that the sandbox holds.
func (s *Sandbox) copyOn(ctx context.Context, runtime sdk.Runtime) (changes.Copy, error) {
	store, err := s.project.engine.store(ctx)
	if err != nil {
		return changes.Copy{}, err
	}
	held, err := loadContents(ctx, store, s.record.Manifest)
	if err != nil {
		return changes.Copy{}, err
	}
	return s.project.engine.copyIn(s.record, runtime, held), nil
}

// withChanges lends out the sandbox's changes at or below some paths, or with none, all.
func (s *Sandbox) withChanges(ctx context.Context, runtime sdk.Runtime, paths []string, use func(*changes.Work) error) error {
	inside, err := s.copyOn(ctx, runtime)
	if err != nil {
		return err
	}
	files, err := inside.Work(ctx)
	if err != nil {
		return err
	}
	if err = narrow(files, s.record.WorkspacePath, paths); err == nil {
		err = use(files)
	}
	return errors.Join(err, files.Close())
}

// narrow takes paths as people write them, in a workspace whose own path is root.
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
		return diag.Errorf(sdk.CodeNotFound, "No such path", "Nothing that can count as a change is at %s. A path starts at the workspace, and is no pattern.", someOf(unknown))
	}
	return nil
}

// warning is about some of a sandbox's paths, and is nothing if there are none.
func warning(address string, code sdk.Code, summary, detail string, paths []string) diag.List {
	if len(paths) == 0 {
		return nil
	}
	return diag.List{{Severity: diag.Warning, Code: code, Address: address, Summary: summary, Detail: fmt.Sprintf(detail, someOf(paths))}}
}

// leftOut tells of the changes that neither a diff nor a pull has.
func leftOut(address string, files *changes.Work) diag.List {
	return slices.Concat(
		warning(address, sdk.CodeDenied, "Some of the workspace could not be read", "Changes to %s are left out.", files.Unread),
		warning(address, sdk.CodeInvalid, "Changes to file blocks are left out", "The configuration supplies %s. `sbx cp` fetches the sandbox's version.", files.Managed),
	)
}

// DiffFunc is given changes, and warnings of what they leave out.
type DiffFunc func(*changes.Work, diag.List) error

// Diff lends out what the sandbox has changed since sbx last copied in, at or below
// the paths if there are any.
func (s *Sandbox) Diff(ctx context.Context, paths []string, use DiffFunc) error {
	if from := s.record.Spec.Workspace; from.Mount {
		return diag.Errorf(sdk.CodeInvalid, s.record.Address.String()+" has a mounted workspace",
			"It works in %s itself, so there is no copy to compare with. Use `git diff` there, or `sbx watch`.", from.Source)
	}
	return failure("compare the files of", s.record.Address, s.Read(ctx, func(runtime sdk.Runtime) error {
		return s.withChanges(ctx, runtime, paths, func(files *changes.Work) error { return use(files, leftOut(s.address(), files)) })
	}))
}

// Watch reports changes to the workspace until ctx ends or the sandbox does.
func (s *Sandbox) Watch(ctx context.Context, options changes.WatchOptions) error {
	return failure("watch", s.record.Address, s.Files(ctx, func(runtime sdk.Runtime) error {
		inside, err := s.copyOn(ctx, runtime)
		if err != nil {
			return err
		}
		return inside.Watch(ctx, options)
	}))
}
