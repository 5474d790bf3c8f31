package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// copyIn describes a sandbox's workspace for comparing.
func (e *Engine) copyIn(record model.Record, runtime sdk.Runtime, held workspace.Manifest) workspace.Copy {
	from := record.Spec.Workspace
	inside := workspace.Copy{
		Runtime: runtime, Held: held, Baseline: e.baseline(record.ID), Journals: e.journals(),
		Source: from.Source, Exclude: from.Exclude, Include: from.Include, Managed: slices.Collect(maps.Keys(record.Spec.Files)),
	}
	for _, cache := range record.Spec.Caches {
		at := path.Clean(cache.Path)
		if at = strings.TrimPrefix(at, record.WorkspacePath+"/"); !path.IsAbs(at) && !strings.HasPrefix(at, "~/") {
			inside.Skip = append(inside.Skip, at)
		}
	}
	if home, within := workspace.Within(realPath(from.Source), realPath(e.home)); within && from.Source != "" {
		inside.Skip = append(inside.Skip, home)
	}
	return inside
}

func (s *Sandbox) withCopy(ctx context.Context, use func(workspace.Copy) error) error {
	store, err := s.project.engine.store(ctx)
	if err != nil {
		return err
	}
	held, err := readManifest(ctx, store, s.record.Manifest)
	if err != nil {
		return err
	}
	return s.Files(ctx, func(runtime sdk.Runtime) error {
		return use(s.project.engine.copyIn(s.record, runtime, held))
	})
}

func (s *Sandbox) withWork(ctx context.Context, use func(*workspace.Work) error) error {
	return s.withCopy(ctx, func(inside workspace.Copy) error {
		work, err := inside.Work(ctx)
		if err != nil {
			return err
		}
		return errors.Join(use(work), work.Close())
	})
}

func (s *Sandbox) warning(code sdk.Code, summary, detail string, paths []string) diag.List {
	if len(paths) == 0 {
		return nil
	}
	return diag.List{{Severity: diag.Warning, Code: code, Address: s.record.Address.String(), Summary: summary, Detail: fmt.Sprintf(detail, someOf(paths))}}
}

// leftOut tells of the changes that neither a diff nor a pull has.
func (s *Sandbox) leftOut(work *workspace.Work) diag.List {
	return slices.Concat(
		s.warning(sdk.CodeDenied, "Some of the workspace could not be read", "Changes to %s are left out.", work.Unread),
		s.warning(sdk.CodeUnavailable, "An update did not finish", "It may have touched %s, so changes there are left out. `sbx apply` finishes it, and overwrites them.", work.Unsure),
		s.warning(sdk.CodeInvalid, "Changes to file blocks are left out", "The configuration supplies %s. `sbx cp` fetches the sandbox's version.", work.Managed),
	)
}

// Diff lends out what the sandbox has changed since sbx last copied in, with
// warnings of what is left out.
func (s *Sandbox) Diff(ctx context.Context, use func(*workspace.Work, diag.List) error) error {
	if from := s.record.Spec.Workspace; from.Mount {
		return diag.Errorf(sdk.CodeInvalid, s.record.Address.String()+" has a mounted workspace",
			"It works in %s itself, so there is no copy to compare with. Use `git diff` there, or `sbx watch`.", from.Source)
	}
	return failure("compare the files of", s.record.Address, s.withWork(ctx, func(work *workspace.Work) error {
		return use(work, s.leftOut(work))
	}))
}

// Watch reports changes to the workspace until ctx ends or the sandbox does.
func (s *Sandbox) Watch(ctx context.Context, options workspace.WatchOptions) error {
	return failure("watch", s.record.Address, s.withCopy(ctx, func(inside workspace.Copy) error { return inside.Watch(ctx, options) }))
}
