package workspace

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

const (
	// MaxBaselineFile is the size of the largest file that a baseline keeps.
	MaxBaselineFile = 1 << 20
	// maxPacks is how many packs a sync leaves unmerged.
	maxPacks = 16
)

// Baseline keeps the content that was copied into a sandbox, by digest, so that
// a diff can show it after the host's file has changed. It is a private folder
// of immutable packs. Any content may be absent: that of large files and of
// overlays, which can hold secrets, always is. The zero value keeps nothing.
type Baseline struct{ Dir string }

// BaselineReader reads a baseline as it was when opened. It is safe for
// concurrent use.
type BaselineReader struct {
	packs []*os.File
	index func() map[Digest]extent // read when it is first needed
}

// Open opens the baseline's packs. A missing folder is an empty baseline, and
// a damaged pack an empty pack.
func (b Baseline) Open() (*BaselineReader, error) {
	r := &BaselineReader{}
	r.index = sync.OnceValue(func() map[Digest]extent { return indexOf(r.packs) })
	err := b.eachPack(func(name string) error {
		file, err := os.Open(filepath.Join(b.Dir, name))
		if err == nil {
			r.packs = append(r.packs, file)
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("reading the baseline of copied files: %w", err), r.Close())
	}
	return r, nil
}

// Read returns the content that has this SHA-256, if it is there and undamaged.
func (r *BaselineReader) Read(sum [sha256.Size]byte) (content []byte, found bool) {
	at, ok := r.index()[sum]
	if !ok {
		return nil, false
	}
	content = make([]byte, at.size)
	if _, err := at.pack.ReadAt(content, at.offset); err != nil || sha256.Sum256(content) != sum {
		return nil, false
	}
	return content, true
}

// Close releases the packs.
func (r *BaselineReader) Close() (err error) {
	for _, pack := range r.packs {
		err = errors.Join(err, pack.Close())
	}
	return err
}

// Add stores more contents, except those that are too large.
func (b Baseline) Add(contents iter.Seq[[]byte]) error {
	pack := packWriter{dir: b.Dir}
	for content := range contents {
		pack.add(sha256.Sum256(content), content)
	}
	if err := pack.finish(); err != nil {
		return fmt.Errorf("adding to the baseline of copied files: %w", err)
	}
	return nil
}

// CopyTo gives another baseline, on the same file system, all that this one
// has. They share the storage, and either can be removed first.
func (b Baseline) CopyTo(other Baseline) error {
	err := b.eachPack(func(name string) error {
		if err := os.MkdirAll(other.Dir, 0o700); err != nil {
			return err
		}
		if err := os.Link(filepath.Join(b.Dir, name), filepath.Join(other.Dir, name)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("copying the baseline of copied files: %w", err)
	}
	return nil
}

// Remove deletes the baseline, if there is one.
func (b Baseline) Remove() error {
	if err := os.RemoveAll(b.Dir); err != nil {
		return fmt.Errorf("removing the baseline of copied files: %w", err)
	}
	return nil
}

// eachPack visits every pack. Readers take no lock, so when a merge has removed
// one, it lists the folder again to find the pack that replaced it.
func (b Baseline) eachPack(visit func(name string) error) error {
	seen := map[string]bool{}
	for again := true; again; {
		again = false
		files, err := os.ReadDir(b.Dir)
		if err != nil && !hostpath.IsMissing(err) {
			return err
		}
		for _, file := range files {
			name := file.Name()
			if seen[name] || !strings.HasSuffix(name, packSuffix) {
				continue
			}
			seen[name] = true
			if err := visit(name); errors.Is(err, fs.ErrNotExist) {
				again = true
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// compact replaces many packs, and what killed writers left, with one pack of
// the content that live lists.
func (b Baseline) compact(live ...Manifest) error {
	old, err := os.ReadDir(b.Dir)
	old = slices.DeleteFunc(old, func(file fs.DirEntry) bool { return file.Name() == stampsFile })
	if err != nil || len(old) <= maxPacks {
		return err
	}
	reader, err := b.Open()
	if err != nil {
		return err
	}
	defer reader.Close()
	merged := packWriter{dir: b.Dir}
	for _, m := range live {
		for _, e := range m.Entries {
			if content, found := reader.Read(e.Digest); found {
				merged.add(e.Digest, content)
			}
		}
	}
	if err := merged.finish(); err != nil {
		return err
	}
	for _, file := range old {
		err = errors.Join(err, os.Remove(filepath.Join(b.Dir, file.Name())))
	}
	return err
}
