package work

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
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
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

	// Unfiltered lets the branch have files that were committed without the host's filters.
	Unfiltered bool
}

// PullResult is what a pull did, or would do.
type PullResult struct {
	Source   string
	Pulled   []changes.Pulled
	Branches []history.Branch
	Warnings diag.List
}

// Pull applies a sandbox's changes to its source folder, all or nothing.
func Pull(ctx context.Context, p *project.Project, name string, options PullOptions) (result PullResult, err error) {
	unlock, err := p.Lock(ctx, "pull")
	if err != nil {
		return result, err
	}
	defer unlock()
	box, err := sandbox.OpenToRead(ctx, p, name)
	if err != nil {
		return result, err
	}
	from := box.Record.Spec.Workspace
	if result.Source = from.Source; from.Mount && options.Branch != "" {
		return result, diag.Errorf(sdk.CodeInvalid, box.Record.Address.String()+" has a mounted workspace", "Its changes are already in %s. Commit them there.", from.Source)
	} else if from.Mount {
		p.Notice("%s has a mounted workspace, so its changes are already in %s.", box.Record.Address, from.Source)
		return result, nil
	}
	if from.Git.URL != "" && options.Branch != "" {
		result.Source = p.Source.Root // this works if the project's folder is a clone of the same repository
	} else if err := CheckPullable(p.Engine, box.Record.Address, from); err != nil {
		return result, err
	}
	if err := project.CheckNotMoved(p, box.Record); err != nil {
		return result, err
	}
	if options.Branch != "" {
		if err := history.CheckBranch(ctx, result.Source, options.Branch); err != nil {
			return result, diag.Failed("pull from", box.Record.Address, explainBranch(err))
		}
	}
	err = box.Read(ctx, sandbox.StartLocked, func(runtime sdk.Runtime) error {
		return withChanges(ctx, box, runtime, options.Paths, func(files *changes.Work, leftOut diag.List) error {
			if len(files.Unread) > 0 {
				return sdk.Errorf(sdk.CodeDenied, "sbx cannot read %s, so nothing was changed; in the sandbox, make that readable or name it in .gitignore", diag.SomeOf(files.Unread))
			}
			result.Warnings = leftOut
			if options.Branch != "" {
				return pullBranch(ctx, box, runtime, files, options, &result)
			}
			return pullFiles(ctx, p, files, filePull{
				address: addressOf(box), dryRun: options.DryRun, advice: "`sbx diff` shows the sandbox's side.",
				record: func(pull *changes.Pull) error {
					return box.Save(ctx, box.Record.Phase, engine.NotedContents(pull.Held(), pull.HeldNotes()))
				},
			}, &result)
		})
	})
	return result, diag.Failed("pull from", box.Record.Address, err)
}

// filePull is what differs between a pull from a sandbox and one of saved work.
type filePull struct {
	address string
	dryRun  bool
	advice  string                    // after a conflict
	record  func(*changes.Pull) error // may be nil
}

// pullFiles merges changes into result.Source.
func pullFiles(ctx context.Context, p *project.Project, files *changes.Work, how filePull, result *PullResult) error {
	pull, err := files.PlanPull(ctx)
	if err != nil {
		return err
	}
	defer pull.Close()
	for _, note := range pull.Notes {
		p.Notice("%s", note)
	}
	if len(pull.Conflicts) > 0 {
		return how.conflicts(pull.Conflicts)
	}
	result.Pulled, result.Warnings = pull.Pulled, append(result.Warnings, riskyChanges(p, how.address, result.Source, pull)...)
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

// CheckPullable refuses a workspace that has no source folder, or whose folder must never change.
func CheckPullable(e *engine.Engine, address model.Address, from model.Workspace) error {
	switch {
	case e.Modules().Holds(from.Source):
		return diag.Errorf(sdk.CodeInvalid, address.String()+" has no folder to pull into",
			"Its workspace is part of a module from git. `sbx diff %s` prints the changes as a patch, for `git apply` in a clone.", address.Short())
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
	problems := diag.Errorf(diag.CodeConflict, "The changes of "+cmp.Or(how.address, "the sandbox")+" conflict with the host's",
		"%sNothing was changed. Make these files agree, or undo one side's edits, and pull again. %s", list.String(), how.advice)
	problems[0].Address = how.address
	return problems
}

// riskyChanges warns of pulled files that programs on the host would act on.
func riskyChanges(p *project.Project, address, source string, pull *changes.Pull) diag.List {
	source, inUse := hostpath.Real(source), p.OwnFiles()
	own := slices.DeleteFunc(pull.Touched(), func(at string) bool {
		return !config.Obeyed(strings.ToLower(path.Base(at))) && !slices.Contains(inUse, filepath.Join(source, at))
	})
	// All are listed, or a few harmless ones could push a dangerous one off the list.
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
