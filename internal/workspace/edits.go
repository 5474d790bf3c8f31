package workspace

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// Overwritten and Edited find the work that was done in a sandbox. Files no
// newer than setUp, unless that is zero, are setup's, and can be made again.
// What cannot be read is listed too, since it may be work.

// Overwritten lists the edited files that a sync would replace or remove, and
// those in a folder that is in the way of a file.
func (c Copy) Overwritten(ctx context.Context, to Manifest, setUp time.Time) ([]string, error) {
	l := looker{Copy: c, known: c.Held, only: map[string]bool{}, whole: map[string]bool{}, setUp: setUp}
	for before, after := range pairs(c.Held, to) {
		if either := cmp.Or(before, after); before == nil || after == nil || !before.sameAs(after) {
			l.only[either.path] = true
			l.whole[either.path] = unlessFolder(after) != nil // the sandbox may have a folder there
			for parent := range parents(either.path) {
				l.only[parent] = true
			}
		}
	}
	return l.edited(ctx, to)
}

// Edited lists the files that a sandbox has added or changed.
func (c Copy) Edited(ctx context.Context, setUp time.Time) ([]string, error) {
	l := looker{Copy: c, known: c.Held, setUp: setUp}
	return l.edited(ctx, Manifest{})
}

// edited leaves out the files whose content is safe on the host.
func (l *looker) edited(ctx context.Context, host Manifest) ([]string, error) {
	found, err := l.look(ctx)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, c := range changesBetween(l.Held, found) {
		if c.after != nil && !sameContent(c.after, c.before) && !sameContent(c.after, host.find(c.after.path)) {
			paths = append(paths, c.after.path)
		}
	}
	return append(paths, l.unread...), nil
}

// Altered lists the files and links of sbx's copying that are no longer as they
// were copied in, or cannot be read.
func (c Copy) Altered(ctx context.Context) ([]string, error) {
	l := looker{Copy: c, known: c.Held, only: make(map[string]bool, len(c.Held.entries))}
	for _, e := range c.Held.entries {
		l.only[e.path] = true
	}
	found, err := l.look(ctx)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, e := range c.Held.entries {
		unread := atOrBelow(e.path, func(at string) bool { return slices.Contains(l.unread, at) })
		if now := found.find(e.path); e.kind != kindFolder && (unread || now == nil || !alike(&e, now)) {
			paths = append(paths, e.path)
		}
	}
	return paths, nil
}

// Differing returns those of the paths that a sync from m to other would touch.
func (m Manifest) Differing(other Manifest, paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(at string) bool {
		before, after := m.find(at), other.find(at)
		return before == after || before != nil && after != nil && before.sameAs(after)
	})
}
