package changes

import (
	"cmp"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// Change is what a sandbox did to one file or link.
type Change struct {
	before, after *workspace.Entry // nil where there is none
	similarity    int              // of a rename, in percent
	pulled        bool             // a pull brought it, but the host no longer has it
}

// ChangeType is a kind of Change.
type ChangeType string

// The kinds of change.
const (
	Created  ChangeType = "create"
	Modified ChangeType = "change"
	Deleted  ChangeType = "delete"
	Renamed  ChangeType = "rename"
)

// Type is the kind of change.
func (c Change) Type() ChangeType {
	switch {
	case c.before == nil:
		return Created
	case c.after == nil:
		return Deleted
	case c.before.Path != c.after.Path:
		return Renamed
	default:
		return Modified
	}
}

// Path is where the file is in the workspace, or was if it is deleted.
func (c Change) Path() string { return cmp.Or(c.after, c.before).Path }

// OldPath is where a renamed file was, and is otherwise empty.
func (c Change) OldPath() string {
	if c.Type() != Renamed {
		return ""
	}
	return c.before.Path
}

// changes is what the sandbox did to the files that it received. It compares as
// git does: not folders, and of a file's mode only whether it is executable.
func (c Copy) changes(found workspace.Manifest) (changes []Change) {
	for held, now := range workspace.Pairs(c.Held, found) {
		now = unlessFolder(now)
		if base := c.baseOf(held, now); !alike(base, now) {
			changes = append(changes, Change{before: base, after: now})
		}
	}
	return changes
}

// changesBetween leaves out the paths that an interrupted sync may have written.
func changesBetween(from, to workspace.Manifest) []Change {
	return slices.DeleteFunc(Copy{Held: from}.changes(to), func(c Change) bool {
		before := from.Find(c.Path())
		return before != nil && before.Unsure
	})
}

// baseOf is the version that the sandbox's file was edited from. After an
// interrupted sync, it assumes the older one: a merge from there may conflict,
// but cannot undo the host's edits.
func (c Copy) baseOf(held, now *workspace.Entry) *workspace.Entry {
	switch {
	case held == nil && now != nil && alike(c.Notes.image.Find(now.Path), now):
		return now
	case held == nil || !held.Unsure:
		return unlessFolder(held)
	case alike(unlessFolder(held), now) || c.Notes.unconfirmed.has(held.Path, now):
		return now
	default:
		return unlessAbsent(c.Notes.beforeSync.Find(held.Path))
	}
}

func unlessFolder(e *workspace.Entry) *workspace.Entry {
	if e == nil || e.Kind == workspace.KindFolder {
		return nil
	}
	return e
}

// These take nil for no file.

func sameContent(a, b *workspace.Entry) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Kind == b.Kind && a.Digest == b.Digest && a.Target == b.Target
}

func alike(a, b *workspace.Entry) bool { return sameContent(a, b) && gitMode(a) == gitMode(b) }

func gitMode(e *workspace.Entry) patch.Mode {
	switch {
	case e == nil:
		return ""
	case e.Kind == workspace.KindLink:
		return patch.Link
	case e.Mode&0o100 != 0:
		return patch.Executable
	default:
		return patch.Regular
	}
}
