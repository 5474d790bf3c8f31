package workspace

import (
	"context"
	"slices"
)

// NoteSent takes the stamps of the files that a first sync has just sent, before
// anything can have changed them. It spares later looks from hashing those.
func (c Copy) NoteSent(ctx context.Context) (Notes, []string, error) {
	return c.noteSetup(ctx, &looker{Copy: c, known: c.Held, fresh: true})
}

// NoteSetup returns the notes of a new sandbox, in which all that differs from what
// was sent is setup's or the image's, and the folders that have a repository.
func (c Copy) NoteSetup(ctx context.Context) (_ Notes, repositories []string, _ error) {
	return c.noteSetup(ctx, &looker{Copy: c, known: c.Held})
}

func (c Copy) noteSetup(ctx context.Context, l *looker) (Notes, []string, error) {
	l.creating = true
	found, err := l.look(ctx)
	if err != nil {
		return Notes{}, nil, err
	}
	var made []entry
	for _, change := range changesBetween(c.Held, found) {
		made = append(made, versionAt(change.Path(), change.after))
	}
	for _, at := range l.unread {
		made = append(made, entry{path: at, kind: kindAbsent, unsure: true})
	}
	return Notes{setup: manifestOf(made)}, l.repositories, nil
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
