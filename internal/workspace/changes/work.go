// Package changes finds what a sandbox changed in its copy of a workspace, and
// brings that back to the host.
//
// A [Copy] compares the sandbox with the manifest that it last received. The
// result is [Work], which can be printed as a patch, saved before the sandbox is
// removed, or merged into the host's folder by a [Pull].
package changes

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// Work is what a sandbox has changed since sbx last copied in. It needs the
// Copy's Runtime until it is closed.
type Work struct {
	Changes []Change // by path

	// Prefix leads from the top of the source's repository to the source.
	Prefix string

	// What Changes leaves out.
	Unread  []string // files and folders that could not be read
	Managed []string // changed files that the configuration supplies

	// Repositories are the folders that have a .git, with "." for the top.
	Repositories []string

	copy       Copy
	found      workspace.Manifest
	tracked    workspace.Manifest // see Track
	alsoOnHost []Change           // those that the host has too
	undone     []string           // the paths whose pulled changes the host has undone, sorted
	contents   *contentStore      // nil until a content is needed
}

// Work compares the workspace with what was copied in.
func (c Copy) Work(ctx context.Context) (*Work, error) {
	s := c.newScanner()
	found, err := s.scan(ctx)
	if err != nil {
		return nil, err
	}
	w := c.newWork(s, found)
	for _, change := range c.changes(found) {
		w.add(change)
	}
	if err := w.open(ctx); err != nil {
		return nil, err
	}
	if err := w.findRenames(ctx); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func (c Copy) newWork(s *scanner, found workspace.Manifest) *Work {
	return &Work{Prefix: s.prefix, Unread: s.unread, Repositories: s.repositories, copy: c, found: found}
}

func (w *Work) add(change Change) {
	switch at := change.Path(); {
	case slices.Contains(w.copy.Managed, at):
		w.Managed = append(w.Managed, at)
	case !inGit(at):
		w.Changes = append(w.Changes, change)
	}
}

func inGit(at string) bool {
	return workspace.AtOrBelow(at, func(at string) bool { return hostgit.IsDirName(path.Base(at)) })
}

func (w *Work) open(ctx context.Context) (err error) {
	if w.contents == nil {
		w.contents, err = w.copy.openContents(ctx)
	}
	return err
}

// Copy returns the workspace that the work is in.
func (w *Work) Copy() Copy { return w.copy }

// Close removes the temporary files.
func (w *Work) Close() error {
	if w.contents == nil {
		return nil
	}
	return w.contents.close()
}

// Narrow keeps only what is at or below these clean paths of the workspace, or with
// none, all. It returns those that name no file, before or after the changes.
func (w *Work) Narrow(paths []string) (unknown []string) {
	if len(paths) == 0 || slices.Contains(paths, ".") {
		return nil
	}
	for _, at := range paths {
		named := func(m workspace.Manifest) bool { return m.Find(at) != nil || !m.Below(at).Empty() }
		if !named(w.found) && !named(w.copy.Held) {
			unknown = append(unknown, at)
		}
	}
	outside := func(at string) bool {
		return !workspace.AtOrBelow(at, func(at string) bool { return slices.Contains(paths, at) })
	}
	w.Changes = slices.DeleteFunc(w.Changes, func(c Change) bool { return outside(c.Path()) && outside(c.OldPath()) })
	w.Managed = slices.DeleteFunc(w.Managed, outside)
	w.Unread = slices.DeleteFunc(w.Unread, func(unread string) bool {
		return outside(unread) && !slices.ContainsFunc(paths, func(at string) bool { return strings.HasPrefix(at, unread+"/") })
	})
	return unknown
}

// Fetch gets the contents that patches need, faster than one at a time. It leaves out those
// of large changes, which are counted without them, and which WritePatch gets if it must.
func (w *Work) Fetch(ctx context.Context) error {
	var entries []*workspace.Entry
	for _, c := range w.Changes {
		if !sameContent(c.before, c.after) && !c.Large() {
			entries = append(entries, c.after)
		}
	}
	return w.contents.fetchAll(ctx, entries)
}

// WritePatch writes one of the changes in git's format.
func (w *Work) WritePatch(ctx context.Context, to io.Writer, c Change, utf8 bool) (Patched, error) {
	return w.contents.writePatch(ctx, to, c, w.Prefix, utf8)
}

// findRenames pairs deleted files with new ones: the same, and then similar.
func (w *Work) findRenames(ctx context.Context) error {
	var deleted, created []*Change
	byDigest := map[workspace.Digest][]*Change{}
	for i := range w.Changes {
		if c := &w.Changes[i]; c.after == nil && c.before.Size > 0 && workspace.IsFile(c.before) {
			deleted, byDigest[c.before.Digest] = append(deleted, c), append(byDigest[c.before.Digest], c)
		}
	}
	for i := range w.Changes {
		c := &w.Changes[i]
		if c.before != nil || !workspace.IsFile(c.after) {
			continue
		}
		if same := byDigest[c.after.Digest]; len(same) > 0 {
			pair(same[0], c, 100)
			byDigest[c.after.Digest] = same[1:]
		} else {
			created = append(created, c)
		}
	}
	paired := func(c *Change) bool { return *c == Change{} }
	err := w.pairSimilar(ctx, slices.DeleteFunc(deleted, paired), created)
	w.Changes = slices.DeleteFunc(w.Changes, func(c Change) bool { return paired(&c) })
	return err
}

func pair(deleted, created *Change, similarity int) {
	created.before, created.similarity = deleted.before, similarity
	*deleted = Change{}
}

func (w *Work) pairSimilar(ctx context.Context, deleted, created []*Change) error {
	// Beyond these bounds a rename shows as a deletion and a creation.
	const minSimilarity, maxPairs, maxBytes = 50, 250_000, 32 << 20
	if pairs := len(deleted) * len(created); pairs == 0 || pairs > maxPairs {
		return nil
	}
	sketches, left := map[*Change]patch.Sketch{}, int64(maxBytes)
	for _, c := range slices.Concat(deleted, created) {
		e := cmp.Or(c.before, c.after)
		if e.Size > min(left, patch.MaxText) {
			continue
		}
		if err := w.contents.fetch(ctx, c.after); err != nil && !isUnreadable(err) {
			return err
		}
		text, isText, err := w.contents.text(ctx, e)
		if err != nil {
			return err
		}
		if isText {
			sketches[c], left = patch.NewSketch(text), left-e.Size
		}
	}
	type match struct {
		from, to   *Change
		similarity int
	}
	var matches []match
	for _, from := range deleted {
		for _, to := range created {
			if similarity := sketches[from].Similarity(sketches[to]); similarity >= minSimilarity {
				matches = append(matches, match{from, to, min(similarity, 99)})
			}
		}
	}
	slices.SortStableFunc(matches, func(a, b match) int { return b.similarity - a.similarity })
	for _, m := range matches {
		if m.from.before != nil && m.to.before == nil {
			pair(m.from, m.to, m.similarity)
		}
	}
	return nil
}
