package recovery

import (
	"archive/zip"
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// Writer takes the files of a new entry, one after another.
type Writer struct{ archive *zip.Writer }

// Create begins the next file. Nothing is compressed, since the user is waiting.
func (w Writer) Create(name string) (io.Writer, error) {
	return w.archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
}

// Add returns once the entry that fill writes and describes is on disk, with the
// entries that it removed to make room.
func (s Store) Add(ctx context.Context, fill func(Writer) (Entry, error)) (_ Entry, evicted []Entry, err error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return Entry{}, nil, err
	}
	draft, err := scratch.New(ctx, s.Dir)
	if err != nil {
		return Entry{}, nil, err
	}
	defer draft.Remove() //nolint:errcheck // the next sweep removes what is left
	name := filepath.Join(draft.Path, "draft")
	entry, err := write(name, fill)
	if err != nil {
		return entry, nil, err
	}
	hold, err := hostfs.HoldFolder(ctx, s.Dir+"/.")
	if err != nil {
		return entry, nil, err
	}
	defer hold.Release()
	if evicted, err = s.makeRoom(entry); err != nil {
		return entry, evicted, err
	}
	if err := os.Rename(name, s.file(entry.ID)); err != nil {
		return entry, evicted, err
	}
	// The store's folder may be new too.
	return entry, evicted, errors.Join(hold.Dir.Sync(), atomicfile.SyncDir(filepath.Dir(s.Dir)))
}

func write(name string, fill func(Writer) (Entry, error)) (Entry, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return Entry{}, err
	}
	defer file.Close()
	buffered := bufio.NewWriterSize(file, 1<<20)
	w := Writer{zip.NewWriter(buffered)}
	entry, err := fill(w)
	if err != nil {
		return entry, err
	}
	entry.Format, entry.CreatedAt = format, time.Now()
	about, err := w.Create(aboutFile)
	if err != nil {
		return entry, err
	}
	if err := cmp.Or(json.NewEncoder(about).Encode(entry), w.archive.Close(), buffered.Flush(), file.Sync()); err != nil {
		return entry, err
	}
	entry.Size, err = file.Seek(0, io.SeekCurrent)
	return entry, err
}

// makeRoom evicts the entries that destroys saved and then the others, the oldest
// first. An entry that a destroy saves never evicts one of the others.
func (s Store) makeRoom(entry Entry) (evicted []Entry, _ error) {
	// Only sizes at first, or saving many sandboxes would read each entry many times.
	files, err := s.files()
	over := entry.Size - s.Limit
	for _, file := range files {
		if file.ID != entry.ID {
			over += file.Size
		}
	}
	if err != nil || over <= 0 {
		return nil, err
	}
	var fromDestroys, others []Entry
	for _, file := range files {
		switch e := s.describe(file); {
		case e.ID == entry.ID:
		case e.Reason == Destroy:
			fromDestroys = append(fromDestroys, e)
		case entry.Reason != Destroy:
			others = append(others, e)
		}
	}
	for _, e := range slices.Concat(fromDestroys, others) {
		if over > 0 {
			evicted, over = append(evicted, e), over-e.Size
		}
	}
	if over > 0 {
		return nil, sdk.Errorf(sdk.CodeQuota, "saved work would come to over %s; `sbx recover rm` makes room", units.BytesSize(float64(s.Limit)))
	}
	for i, e := range evicted {
		if err := s.Remove(e.ID); err != nil {
			return evicted[:i], err
		}
	}
	return evicted, nil
}
