package changes

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// NoteSent takes the stamps of the files that a first sync has just sent, before
// anything can have changed them. It spares later looks from hashing those.
func (c Copy) NoteSent(ctx context.Context) (Notes, []string, error) {
	return c.noteSetup(ctx, &scanner{Copy: c, known: c.Held, fresh: true})
}

// NoteSetup returns the notes of a new sandbox, in which all that differs from what
// was sent is setup's or the image's, and the folders that have a repository.
func (c Copy) NoteSetup(ctx context.Context) (_ Notes, repositories []string, _ error) {
	return c.noteSetup(ctx, &scanner{Copy: c, known: c.Held})
}

func (c Copy) noteSetup(ctx context.Context, l *scanner) (Notes, []string, error) {
	l.creating = true
	found, err := l.scan(ctx)
	if err != nil {
		return Notes{}, nil, err
	}
	var made []workspace.Entry
	for _, change := range changesBetween(c.Held, found) {
		made = append(made, versionAt(change.Path(), change.after))
	}
	for _, at := range l.unread {
		made = append(made, workspace.Entry{Path: at, Kind: workspace.KindAbsent, Unsure: true})
	}
	return Notes{setup: workspace.NewManifest(made)}, l.repositories, nil
}

// Altered lists the files and links of sbx's copying that are no longer as they
// were copied in, or cannot be read.
func (c Copy) Altered(ctx context.Context) ([]string, error) {
	l := scanner{Copy: c, known: c.Held, only: make(map[string]bool, len(c.Held.Entries))}
	for _, e := range c.Held.Entries {
		l.only[e.Path] = true
	}
	found, err := l.scan(ctx)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, e := range c.Held.Entries {
		unread := workspace.AtOrBelow(e.Path, func(at string) bool { return slices.Contains(l.unread, at) })
		if now := found.Find(e.Path); e.Kind != workspace.KindFolder && (unread || now == nil || !alike(&e, now)) {
			paths = append(paths, e.Path)
		}
	}
	return paths, nil
}
