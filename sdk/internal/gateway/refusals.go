package gateway

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const (
	maxRefusals = 50

	// savePause bounds how often a sandbox can make this side write to its disk.
	savePause = 20 * time.Millisecond
)

// Entry is the refusals of one target for one reason.
type Entry struct {
	hostrule.Refusal
	Time  time.Time `json:"time"` // of the last
	Count int       `json:"count"`
}

// Refusals returns the recent refusals, newest last.
func (f Folder) Refusals() ([]Entry, error) {
	var entries []Entry
	if err := f.read(refusalsFile, &entries); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return entries, nil
}

// refusalLog is the running gateway's side of [Folder.Refusals].
type refusalLog struct {
	folder Folder

	mu      sync.Mutex
	entries []Entry
	added   int

	saving  sync.Mutex
	saved   int
	savedAt time.Time
}

// add returns once the refusal is saved, so it is in the log before the client gets its error.
func (l *refusalLog) add(refusal *hostrule.Refusal) {
	entry := Entry{Refusal: *refusal, Time: time.Now(), Count: 1}
	l.mu.Lock()
	if i := slices.IndexFunc(l.entries, func(e Entry) bool { return e.Target == entry.Target && e.Reason == entry.Reason }); i >= 0 {
		entry.Count += l.entries[i].Count
		l.entries = slices.Delete(l.entries, i, i+1)
	}
	l.entries = append(l.entries[max(0, len(l.entries)+1-maxRefusals):], entry)
	l.added++
	mine := l.added
	l.mu.Unlock()

	l.saving.Lock()
	defer l.saving.Unlock()
	if l.saved >= mine {
		return
	}
	time.Sleep(savePause - time.Since(l.savedAt))
	l.mu.Lock()
	entries := slices.Clone(l.entries)
	l.saved = l.added
	l.mu.Unlock()
	_ = l.folder.write(refusalsFile, entries) // a full disk loses the entry, and the refusal stands
	l.savedAt = time.Now()
}
