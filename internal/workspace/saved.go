package workspace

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

// mostOldContent bounds the old versions that are saved for patches and merges.
const mostOldContent = 64 << 20

// Archive takes the files of saved work, one after another.
type Archive interface {
	Create(name string) (io.Writer, error)
}

// Size is how many bytes of the sandbox's files [Work.Save] writes.
func (w *Work) Size() (size int64) {
	seen := map[digest]bool{}
	for _, e := range w.newVersions() {
		if !seen[e.digest] {
			size, seen[e.digest] = size+min(max(e.size, 0), 1<<42), true
		}
	}
	return size
}

func (w *Work) newVersions() (files []*entry) {
	for _, c := range w.Changes {
		files = append(files, c.after)
	}
	for i := range w.tracked.entries {
		files = append(files, &w.tracked.entries[i])
	}
	return slices.DeleteFunc(files, func(e *entry) bool { return !isFile(e) })
}

// Fit drops the largest files until the rest come to at most size, and returns their paths.
func (w *Work) Fit(size int64) (dropped []string) {
	files := w.newVersions()
	slices.SortStableFunc(files, func(a, b *entry) int { return cmp.Compare(a.size, b.size) })
	seen, over := map[digest]bool{}, map[string]bool{}
	for _, e := range files {
		if !seen[e.digest] && e.size > size {
			over[e.path] = true
		} else if !seen[e.digest] {
			size, seen[e.digest] = size-max(e.size, 0), true
		}
	}
	w.drop(over)
	return slices.Sorted(maps.Keys(over))
}

func (w *Work) drop(paths map[string]bool) {
	w.Changes = slices.DeleteFunc(w.Changes, func(c Change) bool { return paths[c.Path()] })
	w.tracked = w.tracked.without(func(at string) bool { return paths[at] })
}

// Digest identifies the changes.
func (w *Work) Digest() string {
	before, after := w.sides()
	return before.Digest() + after.Digest()
}

// sides are the two versions of each changed path. There are no renames yet in
// work that is at risk.
func (w *Work) sides() (before, after Manifest) {
	for _, c := range w.Changes {
		before.entries = append(before.entries, versionAt(c.Path(), c.before))
		after.entries = append(after.entries, versionAt(c.Path(), c.after))
	}
	return before, after
}

// Save writes work that is at risk, for [OpenSaved]. A file that cannot be read
// moves to Unread, and one that has gone since the look is dropped.
func (w *Work) Save(ctx context.Context, to Archive) error {
	if err := w.open(ctx); err != nil {
		return err
	}
	s := saver{versions: w.versions, to: to, has: map[digest]bool{}}
	failed := map[string]bool{}
	for _, e := range w.newVersions() {
		switch err := s.add(e, func(to io.Writer) error { return s.read(ctx, e, to) }); {
		case sdk.CodeOf(err) == sdk.CodeNotFound:
			failed[e.path] = true
		case isUnreadable(err):
			failed[e.path], w.Unread = true, append(w.Unread, e.path)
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
		savedBefore: before.encode(), savedAfter: after.encode(), savedTracked: w.tracked.encode(),
		savedFolders: w.foldersLeft().encode(), savedContents: s.digests,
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
func (w *Work) foldersLeft() Manifest {
	var folders []entry
	for _, c := range w.Changes {
		for parent := range parents(c.Path()) {
			if e := w.found.find(parent); c.after == nil && e != nil && e.kind == kindFolder {
				folders = append(folders, entry{path: parent, kind: kindFolder})
			}
		}
	}
	return manifestOf(folders)
}

type saver struct {
	*versions
	to      Archive
	has     map[digest]bool
	digests []byte
}

// add writes e's content once. A write that fails keeps its number, with no digest.
func (s *saver) add(e *entry, write func(io.Writer) error) error {
	if s.has[e.digest] {
		return nil
	}
	out, err := s.to.Create(contentName(len(s.digests) / len(e.digest)))
	if err != nil {
		return err
	}
	var sum digest
	if err = write(out); err == nil {
		sum, s.has[e.digest] = e.digest, true
	}
	s.digests = append(s.digests, sum[:]...)
	return err
}

func contentName(number int) string { return "files/" + strconv.Itoa(number) }

// addOldVersions takes those of edited files first, since merges need them.
func (s *saver) addOldVersions(ctx context.Context, changes []Change) error {
	left := int64(mostOldContent)
	for _, kind := range []ChangeType{Modified, Deleted} {
		for _, c := range changes {
			if c.Type() != kind || !isFile(c.before) || c.before.size > min(left, patch.MaxText) {
				continue
			}
			content, done, _ := s.open(ctx, c.before) // the work is whole without it
			if content == nil {
				continue
			}
			left -= c.before.size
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
	numbers map[digest]int
}

// OpenSaved reads what [Work.Save] wrote. Of the Copy it needs only the source
// folder, and what a pull must not write there.
func (c Copy) OpenSaved(ctx context.Context, from fs.FS, prefix string) (*Work, error) {
	var before, after, folders Manifest
	w := &Work{Prefix: prefix}
	digests, err := fs.ReadFile(from, savedContents)
	for name, m := range map[string]*Manifest{savedBefore: &before, savedAfter: &after, savedTracked: &w.tracked, savedFolders: &folders} {
		data, readErr := fs.ReadFile(from, name)
		err = errors.Join(err, readErr, m.UnmarshalBinary(data))
	}
	if err != nil {
		return nil, fmt.Errorf("reading the list of saved files: %w", err)
	}
	absent := func(e entry) bool { return e.kind == kindAbsent }
	c.Held.entries = slices.DeleteFunc(before.entries, absent)
	w.found = manifestOf(append(slices.DeleteFunc(after.entries, absent), folders.entries...))
	w.copy, w.Changes = c, c.changes(w.found)
	if err := w.open(ctx); err != nil {
		return nil, err
	}
	w.versions.saved = &savedFiles{FS: from, numbers: map[digest]int{}}
	for number := range len(digests) / sha256.Size {
		w.versions.saved.numbers[digest(digests[number*sha256.Size:])] = number
	}
	if err := w.findRenames(ctx); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// unpack gets a content from saved work.
func (v *versions) unpack(ctx context.Context, e *entry) error {
	number, found := v.saved.numbers[e.digest]
	if !found {
		return fmt.Errorf("the saved work lacks the content of %s", e.path)
	}
	file, err := v.saved.Open(contentName(number))
	if err != nil {
		return err
	}
	defer file.Close()
	return v.add(func(w io.Writer) (digest, error) {
		sum, _, err := copyHashed(ctx, w, file)
		if err == nil && sum != e.digest {
			err = fmt.Errorf("the saved content of %s is damaged", e.path)
		}
		return sum, err
	})
}
