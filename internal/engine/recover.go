package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// SavedWork lists what was saved of this project's sandboxes, in all instances, and
// of projects that are gone, and counts the rest. With all, or outside any project,
// it lists everything.
func (p *Project) SavedWork(all bool) (listed []recovery.Entry, others int, _ error) {
	entries, err := p.engine.savedWork().List()
	for _, entry := range entries {
		if all || p.sourceErr != nil || slices.Contains(p.spellings(), entry.Folder) || entry.Folder == "" || config.ParsePlace(entry.Folder, p.source.Root).Vacant() {
			listed = append(listed, entry)
		}
	}
	return listed, len(entries) - len(listed), err
}

func (e *Engine) findSaved(ids ...string) error {
	entries, err := e.savedWork().List()
	var known []string
	for _, entry := range entries {
		known = append(known, entry.ID)
	}
	for _, id := range ids {
		if err == nil && !slices.Contains(known, id) {
			return diag.Errorf(sdk.CodeNotFound, "No such saved work", "Nothing is saved as %q.%s `sbx recover ls` lists what is, for 7 days.", id, diag.DidYouMean(id, known))
		}
	}
	return err
}

// RemoveSaved deletes saved work, once it has found all of it.
func (p *Project) RemoveSaved(ids []string) error {
	err := p.engine.findSaved(ids...)
	for _, id := range ids {
		if err == nil {
			err = p.engine.savedWork().Remove(id)
		}
	}
	return err
}

// withSaved lends out saved files, to be compared with a folder, or else with their source.
func (e *Engine) withSaved(ctx context.Context, id, dir string, paths []string, use func(*recovery.Saved, *changes.Work) error) error {
	if err := e.findSaved(id); err != nil {
		return err
	}
	saved, err := e.savedWork().Open(id)
	if err != nil {
		return err
	}
	defer saved.Close()
	into := changes.Copy{Source: cmp.Or(dir, saved.Source), Exclude: saved.Exclude, Skip: saved.Skip, Journals: e.journals()}
	files, err := into.OpenSaved(ctx, saved, saved.Prefix)
	if err != nil {
		return err
	}
	defer files.Close()
	if err := narrow(files, "", paths); err != nil {
		return err
	}
	return use(saved, files)
}

// DiffSaved is [Sandbox.Diff] for saved work.
func (p *Project) DiffSaved(ctx context.Context, id string, paths []string, use DiffFunc) error {
	return p.engine.withSaved(ctx, id, "", paths, func(saved *recovery.Saved, files *changes.Work) error {
		return use(files, commitsLeftOut(saved.Entry))
	})
}

func commitsLeftOut(entry recovery.Entry) diag.List {
	var names []string
	for _, r := range entry.Repositories {
		names = append(names, r.Names()...)
	}
	return warning(entry.Address, sdk.CodeInvalid, "The saved work has commits too",
		"`sbx recover pull "+entry.ID+" --branch NAME` brings back those of %s.", names)
}

// PullSaved is [Project.Pull] for saved work, which stays saved. If to is set, that
// folder takes the place of the source. A new or empty one gets whole files, or
// for a branch, a new repository.
func (p *Project) PullSaved(ctx context.Context, id, to string, options PullOptions) (result PullResult, err error) {
	var isNew bool
	if to != "" {
		if to, err = filepath.Abs(to); err != nil {
			return result, err
		}
		files, err := os.ReadDir(to)
		if isNew = len(files) == 0; err != nil && !errors.Is(err, fs.ErrNotExist) {
			return result, diag.Errorf(sdk.CodeInvalid, "Cannot pull into "+to, "%s", sentence(err.Error()))
		}
	}
	err = p.engine.withSaved(ctx, id, to, options.Paths, func(saved *recovery.Saved, files *changes.Work) error {
		result.Source = cmp.Or(to, saved.Source)
		if _, err := os.Stat(result.Source); err != nil && !isNew {
			why := saved.Source + " is gone."
			if saved.Source == "" {
				why = "Its sandbox had no source folder."
			}
			return diag.Errorf(sdk.CodeNotFound, "The saved work has no folder to pull into",
				"%s Name one with --to: a checkout to merge with, or a new folder for whole files.", why)
		}
		switch {
		case options.Branch != "":
			return pullSavedBranches(ctx, saved, files, isNew, options, &result)
		case isNew:
			result.Warnings = commitsLeftOut(saved.Entry)
			return export(ctx, files, options.DryRun, &result)
		default:
			result.Warnings = commitsLeftOut(saved.Entry)
			wayOn := fmt.Sprintf("`sbx recover diff %s` shows the saved side, and `sbx recover pull %[1]s --to NEW_FOLDER` writes it out whole.", id)
			return p.pullFiles(ctx, files, filePull{address: saved.Address, dryRun: options.DryRun, wayOn: wayOn}, &result)
		}
	})
	return result, err
}

// export writes the saved version of each file into a folder that has nothing to merge with.
func export(ctx context.Context, files *changes.Work, dryRun bool, result *PullResult) error {
	for _, change := range files.Changes {
		result.Pulled = append(result.Pulled, changes.Pulled{Change: change, Outcome: changes.Applied})
	}
	if dryRun {
		return nil
	}
	err := os.MkdirAll(result.Source, 0o777)
	if err == nil {
		_, err = files.Export(ctx, result.Source)
	}
	return err
}

func pullSavedBranches(ctx context.Context, saved *recovery.Saved, files *changes.Work, isNew bool, options PullOptions, result *PullResult) (err error) {
	dir := result.Source
	if isNew {
		// The folder appears only with the branch in it.
		draft, err := scratch.New(ctx, filepath.Dir(dir))
		if err != nil {
			return err
		}
		defer draft.Remove() //nolint:errcheck // the next one sweeps it
		dir = filepath.Join(draft.Path, "repository")
		if err := history.Init(ctx, dir, saved.Repositories); err != nil {
			return err
		}
	}
	if err := history.CheckBranch(ctx, dir, options.Branch); err != nil {
		return explainBranch(err)
	}
	var errs []error
	for i, summary := range saved.Repositories {
		req := history.BranchRequest{Dir: dir, Name: options.Branch, Others: true, DryRun: options.DryRun}
		commits, err := history.OpenSaved(ctx, summary, saved, packName(i), saved.Origin)
		if err == nil {
			err = errors.Join(branch(ctx, commits, files, saved.Sandbox(), req, result), commits.Close())
		}
		if errs, files = append(errs, err), nil; err != nil && i == 0 { // the files are the top repository's
			return err
		}
	}
	if isNew && !options.DryRun {
		errs = append(errs, os.MkdirAll(result.Source, 0o777), os.Rename(filepath.Join(dir, ".git"), filepath.Join(result.Source, ".git")))
	}
	return errors.Join(errs...)
}
