package work

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// pullBranch makes a branch on the host from the sandbox's HEAD and files.
func pullBranch(ctx context.Context, box *sandbox.Sandbox, runtime sdk.Runtime, files *changes.Work, options PullOptions, result *PullResult) (err error) {
	commits, notes := noRepository(box), files.Copy().Notes
	if slices.Contains(files.Repositories, ".") {
		if commits, err = findCommits(ctx, box, runtime, ".", notes); err != nil {
			return err
		}
	}
	defer commits.Close()
	if err := commits.FetchHead(ctx, runtime, originOf(box, notes)); err != nil {
		return err
	}
	if err := track(ctx, box, files, commits); err != nil {
		return err
	}
	result.Warnings = append(result.Warnings, warning(addressOf(box), sdk.CodeInvalid, "The sandbox has other commits too",
		"The branch leaves out %s. Check that out or apply it in the sandbox, and pull again.", commits.WithoutHead().Names())...)
	req := history.BranchRequest{Dir: result.Source, Name: options.Branch, Unfiltered: options.Unfiltered, DryRun: options.DryRun}
	return branch(ctx, commits, files, nameOf(box), req, result)
}

// track adds the files that the sandbox's commits touch to its work. If one has been
// changed back to what sbx sent, no diff shows it, but it is an uncommitted change.
func track(ctx context.Context, box *sandbox.Sandbox, files *changes.Work, commits *history.Commits) error {
	touched, err := commits.Touched(ctx, originOf(box, files.Copy().Notes).Known)
	if err != nil {
		return err
	}
	return files.Track(ctx, touched)
}

// branch makes the requested branch. Unless files is nil, they become its last commit.
func branch(ctx context.Context, commits *history.Commits, files *changes.Work, of string, req history.BranchRequest, result *PullResult) error {
	if files != nil {
		req.Message = "Uncommitted changes of " + of
		req.Uncommitted = func(dir string) ([]string, error) { return files.Export(ctx, dir) }
	}
	made, err := commits.Branch(ctx, req)
	if err != nil {
		return explainBranch(err)
	}
	result.Branches = append(result.Branches, made.Branches...)
	result.Warnings = append(result.Warnings, warning("", sdk.CodeInvalid, "Changes in submodules are left out",
		"A commit of this repository cannot hold %s. A pull without --branch brings those.", made.InSubmodules)...)
	return nil
}

func explainBranch(err error) error {
	if errors.Is(err, history.ErrBranchExists) {
		return diag.Errorf(diag.CodeConflict, "The branch exists", "%s", diag.Sentence(err.Error()))
	}
	if unfiltered, ok := errors.AsType[*history.UnfilteredError](err); ok {
		return diag.Errorf(diag.CodeConflict, "Its commits bypass a git filter",
			"They have %s as written, without your filter, such as git-crypt or Git LFS. A push would publish that unconverted. "+
				"Pull without --branch and commit here, or add --unfiltered to take the commits as they are.", diag.SomeOf(unfiltered.Paths))
	}
	if err != nil {
		return fmt.Errorf("making the branch: %w", err)
	}
	return nil
}
