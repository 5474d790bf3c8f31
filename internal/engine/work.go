package engine

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// work is what only a sandbox has. It needs the sandbox's Runtime until it is closed.
type work struct {
	files *changes.Work

	// repositories begins with the workspace's own, which may be an empty one.
	repositories []*history.Commits

	// unreadable describes the repositories that could not be looked through.
	unreadable []string
}

// hasWork reports whether anything that a sandbox holds can be somebody's work.
// Nobody can enter one that is being created, and a destroy begins by saving.
func hasWork(record model.Record) bool {
	return record.Phase.Provisioned() && !record.Spec.Workspace.Mount && !record.Throwaway
}

// overwrite is a sync that is yet to happen.
type overwrite struct {
	from, to, offered *contents
	notes             changes.Notes // set once its work is saved
}

// findWork returns what would be lost with the sandbox, or if there is a sync, by that.
func (s *Sandbox) findWork(ctx context.Context, runtime sdk.Runtime, sync *overwrite) (_ *work, err error) {
	// A sandbox that hangs fails this call long before it would fail a survey.
	if _, err := runtime.Stat(ctx, sdk.StatRequest{Path: "."}); err != nil {
		return nil, err
	}
	w := &work{repositories: []*history.Commits{s.noRepository()}}
	if sync != nil {
		w.files, err = s.project.engine.copyIn(s.record, runtime, sync.from).Overwritten(ctx, sync.to.manifest, sync.offered.manifest)
		return w, err
	}
	inside, err := s.copyOn(ctx, runtime)
	if err != nil {
		return nil, err
	}
	if w.files, err = inside.AtRisk(ctx); err != nil {
		return nil, err
	}
	for _, dir := range w.files.Repositories {
		commits, err := s.findCommits(ctx, runtime, dir, inside.Notes)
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

// noRepository stands for a .git that is missing or was not looked at.
func (s *Sandbox) noRepository() *history.Commits {
	return &history.Commits{Summary: history.Summary{Dir: ".", Head: s.record.Spec.Workspace.Head.Commit}}
}

func (s *Sandbox) findCommits(ctx context.Context, runtime sdk.Runtime, dir string, notes changes.Notes) (*history.Commits, error) {
	refs, err := history.ReadRefs(ctx, runtime, dir)
	if err != nil {
		return nil, err
	}
	return history.Find(ctx, runtime, refs, s.origin(notes))
}

// origin is where the history that sbx sent came from.
func (s *Sandbox) origin(notes changes.Notes) history.Origin {
	from := s.record.Spec.Workspace
	origin := history.Origin{Dir: from.Source, Known: append([]string{from.Head.Commit}, notes.SetupRefs...), Limit: recovery.MaxWorkSize}
	if from.Git.URL != "" {
		origin.Dir = s.project.engine.clones().Bare(from.Git)
	}
	return origin
}

func (w *work) close() error {
	errs := []error{w.files.Close()}
	for _, commits := range w.repositories {
		errs = append(errs, commits.Close())
	}
	return errors.Join(errs...)
}

func (w *work) summary() plan.Work {
	summary := plan.Work{Files: w.files.Paths(), FileBlocks: w.files.Managed, Unreadable: slices.Concat(w.files.Unread, w.unreadable)}
	for _, commits := range w.repositories {
		summary.Commits, summary.Refs = summary.Commits+commits.Count, append(summary.Refs, commits.Names()...)
	}
	return summary
}

// id is the same for the same work of one sandbox, so that a command that is repeated
// saves nothing twice.
func (w *work) id(sandbox string) string {
	hash := sha256.New()
	fmt.Fprintln(hash, sandbox, w.files.Digest())
	for _, commits := range w.repositories {
		fmt.Fprintf(hash, "%q %s %q\n", commits.Dir, commits.Head, commits.Tips)
	}
	return strings.ToLower(base32.StdEncoding.EncodeToString(hash.Sum(nil))[:10])
}
