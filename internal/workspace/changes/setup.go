package changes

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// NoteSent records the stamps of the files that a first sync has just sent, before
// anything can have changed them. Later scans then need not hash them.
func (c Copy) NoteSent(ctx context.Context) (Notes, []string, error) {
	return c.noteSetup(ctx, &scanner{Copy: c, known: c.Held, fresh: true})
}

// NoteSetup returns the notes of a new sandbox, in which all that differs from what
// was sent is setup's or the image's, and the folders that have a repository.
func (c Copy) NoteSetup(ctx context.Context) (_ Notes, repositories []string, _ error) {
	return c.noteSetup(ctx, c.newScanner())
}

func (c Copy) noteSetup(ctx context.Context, s *scanner) (Notes, []string, error) {
	s.creating = true
	found, err := s.scan(ctx)
	if err != nil {
		return c.Notes.OfImage(), nil, err
	}
	var made []workspace.Entry
	for _, change := range changesBetween(c.Held, found) {
		made = append(made, versionAt(change.Path(), change.after))
	}
	for _, at := range s.unread {
		made = append(made, workspace.Entry{Path: at, Kind: workspace.KindAbsent, Unsure: true})
	}
	return Notes{setup: workspace.NewManifest(made), image: c.Notes.image}, s.repositories, nil
}

// Altered lists the files and links that sbx copied in and that have since changed,
// or cannot be read.
func (c Copy) Altered(ctx context.Context) ([]string, error) {
	s := c.scannerFor(c.Held.Paths())
	found, err := s.scan(ctx)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, e := range c.Held.Entries {
		unread := workspace.AtOrBelow(e.Path, func(at string) bool { return slices.Contains(s.unread, at) })
		if now := found.Find(e.Path); e.Kind != workspace.KindFolder && (unread || now == nil || !alike(&e, now)) {
			paths = append(paths, e.Path)
		}
	}
	return paths, nil
}
