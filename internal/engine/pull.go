package engine

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// PullResult is what a pull did, or would do.
type PullResult struct {
	Source   string
	Pulled   []workspace.Pulled
	Warnings diag.List
}

// Pull applies a sandbox's changes to its source folder, all or nothing.
func (p *Project) Pull(ctx context.Context, name string, dryRun bool) (result PullResult, err error) {
	unlock, err := p.Lock(ctx, "pull")
	if err != nil {
		return result, err
	}
	defer unlock()
	s, err := p.Open(ctx, name)
	if err != nil {
		return result, err
	}
	from := s.record.Spec.Workspace
	if result.Source = from.Source; from.Mount {
		p.notice("%s has a mounted workspace, so its changes are already in %s.", s.record.Address, from.Source)
		return result, nil
	}
	if err := checkPullable(s.record.Address, from); err != nil {
		return result, err
	}
	if err := p.checkSource(s.record); err != nil {
		return result, err
	}
	err = s.withWork(ctx, func(work *workspace.Work) error {
		if len(work.Unread) > 0 {
			return sdk.Errorf(sdk.CodeDenied, "sbx cannot read %s, so nothing was changed; in the sandbox, make that readable or name it in .gitignore", someOf(work.Unread))
		}
		pull, err := work.PlanPull(ctx)
		if err != nil {
			return err
		}
		defer pull.Close()
		p.notices(pull.Notes)
		if len(pull.Conflicts) > 0 {
			return s.conflicts(pull.Conflicts)
		}
		result.Pulled, result.Warnings = pull.Pulled, append(s.leftOut(work), s.pointOut(pull)...)
		if dryRun || len(pull.Pulled) == 0 {
			return nil
		}
		if err := pull.Apply(ctx); err != nil {
			return err
		}
		if err := s.recordPull(context.WithoutCancel(ctx), pull); err != nil {
			pull.Unrecorded()
			return fmt.Errorf("the files were pulled, but that could not be recorded: %w; pull again", err)
		}
		return nil
	})
	return result, failure("pull from", s.record.Address, err)
}

func checkPullable(address model.Address, from model.Workspace) error {
	switch {
	case from.Git.URL != "":
		return diag.Errorf(sdk.CodeInvalid, address.String()+" has no folder to pull into",
			"Its workspace comes from a git block. `sbx diff %s` prints the changes as a patch, for `git apply` in a clone.", address.Short())
	case from.Source == "":
		return diag.Errorf(sdk.CodeInvalid, address.String()+" has no folder to pull into",
			"Its workspace has no source. Fetch files with `sbx cp` or `sbx run --copy-out`, or as a patch with `sbx diff`.")
	default:
		return nil
	}
}

func (s *Sandbox) conflicts(conflicts []workspace.Conflict) error {
	var list strings.Builder
	for _, c := range conflicts {
		fmt.Fprintf(&list, "  %s: %s\n", c.Path, c.Reason)
	}
	return problemWith(s.record.Address, codeConflict, "The changes of "+s.record.Address.String()+" conflict with the host's",
		"%sNothing was changed. Make these files agree, or undo one side's edits, and pull again. `sbx diff` shows the sandbox's side.", list.String())
}

// pointOut tells of what deserves a look before the host acts on it.
func (s *Sandbox) pointOut(pull *workspace.Pull) diag.List {
	source, inUse := realPath(s.record.Spec.Workspace.Source), s.project.ownFiles()
	own := slices.DeleteFunc(pull.Touched(), func(at string) bool {
		return !config.Discoverable(strings.ToLower(path.Base(at))) && !slices.Contains(inUse, filepath.Join(source, at))
	})
	// These are named in full, or a few harmless ones could hide another.
	all := func(paths []string) []string {
		if len(paths) == 0 {
			return nil
		}
		return []string{strings.Join(paths, ", ")}
	}
	return slices.Concat(
		s.warning(sdk.CodeDenied, "Changes to excluded paths are left out", "A pull never writes to %s.", pull.Excluded),
		s.warning(sdk.CodeDenied, "The sandbox changed sbx's own files", "Read %s before the next apply or run: they decide what a sandbox may do.", all(own)),
		s.warning(sdk.CodeDenied, "The sandbox changed git hooks", "Read %s before git runs them on this machine.", all(pull.Hooks())),
		s.warning(sdk.CodeDenied, "The sandbox made links that lead out of the folder", "Check %s: a program on this machine would follow them.", all(pull.LinksOut())),
	)
}

func (s *Sandbox) recordPull(ctx context.Context, pull *workspace.Pull) error {
	t, err := s.project.taskOn(ctx, s.record)
	if err != nil {
		return err
	}
	return t.save(ctx, s.record.Phase, newContents(pull.Held()))
}
