package changes

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// AtRisk is the work that would be lost with the sandbox: its changes, except
// those that setup made and those that the host has too.
func (c Copy) AtRisk(ctx context.Context) (*Work, error) {
	return c.atRisk(ctx, c.newScanner(), nil)
}

// nextSync is a sync that is yet to happen.
type nextSync struct {
	scope *scanner           // covers what it may overwrite
	host  workspace.Manifest // what the host has, of which the sync may send only some
}

// Overwritten is the part of [Copy.AtRisk] that a sync would replace or remove,
// ignored files included, and what is in a folder that is in the way of a file.
// host equals to, unless the sync holds some files back.
func (c Copy) Overwritten(ctx context.Context, to, host workspace.Manifest) (*Work, error) {
	return c.atRisk(ctx, c.scannerForSyncs(to, host), &nextSync{scope: c.scannerForSyncs(to), host: host})
}

// scannerForSyncs scans the paths that a sync to any of these would write.
func (c Copy) scannerForSyncs(targets ...workspace.Manifest) *scanner {
	subtrees := map[string]bool{}
	for _, to := range targets {
		for before, after := range workspace.Pairs(c.Held, to) {
			if at, touched := workspace.Touches(before, after); touched {
				subtrees[at] = subtrees[at] || unlessFolder(after) != nil // the sandbox may have a folder there
			}
		}
	}
	s := c.scannerFor(slices.Collect(maps.Keys(subtrees)))
	s.subtrees = subtrees
	return s
}

// atRisk takes nil for a sandbox that is to be removed.
func (c Copy) atRisk(ctx context.Context, s *scanner, sync *nextSync) (*Work, error) {
	s.bestEffort = true
	found, err := s.scan(ctx)
	if err != nil {
		return nil, err
	}
	w := c.newWork(s, found)
	w.Unread = slices.DeleteFunc(w.Unread, func(at string) bool {
		made := c.Notes.setup.Find(at)
		return made != nil && made.Unsure
	})
	candidates := c.Notes.pulled.Paths()
	for _, change := range c.changes(found) {
		candidates = append(candidates, change.Path())
	}
	slices.Sort(candidates)
	for _, at := range slices.Compact(candidates) {
		now := unlessFolder(found.Find(at))
		change := Change{before: c.baseOf(c.Held.Find(at), now), after: now}
		switch {
		case !s.covers(at) || c.Notes.bySetup(at, now):
		case sync != nil && alike(now, unlessFolder(sync.host.Find(at))):
			if !alike(change.before, change.after) {
				w.alsoOnHost = append(w.alsoOnHost, change)
			}
		case sync == nil || sync.scope.covers(at):
			if err := w.addIfAtRisk(ctx, at, change); err != nil {
				return nil, errors.Join(err, w.Close())
			}
		}
	}
	return w, nil
}

func (w *Work) addIfAtRisk(ctx context.Context, at string, change Change) error {
	if err := w.open(ctx); err != nil {
		return err
	}
	host, known := w.contents.onHost(ctx, at)
	if known && alike(host, change.after) {
		return nil
	}
	pulled, earlier := w.copy.Notes.pulled.Find(at), w.copy.Notes.beforePull.versions(at)
	if pulled != nil && len(earlier) > 0 && (!known || !w.contents.hasPulled(ctx, host, earlier, unlessAbsent(pulled))) {
		// The change's base is the version that the host went back to, or else the oldest.
		change.pulled = alike(change.before, change.after)
		change.before = earlier[max(0, slices.IndexFunc(earlier, func(e *workspace.Entry) bool { return alike(e, host) }))]
		w.undone = append(w.undone, at)
	}
	if !alike(change.before, change.after) {
		w.add(change)
	}
	return nil
}

// SyncNotes are the notes for the sync that overwrites this work, once it is saved. A
// change that has reached the host in another way, as by a patch, counts as pulled.
func (w *Work) SyncNotes() Notes {
	return w.copy.Notes.withPulls(w.alsoOnHost).withoutPulls(func(at string) bool {
		_, undone := slices.BinarySearch(w.undone, at)
		return undone
	})
}

// hasPulled reports whether the host's file still has what a pull brought, possibly
// along with later edits.
func (v *contentStore) hasPulled(ctx context.Context, host *workspace.Entry, earlier []*workspace.Entry, pulled *workspace.Entry) bool {
	if alike(host, pulled) {
		return true
	}
	text := func(e *workspace.Entry) (string, bool) {
		if !workspace.IsFile(e) {
			return "", false
		}
		text, ok, _ := v.text(ctx, e) // if it cannot be read, it is saved
		return text, ok
	}
	ours, hasOurs := text(host)
	theirs, hasTheirs := text(pulled)
	if !hasOurs || !hasTheirs {
		return false
	}
	for _, e := range earlier {
		if base, ok := text(e); ok {
			merged, ok := patch.Merge(base, ours, theirs)
			return ok && merged == ours && (gitMode(host) == gitMode(pulled) || gitMode(e) == gitMode(pulled))
		}
	}
	return false
}

// Paths lists the files that the work touches.
func (w *Work) Paths() []string { return w.paths(true) }

// Unpulled is [Work.Paths] without those that were pulled once, and that the host has
// changed since.
func (w *Work) Unpulled() []string { return w.paths(false) }

func (w *Work) paths(withPulled bool) (paths []string) {
	for _, c := range w.Changes {
		if withPulled || !c.pulled {
			paths = append(paths, c.Path())
		}
	}
	return paths
}
