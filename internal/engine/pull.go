package engine

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// PullOptions choose what a pull brings, and where to.
type PullOptions struct {
	Paths  []string // of the workspace; none is all
	DryRun bool

	// Branch, if set, is made in the source's repository, whose files stay as they are.
	Branch string
}

// PullResult is what a pull did, or would do.
type PullResult struct {
	Source   string
	Pulled   []changes.Pulled
	Branches []history.Branch
	Warnings diag.List
}

// Pull applies a sandbox's changes to its source folder, all or nothing.
func (p *Project) Pull(ctx context.Context, name string, options PullOptions) (result PullResult, err error) {
	unlock, err := p.Lock(ctx, "pull")
	if err != nil {
		return result, err
	}
	defer unlock()
	s, err := p.OpenToRead(ctx, name)
	if err != nil {
		return result, err
	}
	from := s.record.Spec.Workspace
	if result.Source = from.Source; from.Mount && options.Branch != "" {
		return result, diag.Errorf(sdk.CodeInvalid, s.record.Address.String()+" has a mounted workspace", "Its changes are already in %s. Commit them there.", from.Source)
	} else if from.Mount {
		p.notice("%s has a mounted workspace, so its changes are already in %s.", s.record.Address, from.Source)
		return result, nil
	}
	if from.Git.URL != "" && options.Branch != "" {
		result.Source = p.source.Root // a clone of the same repository, if it is to be of use
	} else if err := checkPullable(s.record.Address, from); err != nil {
		return result, err
	}
	if err := p.checkSource(s.record); err != nil {
		return result, err
	}
	if options.Branch != "" {
		if err := history.CheckBranch(ctx, result.Source, options.Branch); err != nil {
			return result, failure("pull from", s.record.Address, explainBranch(err))
		}
	}
	err = s.readAfterTrying(ctx, s.readLocked, func(runtime sdk.Runtime) error {
		return s.withChanges(ctx, runtime, options.Paths, func(files *changes.Work) error {
			if len(files.Unread) > 0 {
				return sdk.Errorf(sdk.CodeDenied, "sbx cannot read %s, so nothing was changed; in the sandbox, make that readable or name it in .gitignore", someOf(files.Unread))
			}
			result.Warnings = leftOut(s.address(), files)
			if options.Branch != "" {
				return s.pullBranch(ctx, runtime, files, options, &result)
			}
			return p.pullFiles(ctx, files, filePull{
				address: s.address(), dryRun: options.DryRun, wayOn: "`sbx diff` shows the sandbox's side.",
				record: func(pull *changes.Pull) error { return s.recordPull(context.WithoutCancel(ctx), pull) },
			}, &result)
		})
	})
	return result, failure("pull from", s.record.Address, err)
}

// filePull is what differs between a pull from a sandbox and one of saved work.
type filePull struct {
	address string
	dryRun  bool
	wayOn   string                    // after a conflict
	record  func(*changes.Pull) error // may be nil
}

// pullFiles merges changes into result.Source.
func (p *Project) pullFiles(ctx context.Context, files *changes.Work, how filePull, result *PullResult) error {
	pull, err := files.PlanPull(ctx)
	if err != nil {
		return err
	}
	defer pull.Close()
	p.notices(pull.Notes)
	if len(pull.Conflicts) > 0 {
		return how.conflicts(pull.Conflicts)
	}
	result.Pulled, result.Warnings = pull.Pulled, append(result.Warnings, p.pointOut(how.address, result.Source, pull)...)
	if how.dryRun || len(pull.Pulled) == 0 {
		return nil
	}
	if err := pull.Apply(ctx); err != nil || how.record == nil {
		return err
	}
	if err := how.record(pull); err != nil {
		pull.KeepReceipt()
		return fmt.Errorf("the files were pulled, but that could not be recorded: %w; pull again", err)
	}
	return nil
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

func (how filePull) conflicts(conflicts []changes.Conflict) error {
	var list strings.Builder
	for _, c := range conflicts {
		fmt.Fprintf(&list, "  %s: %s\n", c.Path, c.Reason)
	}
	problems := diag.Errorf(codeConflict, "The changes of "+cmp.Or(how.address, "the sandbox")+" conflict with the host's",
		"%sNothing was changed. Make these files agree, or undo one side's edits, and pull again. %s", list.String(), how.wayOn)
	problems[0].Address = how.address
	return problems
}

// pointOut tells of what deserves a look before the host acts on it.
func (p *Project) pointOut(address, source string, pull *changes.Pull) diag.List {
	source, inUse := hostpath.Real(source), p.ownFiles()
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
		warning(address, sdk.CodeDenied, "Changes to excluded paths are left out", "A pull never writes to %s.", pull.Excluded),
		warning(address, sdk.CodeDenied, "The sandbox changed sbx's own files", "Read %s before the next apply or run: they decide what a sandbox may do.", all(own)),
		warning(address, sdk.CodeDenied, "The sandbox changed git hooks", "Read %s before git runs them on this machine.", all(pull.Hooks())),
		warning(address, sdk.CodeDenied, "The sandbox made links that lead out of the folder", "Check %s: a program on this machine would follow them.", all(pull.LinksOut())),
	)
}

func (s *Sandbox) recordPull(ctx context.Context, pull *changes.Pull) error {
	t, err := s.project.taskOn(ctx, s.record)
	if err != nil {
		return err
	}
	return t.save(ctx, s.record.Phase, noted(pull.Held(), pull.HeldNotes()))
}
