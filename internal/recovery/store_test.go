package recovery

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const entrySize = 10_000

// add saves an entry that is hours old, and returns the ids that it evicted.
func add(t *testing.T, s Store, id string, reason Reason, hours int) (string, error) {
	t.Helper()
	_, evicted, err := s.Add(t.Context(), func(w Writer) (Entry, error) {
		out, err := w.Create("content")
		if err == nil {
			_, err = out.Write(make([]byte, entrySize))
		}
		return Entry{ID: id, Reason: reason}, err
	})
	if then := time.Now().Add(-time.Duration(hours) * time.Hour); err == nil {
		err = os.Chtimes(s.file(id), then, then)
	}
	return ids(evicted), err
}

func ids(entries []Entry) string {
	var all []string
	for _, e := range entries {
		all = append(all, e.ID)
	}
	return strings.Join(all, " ")
}

func expect(t *testing.T, s Store, want string) {
	t.Helper()
	entries, err := s.List()
	files, _ := os.ReadDir(s.Dir)
	if got := ids(entries); got != want || err != nil || len(files) != len(entries) {
		t.Fatalf("got %q in %d files (%v), want %q", got, len(files), err, want)
	}
}

func TestWhatADestroySavedGoesFirst(t *testing.T) {
	s := Store{Dir: filepath.Join(t.TempDir(), "saved"), Limit: 3.5 * entrySize}
	for i, step := range []struct {
		reason  Reason
		evicted string
	}{{Replace, ""}, {Destroy, ""}, {Destroy, ""}, {Destroy, "1"}, {Sync, "2"}, {GC, "3"}, {Sync, "0"}} {
		if evicted, err := add(t, s, fmt.Sprint(i), step.reason, 20-i); evicted != step.evicted || err != nil {
			t.Fatalf("entry %d evicted %q (%v), want %q", i, evicted, err, step.evicted)
		}
	}
	if _, err := add(t, s, "last", Destroy, 0); err == nil || !strings.Contains(err.Error(), "recover rm") {
		t.Errorf("a destroy in a full store gave %v", err)
	}
	expect(t, s, "4 5 6")
}

func TestEntriesLastSevenDays(t *testing.T) {
	s := Store{Dir: t.TempDir(), Limit: MaxTotalSize}
	for id, hours := range map[string]int{"kept": 167, "renewed": 167} {
		if _, err := add(t, s, id, Replace, hours); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := add(t, s, "old", Replace, 169); err != nil {
		t.Fatal(err)
	}
	s.Prune()
	if _, err := os.Stat(s.file("old")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the old entry is still there: %v", err)
	}
	if entry, found := s.Touch("renewed"); !found || time.Since(entry.CreatedAt) > time.Hour {
		t.Errorf("renewed %+v, %t", entry, found)
	}
	expect(t, s, "kept renewed")
}

func TestAFailedSaveLeavesNothingAndADamagedOneIsListed(t *testing.T) {
	s := Store{Dir: t.TempDir(), Limit: MaxTotalSize}
	if _, _, err := s.Add(t.Context(), func(Writer) (Entry, error) { return Entry{ID: "a"}, fs.ErrClosed }); !errors.Is(err, fs.ErrClosed) {
		t.Fatalf("got %v", err)
	}
	expect(t, s, "")
	if err := os.WriteFile(s.file("cut"), []byte("PK"), 0o600); err != nil {
		t.Fatal(err)
	}
	expect(t, s, "cut")
	if _, found := s.Touch("cut"); found {
		t.Error("a damaged entry passed for saved work")
	}
}
