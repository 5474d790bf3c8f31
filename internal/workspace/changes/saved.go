package changes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strconv"

	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Saved work is these manifests, and contents that are numbered as they were
// written. The list of contents has a digest for each, 32 bytes apiece.
const (
	savedBefore   = "files/before"
	savedAfter    = "files/after"
	savedTracked  = "files/tracked"
	savedFolders  = "files/folders"
	savedContents = "files/contents"
)

// maxOldContent bounds the old versions that are saved for patches and merges.
const maxOldContent = 64 << 20

// Archive takes the files of saved work, one after another.
type Archive interface {
	Create(name string) (io.Writer, error)
}

// Size is how many bytes of the sandbox's files [Work.Save] writes.
func (w *Work) Size() (size int64) {
	seen := map[workspace.Digest]bool{}
	for _, e := range w.newVersions() {
		if !seen[e.Digest] {
			size, seen[e.Digest] = size+min(max(e.Size, 0), 1<<42), true
		}
	}
	return size
}

func (w *Work) newVersions() (files []*workspace.Entry) {
	for _, c := range w.Changes {
		files = append(files, c.after)
	}
	for i := range w.tracked.Entries {
		files = append(files, &w.tracked.Entries[i])
	}
	return slices.DeleteFunc(files, func(e *workspace.Entry) bool { return !workspace.IsFile(e) })
}

// Fit drops the largest files until the rest come to at most size, and returns their paths.
func (w *Work) Fit(size int64) (dropped []string) {
	files := w.newVersions()
	slices.SortStableFunc(files, func(a, b *workspace.Entry) int { return cmp.Compare(a.Size, b.Size) })
	seen, over := map[workspace.Digest]bool{}, map[string]bool{}
	for _, e := range files {
		if !seen[e.Digest] && e.Size > size {
			over[e.Path] = true
		} else if !seen[e.Digest] {
			size, seen[e.Digest] = size-max(e.Size, 0), true
		}
	}
	w.drop(over)
	return slices.Sorted(maps.Keys(over))
}

func (w *Work) drop(paths map[string]bool) {
	w.Changes = slices.DeleteFunc(w.Changes, func(c Change) bool { return paths[c.Path()] })
	w.tracked = w.tracked.Without(func(at string) bool { return paths[at] })
}

// Digest identifies the changes.
func (w *Work) Digest() string {
	before, after := w.sides()
	return before.Digest() + after.Digest()
}

// sides are the two versions of each changed path. There are no renames yet in
// work that is at risk.
func (w *Work) sides() (before, after workspace.Manifest) {
	for _, c := range w.Changes {
		before.Entries = append(before.Entries, versionAt(c.Path(), c.before))
		after.Entries = append(after.Entries, versionAt(c.Path(), c.after))
	}
	return before, after
}

// Save writes work that is at risk, for [OpenSaved]. A file that cannot be read
// moves to Unread, and one that has gone since the scan is dropped.
func (w *Work) Save(ctx context.Context, to Archive) error {
	if err := w.open(ctx); err != nil {
		return err
	}
	s := saver{contentStore: w.contents, to: to, has: map[workspace.Digest]bool{}}
	failed := map[string]bool{}
	for e, from := range withReaders(ctx, s.Runtime, w.newVersions()) {
		switch err := s.add(e, func(to io.Writer) error { return readEntry(ctx, from, e, to) }); {
		case sdk.CodeOf(err) == sdk.CodeNotFound:
			failed[e.Path] = true
		case isUnreadable(err):
			failed[e.Path], w.Unread = true, append(w.Unread, e.Path)
		case err != nil:
			return err
		}
	}
	w.drop(failed)
	if err := s.addOldVersions(ctx, w.Changes); err != nil {
		return err
	}
	before, after := w.sides()
	for name, content := range map[string][]byte{
		savedBefore: before.Encode(), savedAfter: after.Encode(), savedTracked: w.tracked.Encode(),
		savedFolders: w.foldersLeft().Encode(), savedContents: s.digests,
	} {
		out, err := to.Create(name)
		if err == nil {
			_, err = out.Write(content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// foldersLeft are those above a deleted file that the sandbox still has, and that a
// pull must therefore keep.
func (w *Work) foldersLeft() workspace.Manifest {
	var folders []workspace.Entry
	for _, c := range w.Changes {
		for parent := range workspace.Parents(c.Path()) {
			if e := w.found.Find(parent); c.after == nil && e != nil && e.Kind == workspace.KindFolder {
				folders = append(folders, workspace.Entry{Path: parent, Kind: workspace.KindFolder})
			}
		}
	}
	return workspace.NewManifest(folders)
}

type saver struct {
	*contentStore
	to      Archive
	has     map[workspace.Digest]bool
	digests []byte
}

// add writes e's content once. A write that fails keeps its number, with no digest.
func (s *saver) add(e *workspace.Entry, write func(io.Writer) error) error {
	if s.has[e.Digest] {
		return nil
	}
	out, err := s.to.Create(contentName(len(s.digests) / len(e.Digest)))
	if err != nil {
		return err
	}
	var sum workspace.Digest
	if err = write(out); err == nil {
		sum, s.has[e.Digest] = e.Digest, true
	}
	s.digests = append(s.digests, sum[:]...)
	return err
}

func contentName(number int) string { return "files/" + strconv.Itoa(number) }

// addOldVersions takes those of edited files first, since merges need them.
func (s *saver) addOldVersions(ctx context.Context, changes []Change) error {
	left := int64(maxOldContent)
	for _, kind := range []ChangeType{Modified, Deleted} {
		for _, c := range changes {
			if c.Type() != kind || !workspace.IsFile(c.before) || c.before.Size > min(left, patch.MaxText) {
				continue
			}
			content, done, _ := s.open(ctx, c.before) // the work is complete without it
			if content == nil {
				continue
			}
			left -= c.before.Size
			err := s.add(c.before, func(to io.Writer) error {
				_, err := io.Copy(to, content)
				return err
			})
			if done(); err != nil {
				return err
			}
		}
	}
	return nil
}

// savedFiles are the contents of saved work.
type savedFiles struct {
	fs.FS
	numbers map[workspace.Digest]int
}

// OpenSaved reads what [Work.Save] wrote. Of the Copy it needs only the source
// folder, and what a pull must not write there.
func (c Copy) OpenSaved(ctx context.Context, from fs.FS, prefix string) (*Work, error) {
	var before, after, folders workspace.Manifest
	w := &Work{Prefix: prefix}
	digests, err := fs.ReadFile(from, savedContents)
	for name, m := range map[string]*workspace.Manifest{savedBefore: &before, savedAfter: &after, savedTracked: &w.tracked, savedFolders: &folders} {
		data, readErr := fs.ReadFile(from, name)
		err = errors.Join(err, readErr, m.UnmarshalBinary(data))
	}
	if err != nil {
		return nil, fmt.Errorf("reading the list of saved files: %w", err)
	}
	absent := func(e workspace.Entry) bool { return e.Kind == workspace.KindAbsent }
	c.Held.Entries = slices.DeleteFunc(before.Entries, absent)
	w.found = workspace.NewManifest(append(slices.DeleteFunc(after.Entries, absent), folders.Entries...))
	w.copy, w.Changes = c, c.changes(w.found)
	if err := w.open(ctx); err != nil {
		return nil, err
	}
	w.contents.saved = &savedFiles{FS: from, numbers: map[workspace.Digest]int{}}
	for number := range len(digests) / sha256.Size {
		w.contents.saved.numbers[workspace.Digest(digests[number*sha256.Size:])] = number
	}
	if err := w.findRenames(ctx); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// unpack gets a content from saved work.
func (v *contentStore) unpack(ctx context.Context, e *workspace.Entry) error {
	number, found := v.saved.numbers[e.Digest]
	if !found {
		return fmt.Errorf("the saved work lacks the content of %s", e.Path)
	}
	file, err := v.saved.Open(contentName(number))
	if err != nil {
		return err
	}
	defer file.Close()
	return v.add(func(w io.Writer) (workspace.Digest, error) {
		sum, _, err := workspace.CopyHashed(ctx, w, file)
		if err == nil && sum != e.Digest {
			err = fmt.Errorf("the saved content of %s is damaged", e.Path)
		}
		return sum, err
	})
}
