package recovery

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/sdk"
)

// The limits that the manual states.
const (
	Lifetime     = 7 * 24 * time.Hour
	MaxWorkSize  = 1 << 30 // bytes, of one sandbox's files and commits
	MaxTotalSize = 5 << 30
)

const (
	format    = 1
	suffix    = ".zip"
	aboutFile = "about.json"
)

// Store is a private folder of entries, which together have at most Limit bytes.
type Store struct {
	Dir   string
	Limit int64
}

func (s Store) file(id string) string { return filepath.Join(s.Dir, id+suffix) }

// files lists the entries without reading them, the oldest first. It tries to remove
// those that have expired.
func (s Store) files() (entries []Entry, _ error) {
	files, err := os.ReadDir(s.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing saved work: %w", err)
	}
	for _, file := range files {
		id, isEntry := strings.CutSuffix(file.Name(), suffix)
		switch info, err := file.Info(); {
		case !isEntry || err != nil:
		case time.Since(info.ModTime()) >= Lifetime:
			_ = s.Remove(id)
		default:
			entries = append(entries, Entry{ID: id, Reason: Damaged, CreatedAt: info.ModTime(), Size: info.Size()})
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return entries, nil
}

func (s Store) describe(file Entry) Entry {
	saved, err := s.Open(file.ID)
	if err != nil {
		return file
	}
	defer saved.Close()
	return saved.Entry
}

// Prune removes the entries that have expired, and the drafts of killed commands.
// What it cannot remove is left for the next time.
func (s Store) Prune() {
	_, _ = s.files()
	scratch.Sweep(s.Dir)
}

// List returns the entries, the oldest first.
func (s Store) List() ([]Entry, error) {
	entries, err := s.files()
	for i, file := range entries {
		entries[i] = s.describe(file)
	}
	return entries, err
}

// Touch restarts an entry's lifetime, and reports whether the entry exists.
func (s Store) Touch(id string) (Entry, bool) {
	if now := time.Now(); os.Chtimes(s.file(id), now, now) != nil {
		return Entry{}, false
	}
	entry := s.describe(Entry{ID: id, Reason: Damaged})
	return entry, entry.Reason != Damaged
}

// Saved is an open entry, whose files are those that were given to its [Writer].
type Saved struct {
	Entry
	fs.FS
	io.Closer
}

// Open reads an entry that List has named.
func (s Store) Open(id string) (_ *Saved, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("reading the saved work %s: %w", s.file(id), err)
		}
	}()
	info, err := os.Stat(s.file(id))
	if err != nil {
		return nil, err
	}
	archive, err := zip.OpenReader(s.file(id))
	if err != nil {
		return nil, err
	}
	saved := &Saved{Entry: Entry{ID: id, CreatedAt: info.ModTime(), Size: info.Size()}, FS: archive, Closer: archive}
	about, err := fs.ReadFile(archive, aboutFile)
	if err == nil {
		err = json.Unmarshal(about, &saved.Entry)
	}
	if err == nil && saved.Format != format {
		err = sdk.Errorf(sdk.CodeUnsupported, "it has format %d, which this sbx cannot read; upgrade sbx", saved.Format)
	}
	if err != nil {
		return nil, errors.Join(err, archive.Close())
	}
	return saved, nil
}

// Remove deletes an entry, if it is there.
func (s Store) Remove(id string) error {
	if err := os.Remove(s.file(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("removing saved work: %w", err)
	}
	return nil
}
