package changes

import (
	"context"
	"io"

	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// Patched describes a patch that was written.
type Patched struct {
	patch.Stat

	// Incomplete says that the old content is not available, so the patch
	// says only that there is a change.
	Incomplete bool
}

// writePatch puts prefix before each path. With utf8, other text counts as binary.
func (v *contentStore) writePatch(ctx context.Context, w io.Writer, c Change, prefix string, utf8 bool) (result Patched, err error) {
	if !sameContent(c.before, c.after) {
		if err := v.fetch(ctx, c.after); err != nil {
			return result, err
		}
	}
	if c.Type() == Modified && alike(c.before, c.after) {
		return result, nil // it was changed back a moment ago
	}
	f := patch.File{SameContent: sameContent(c.before, c.after), Similarity: c.similarity, UTF8: utf8}
	for version, e := range map[*patch.Version]*workspace.Entry{&f.Old: c.before, &f.New: c.after} {
		if e == nil {
			continue
		}
		version.Path, version.Mode = prefix+e.Path, gitMode(e)
		if f.SameContent {
			continue
		}
		var done func()
		if version.Content, done, err = v.open(ctx, e); err != nil {
			return result, err
		}
		defer done()
		result.Incomplete = result.Incomplete || version.Content == nil
	}
	result.Stat, err = f.Write(w)
	return result, err
}

// Large reports whether a patch of the change is too big to hold in memory.
func (c Change) Large() bool {
	large := func(e *workspace.Entry) bool { return e != nil && e.Size > patch.MaxText }
	return !sameContent(c.before, c.after) && (large(c.before) || large(c.after))
}
