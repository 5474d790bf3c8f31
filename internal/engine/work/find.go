package work

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// found is a sandbox's work. It uses the sandbox's runtime until it is closed.
type found struct {
	files *changes.Work

	// repositories begins with the workspace's own, which may be a placeholder.
	repositories []*history.Commits

	// unreadable describes the repositories that could not be read.
	unreadable []string
}

// Possible reports whether a sandbox can hold work. No command can run in one that
// is being created, and one that is being destroyed has already been saved.
func Possible(record model.Record) bool {
	return record.Phase.Usable() && !record.Spec.Workspace.Mount && !record.Throwaway
}

// Sync is a sync that is about to take a workspace from some contents to others.
type Sync struct {
	From, To *engine.Contents

	// Offered is To with the files that the sandbox's own branch holds back.
	Offered *engine.Contents
}

// AtRisk summarises the work that would be lost by a sync, or if that is nil, by
// removing the sandbox. Unpulled is the part of its files that the host lacks.
func AtRisk(ctx context.Context, box *sandbox.Sandbox, mode sandbox.StartMode, pending *Sync) (summary plan.Work, unpulled []string, _ error) {
	err := box.Peek(ctx, mode, func(runtime sdk.Runtime) error {
		w, err := find(ctx, box, runtime, pending)
		if err != nil {
			return err
		}
		summary, unpulled = w.summary(), w.files.Unpulled()
		return w.close()
	})
	if sdk.CodeOf(err) == sdk.CodeDied {
		err = nil // its backend no longer has the files
	}
	return summary, unpulled, err
}

func find(ctx context.Context, box *sandbox.Sandbox, runtime sdk.Runtime, pending *Sync) (_ *found, err error) {
	// If the sandbox hangs, this call times out much sooner than the scan would.
	if _, err := runtime.Stat(ctx, sdk.StatRequest{Path: "."}); err != nil {
		return nil, err
	}
	w := &found{repositories: []*history.Commits{noRepository(box)}}
	if pending != nil {
		w.files, err = Copy(box, runtime, pending.From).Overwritten(ctx, pending.To.Manifest, pending.Offered.Manifest)
		return w, err
	}
	inside, err := recordedCopy(ctx, box, runtime)
	if err != nil {
		return nil, err
	}
	if w.files, err = inside.AtRisk(ctx); err != nil {
		return nil, err
	}
	for _, dir := range w.files.Repositories {
		commits, err := findCommits(ctx, box, runtime, dir, inside.Notes)
		switch code := sdk.CodeOf(err); {
		case ctx.Err() != nil || code == sdk.CodeDied || code == sdk.CodeUnavailable:
			return nil, errors.Join(err, ctx.Err(), w.close())
		case err != nil && !slices.Contains(inside.Notes.SetupRefs, unreadableRepository+dir):
			w.unreadable = append(w.unreadable, fmt.Sprintf("the commits in %s (%v)", path.Join(dir, ".git"), err))
		case err != nil:
		case dir == ".":
			w.repositories[0] = commits
		default:
			w.repositories = append(w.repositories, commits)
		}
	}
	return w, nil
}

// unreadableRepository is the prefix of the note for a folder whose .git setup left unreadable.
const unreadableRepository = "unreadable "

// Noter is a method of [changes.Copy] that lists files and repositories as not being work.
type Noter func(changes.Copy, context.Context) (changes.Notes, []string, error)

// NoteInitial returns notes of what a new sandbox has that is nobody's work. After a
// failure they are incomplete, and the rest counts as work.
func NoteInitial(ctx context.Context, box *sandbox.Sandbox, sent *engine.Contents, note Noter) (notes changes.Notes) {
	if notes = sent.Notes; box.Record.Throwaway || box.Record.Spec.Workspace.Mount {
		return notes
	}
	err := box.WithRuntime(ctx, func(runtime engine.Runtime) (err error) {
		notes, err = noteWithRefs(ctx, compared(box, runtime, sent), note)
		return err
	})
	if err != nil {
		box.Project.Engine.Logger.Debug("noting what setup made", "error", err)
	}
	return notes
}

func noteWithRefs(ctx context.Context, inside changes.Copy, note Noter) (changes.Notes, error) {
	notes, repositories, err := note(inside, ctx)
	for _, dir := range repositories {
		refs, err := history.ReadRefs(ctx, inside.Runtime, dir)
		if notes.SetupRefs = append(notes.SetupRefs, refs.Targets()...); sdk.CodeOf(err) == sdk.CodeDenied {
			notes.SetupRefs = append(notes.SetupRefs, unreadableRepository+dir)
		}
	}
	return notes, err
}

// noRepository is the placeholder for a .git that is missing or was not read.
func noRepository(box *sandbox.Sandbox) *history.Commits {
	return &history.Commits{Summary: history.Summary{Dir: ".", Head: box.Record.Spec.Workspace.Head.Commit}}
}

func findCommits(ctx context.Context, box *sandbox.Sandbox, runtime sdk.Runtime, dir string, notes changes.Notes) (*history.Commits, error) {
	refs, err := history.ReadRefs(ctx, runtime, dir)
	if err != nil {
		return nil, err
	}
	return history.Find(ctx, runtime, refs, originOf(box, notes))
}

// originOf is where the history that sbx sent came from.
func originOf(box *sandbox.Sandbox, notes changes.Notes) history.Origin {
	from := box.Record.Spec.Workspace
	origin := history.Origin{Dir: from.Source, Known: append([]string{from.Head.Commit}, notes.SetupRefs...), Limit: recovery.MaxWorkSize}
	if from.Git.URL != "" {
		origin.Dir = box.Project.Engine.Clones().Bare(from.Git)
	}
	return origin
}

func (w *found) close() error {
	errs := []error{w.files.Close()}
	for _, commits := range w.repositories {
		errs = append(errs, commits.Close())
	}
	return errors.Join(errs...)
}

func (w *found) summary() plan.Work {
	summary := plan.Work{Files: w.files.Paths(), FileBlocks: w.files.Managed, Unreadable: slices.Concat(w.files.Unread, w.unreadable)}
	for _, commits := range w.repositories {
		summary.Commits, summary.Refs = summary.Commits+commits.Count, append(summary.Refs, commits.Names()...)
	}
	return summary
}

// id is the same for the same work of one sandbox, so that a command that is repeated
// saves nothing twice.
func (w *found) id(sandboxID string) string {
	hash := sha256.New()
	fmt.Fprintln(hash, sandboxID, w.files.Digest())
	for _, commits := range w.repositories {
		fmt.Fprintf(hash, "%q %s %q\n", commits.Dir, commits.Head, commits.Tips)
	}
	return strings.ToLower(base32.StdEncoding.EncodeToString(hash.Sum(nil))[:10])
}
