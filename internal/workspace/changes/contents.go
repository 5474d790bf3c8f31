package changes

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk/sparse"
)

// contentStore keeps the contents of files in a temporary folder, by digest, so
// that they cannot change while they are compared and take no memory.
type contentStore struct {
	Copy
	dir      *scratch.Folder
	saved    *savedFiles               // set for saved work, which has no sandbox
	host     *os.Root                  // nil if there is no such folder
	baseline *workspace.BaselineReader // nil if there is none
}

func (c Copy) openContents(ctx context.Context) (*contentStore, error) {
	dir, err := scratch.New(ctx, os.TempDir())
	if err != nil {
		return nil, fmt.Errorf("making a temporary folder: %w", err)
	}
	v := &contentStore{Copy: c, dir: dir}
	// Without these there is less old content to find, which its users report.
	v.host, _ = os.OpenRoot(c.Source)
	v.baseline, _ = c.Baseline.Open()
	return v, nil
}

func (v *contentStore) close() error {
	if v.host != nil {
		_ = v.host.Close()
	}
	if v.baseline != nil {
		_ = v.baseline.Close()
	}
	return v.dir.Remove()
}

func (v *contentStore) file(sum workspace.Digest) string {
	return filepath.Join(v.dir.Path, hex.EncodeToString(sum[:]))
}

func (v *contentStore) has(sum workspace.Digest) bool {
	_, err := os.Stat(v.file(sum))
	return err == nil
}

// add keeps what write writes, under the digest that it returns.
func (v *contentStore) add(write func(io.Writer) (workspace.Digest, error)) error {
	file, err := os.CreateTemp(v.dir.Path, "partial-")
	if err != nil {
		return err
	}
	var sum workspace.Digest
	err = sparse.Fill(file, func(w io.Writer) (err error) {
		sum, err = write(w)
		return err
	})
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	return os.Rename(file.Name(), v.file(sum))
}

// fetch gets a file from the sandbox, and updates e if that has changed again.
func (v *contentStore) fetch(ctx context.Context, e *workspace.Entry) error {
	return v.fetchFrom(ctx, v.Runtime, e)
}

func (v *contentStore) lacks(e *workspace.Entry) bool { return workspace.IsFile(e) && !v.has(e.Digest) }

func (v *contentStore) fetchFrom(ctx context.Context, from fileReader, e *workspace.Entry) error {
	if !v.lacks(e) {
		return nil
	}
	if v.saved != nil {
		return v.unpack(ctx, e)
	}
	return v.add(func(w io.Writer) (workspace.Digest, error) {
		err := readEntry(ctx, from, e, w)
		return e.Digest, err
	})
}

func (v *contentStore) fetchAll(ctx context.Context, entries []*workspace.Entry) error {
	const atOnce = 4
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(atOnce)
	for e, from := range withReaders(ctx, v.Runtime, slices.DeleteFunc(entries, func(e *workspace.Entry) bool { return !v.lacks(e) })) {
		readers.Go(func() error { return v.fetchFrom(ctx, from, e) })
	}
	return readers.Wait()
}

// findLocal looks on this machine for the content that e describes.
func (v *contentStore) findLocal(ctx context.Context, e *workspace.Entry) (found bool, err error) {
	if !v.lacks(e) {
		return true, nil
	}
	if v.saved != nil && v.unpack(ctx, e) == nil {
		return true, nil
	}
	if v.baseline != nil {
		if content, found := v.baseline.Read(e.Digest); found {
			return true, os.WriteFile(v.file(e.Digest), content, 0o600)
		}
	}
	if v.host == nil {
		return false, nil
	}
	file, info, err := hostpath.OpenRegular(v.host.OpenFile, e.Path)
	if err != nil {
		return false, nil
	}
	defer file.Close()
	if info.Size() != e.Size {
		return false, nil
	}
	err = v.add(func(w io.Writer) (workspace.Digest, error) {
		sum, _, err := workspace.CopyHashed(ctx, w, file)
		return sum, err
	})
	return v.has(e.Digest), err
}

// onHost describes the source folder's file or link at a path, and reports whether it could.
func (v *contentStore) onHost(ctx context.Context, at string) (_ *workspace.Entry, known bool) {
	if v.host == nil {
		return nil, false
	}
	file, err := hostFolder{v.host}.inspect(ctx, at)
	return file.entry, err == nil
}

// open returns nil if the content is not on this machine, or e is nil.
func (v *contentStore) open(ctx context.Context, e *workspace.Entry) (content *io.SectionReader, done func(), err error) {
	done = func() {}
	if e == nil {
		return nil, done, nil
	}
	if e.Kind == workspace.KindLink {
		return io.NewSectionReader(strings.NewReader(e.Target), 0, int64(len(e.Target))), done, nil
	}
	if found, err := v.findLocal(ctx, e); !found || err != nil {
		return nil, done, err
	}
	file, info, err := hostpath.OpenRegular(os.OpenFile, v.file(e.Digest))
	if err != nil {
		return nil, done, err
	}
	return io.NewSectionReader(file, 0, info.Size()), func() { _ = file.Close() }, nil
}

// text reports false unless the content is available, and is text.
func (v *contentStore) text(ctx context.Context, e *workspace.Entry) (text string, ok bool, err error) {
	if e.Size > patch.MaxText {
		return "", false, nil
	}
	content, done, err := v.open(ctx, e)
	defer done()
	if content == nil {
		return "", false, err
	}
	return patch.Text(content)
}

// keepOnly removes the contents that no file has any more.
func (v *contentStore) keepOnly(m workspace.Manifest) error {
	wanted := map[string]bool{}
	for _, e := range m.Entries {
		wanted[v.file(e.Digest)] = true
	}
	kept, err := os.ReadDir(v.dir.Path)
	for _, file := range kept {
		if name := filepath.Join(v.dir.Path, file.Name()); err == nil && !wanted[name] {
			err = os.Remove(name)
		}
	}
	return err
}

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
