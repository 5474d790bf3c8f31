package changes

import (
	"bytes"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// A workspace may start with files of its image. They are not changes, and sbx never syncs
// them. With a source, the host lacks them, so one that the sandbox edits is a new file. With
// none, they are all that there is to compare with: see [Copy.AgainstImage].

// NoteImage is [Copy.NoteSent], and takes every file that was not sent for the image's.
func (c Copy) NoteImage(ctx context.Context) (Notes, []string, error) {
	notes, repositories, err := c.NoteSent(ctx)
	notes.image = workspace.NewManifest(slices.DeleteFunc(slices.Clone(notes.setup.Entries), func(e workspace.Entry) bool {
		return e.Kind == workspace.KindAbsent || c.Held.Find(e.Path) != nil
	}))
	return notes, repositories, err
}

// OfImage returns only the notes of the image's files.
func (n Notes) OfImage() Notes { return Notes{image: n.image} }

// AgainstImage counts the image's files as having been copied in. It is not for a sync, which
// would then remove them.
func (c Copy) AgainstImage() Copy {
	c.Held = c.Notes.image.Merged(c.Held)
	return c
}

// KeepImage adds the image's files to the baseline, since no folder of the host has their contents.
func (c Copy) KeepImage(ctx context.Context) error {
	const atOnce, batchSize = 8, 64
	var small []*workspace.Entry
	for _, e := range c.Notes.image.Entries {
		if e.Kind == workspace.KindFile && e.Size <= workspace.MaxBaselineFile {
			small = append(small, &e)
		}
	}
	return c.Baseline.Add(func(yield func([]byte) bool) {
		for batch := range slices.Chunk(small, batchSize) {
			var readers errgroup.Group
			readers.SetLimit(atOnce)
			from, contents := preload(ctx, c.Runtime, batch), make([]bytes.Buffer, len(batch))
			for i := range batch {
				readers.Go(func() error { return readEntry(ctx, from, batch[i], &contents[i]) })
			}
			// A content is found by its digest, so one that was cut short is only missing.
			if err := readers.Wait(); err != nil && !isUnreadable(err) {
				return
			}
			for i := range contents {
				if !yield(contents[i].Bytes()) {
					return
				}
			}
		}
	})
}
