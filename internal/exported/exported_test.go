package exported

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/model"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func add(t *testing.T, f Folder, version string) error {
	record := Record{Project: "shop", Sandbox: "box", Key: model.SetupKey{"input": version}, Steps: []string{"deps"}}
	return f.Add(t.Context(), record, []byte("manifest"), func(path string) error { return os.WriteFile(path, []byte("files"), 0o600) })
}

func TestAnyDamageIsFound(t *testing.T) {
	for _, name := range []string{recordFile, manifestFile, filesFile} {
		for how, damage := range map[string]func(string) error{
			"removed":  os.Remove,
			"emptied":  func(path string) error { return os.Truncate(path, 0) },
			"a folder": func(path string) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o700)) },
			"a FIFO":   func(path string) error { return errors.Join(os.Remove(path), syscall.Mkfifo(path, 0o600)) },
			"a link":   func(path string) error { return errors.Join(os.Rename(path, path+"2"), os.Symlink(path+"2", path)) },
			"longer": func(path string) error {
				content, err := os.ReadFile(path)
				return errors.Join(err, os.WriteFile(path, append(content, ' '), 0o600))
			},
		} {
			f := Folder(t.TempDir())
			check(t, add(t, f, "1"))
			check(t, f.List()[0].Verify(t.Context()))
			check(t, damage(f.List()[0].path(name)))
			if err := f.List()[0].Verify(t.Context()); !errors.Is(err, ErrDamaged) {
				t.Errorf("with %s %s: %v", name, how, err)
			}
		}
	}
}

func TestUnfinishedEntryIsNotListedOrPruned(t *testing.T) {
	f := Folder(t.TempDir())
	full := errors.New("the disk is full")
	err := f.Add(t.Context(), Record{}, nil, func(path string) error {
		check(t, os.WriteFile(path, []byte("half"), 0o600))
		_, err := f.Prune(false)
		if _, gone := os.Stat(path); err != nil || gone != nil || len(f.List()) > 0 {
			t.Errorf("while it is written: %v, %v, %v", err, gone, f.List())
		}
		return full
	})
	if left, _ := os.ReadDir(string(f)); !errors.Is(err, full) || len(left) > 0 {
		t.Errorf("got %v, and %v is left", err, left)
	}
}

func TestWritersOfOneEntryAllSucceed(t *testing.T) {
	f := Folder(t.TempDir())
	var writers errgroup.Group
	for range 8 {
		writers.Go(func() error { return add(t, f, "1") })
	}
	check(t, writers.Wait())
	if left, _ := os.ReadDir(string(f)); len(left) != 1 {
		t.Fatalf("the folder has %v", left)
	}
	check(t, f.List()[0].Verify(t.Context()))
}

func TestPruneKeepsTheLastUsedAndTheHeld(t *testing.T) {
	f := Folder(t.TempDir())
	for i := range 6 {
		check(t, add(t, f, strconv.Itoa(i)))
	}
	byVersion := map[string]Setup{}
	for _, s := range f.List() {
		hours, _ := strconv.Atoi(s.Key["input"])
		check(t, os.Chtimes(s.path(recordFile), time.Time{}, time.Now().Add(-time.Duration(hours+1)*time.Hour)))
		byVersion[s.Key["input"]] = s
	}
	leaves := func(dryRun bool, want ...string) {
		t.Helper()
		_, err := f.Prune(dryRun)
		var got []string
		for _, s := range f.List() {
			got = append(got, s.Key["input"])
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	f.Touch(byVersion["5"])
	release, err := byVersion["4"].Hold(t.Context())
	check(t, err)
	leaves(true, "5", "0", "1", "2", "3", "4")
	leaves(false, "5", "0", "1", "4")
	release()
	leaves(false, "5", "0", "1")
}
