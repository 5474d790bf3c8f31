package workspace

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/patch"
)

// AtRisk is the work that would be lost with the sandbox: its changes, but for
// those that setup made and those that the host has too.
func (c Copy) AtRisk(ctx context.Context) (*Work, error) {
	return c.atRisk(ctx, &looker{Copy: c, known: c.Held}, Manifest{})
}

// Overwritten is the part of [Copy.AtRisk] that a sync would replace or remove,
// ignored files included, and what is in a folder that is in the way of a file.
func (c Copy) Overwritten(ctx context.Context, to Manifest) (*Work, error) {
	var touched []string
	for before, after := range pairs(c.Held, to) {
		if at, ok := touches(before, after); ok {
			touched = append(touched, at)
		}
	}
	l := c.lookAt(touched)
	for _, at := range touched {
		l.whole[at] = unlessFolder(to.find(at)) != nil // the sandbox may have a folder there
	}
	return c.atRisk(ctx, l, to)
}

// atRisk also leaves out the versions that the next sync would send anyway.
func (c Copy) atRisk(ctx context.Context, l *looker, next Manifest) (*Work, error) {
	l.rescuing = true
	found, err := l.look(ctx)
	if err != nil {
		return nil, err
	}
	w := c.newWork(l, found)
	w.Unread = slices.DeleteFunc(w.Unread, func(at string) bool {
		made := c.Notes.setup.find(at)
		return made != nil && made.unsure
	})
	suspects := map[string]bool{}
	for _, change := range c.changes(found) {
		suspects[change.Path()] = true
	}
	for _, layer := range c.Notes.beforePull {
		for _, e := range layer.entries {
			suspects[e.path] = true
		}
	}
	for _, at := range slices.Sorted(maps.Keys(suspects)) {
		now := unlessFolder(found.find(at))
		if !l.covers(at) || c.Notes.bySetup(at, now) || l.only != nil && alike(now, unlessFolder(next.find(at))) {
			continue
		}
		if err := w.addIfAtRisk(ctx, at, now); err != nil {
			return nil, errors.Join(err, w.Close())
		}
	}
	return w, nil
}

func (w *Work) addIfAtRisk(ctx context.Context, at string, now *entry) error {
	if err := w.open(ctx); err != nil {
		return err
	}
	host, known := w.versions.onHost(ctx, at)
	if known && alike(host, now) {
		return nil
	}
	given := w.copy.given(w.copy.Held.find(at), now)
	change := Change{before: given, after: now}
	if earlier := w.copy.Notes.beforePull.versions(at); len(earlier) > 0 && (!known || !w.versions.hasPulled(ctx, host, earlier, given)) {
		// The change starts where the host is again, or else before the first pull.
		change.before = earlier[max(0, slices.IndexFunc(earlier, func(e *entry) bool { return alike(e, host) }))]
		change.pulled = alike(given, now)
	}
	if !alike(change.before, change.after) {
		w.add(change)
	}
	return nil
}

// hasPulled reports whether the host's file still has what a pull brought, if need
// be among later edits.
func (v *versions) hasPulled(ctx context.Context, host *entry, earlier []*entry, pulled *entry) bool {
	if alike(host, pulled) {
		return true
	}
	text := func(e *entry) (string, bool) {
		if !isFile(e) {
			return "", false
		}
		text, ok, _ := v.text(ctx, e) // in doubt, it is saved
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
func (w *Work) Paths() []string {
	var paths []string
	for _, c := range w.Changes {
		paths = append(paths, c.Path())
	}
	return paths
}

// Unpulled is [Work.Paths] less those that were pulled once, and that the host has
// changed since.
func (w *Work) Unpulled() []string {
	var paths []string
	for _, c := range w.Changes {
		if !c.pulled {
			paths = append(paths, c.Path())
		}
	}
	return paths
}
