package work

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
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// ListSaved lists what was saved of this project's sandboxes, in all instances, and
// of projects that are gone, and counts the rest. With all, or outside any project,
// it lists everything.
func ListSaved(p *project.Project, all bool) (listed []recovery.Entry, others int, _ error) {
	entries, err := p.Engine.SavedWork().List()
	for _, entry := range entries {
		if all || p.SourceErr != nil || slices.Contains(project.FoldersOf(p.Source), entry.Folder) || entry.Folder == "" || config.ParsePlace(entry.Folder, p.Source.Root).Vacant() {
			listed = append(listed, entry)
		}
	}
	return listed, len(entries) - len(listed), err
}

func checkSaved(e *engine.Engine, ids ...string) error {
	entries, err := e.SavedWork().List()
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
func RemoveSaved(p *project.Project, ids []string) error {
	err := checkSaved(p.Engine, ids...)
	for _, id := range ids {
		if err == nil {
			err = p.Engine.SavedWork().Remove(id)
		}
	}
	return err
}

// withSaved opens saved files for comparing with dir, or if that is empty, with their source.
func withSaved(ctx context.Context, e *engine.Engine, id, dir string, paths []string, use func(*recovery.Saved, *changes.Work) error) error {
	if err := checkSaved(e, id); err != nil {
		return err
	}
	saved, err := e.SavedWork().Open(id)
	if err != nil {
		return err
	}
	defer saved.Close()
	into := changes.Copy{Source: cmp.Or(dir, saved.Source), Exclude: saved.Exclude, Skip: saved.Skip, Journals: e.PullJournals()}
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

// DiffSaved is [Diff] for saved work.
func DiffSaved(ctx context.Context, p *project.Project, id string, paths []string, use DiffFunc) error {
	return withSaved(ctx, p.Engine, id, "", paths, func(saved *recovery.Saved, files *changes.Work) error {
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

// PullSaved is [Pull] for saved work, which stays saved. If to is set, that
// folder takes the place of the source. A new or empty one gets whole files, or
// for a branch, a new repository.
func PullSaved(ctx context.Context, p *project.Project, id, to string, options PullOptions) (result PullResult, err error) {
	var isNew bool
	if to != "" {
		if to, err = filepath.Abs(to); err != nil {
			return result, err
		}
		files, err := os.ReadDir(to)
		if isNew = len(files) == 0; err != nil && !errors.Is(err, fs.ErrNotExist) {
			return result, diag.Errorf(sdk.CodeInvalid, "Cannot pull into "+to, "%s", diag.Sentence(err.Error()))
		}
	}
	err = withSaved(ctx, p.Engine, id, to, options.Paths, func(saved *recovery.Saved, files *changes.Work) error {
		result.Source = cmp.Or(to, saved.Source)
		if _, err := os.Stat(result.Source); err != nil && !isNew || p.Engine.Modules().Holds(result.Source) {
			why := saved.Source + " is gone."
			if result.Source == "" {
				why = "Its sandbox had no source folder."
			} else if p.Engine.Modules().Holds(result.Source) {
				why = result.Source + " is part of a module from git."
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
			advice := fmt.Sprintf("`sbx recover diff %s` shows the saved side, and `sbx recover pull %[1]s --to NEW_FOLDER` writes it out whole.", id)
			return pullFiles(ctx, p, files, filePull{address: saved.Address, dryRun: options.DryRun, advice: advice}, &result)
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
		// Built elsewhere, so that a failure leaves no empty repository.
		draft, err := scratch.New(ctx, filepath.Dir(dir))
		if err != nil {
			return err
		}
		defer draft.Remove() //nolint:errcheck // a later command sweeps what is left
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
		req := history.BranchRequest{Dir: dir, Name: options.Branch, Others: true, Unfiltered: options.Unfiltered, DryRun: options.DryRun}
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
