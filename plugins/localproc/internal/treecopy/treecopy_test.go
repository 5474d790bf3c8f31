package treecopy_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/treecopy"
)

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func copyInto(ctx context.Context, from, parent string) (string, error) {
	to, err := os.MkdirTemp(parent, "copy")
	if err == nil {
		_, err = treecopy.Copy(ctx, treecopy.Request{Trees: []treecopy.Tree{{From: from, To: to}}, Scratch: to + ".scratch"})
	}
	return to, err
}

func copyOf(t *testing.T, from string) string {
	t.Helper()
	to, err := copyInto(t.Context(), from, t.TempDir())
	check(t, err)
	return to
}

func stat(t testing.TB, path string) (s unix.Stat_t) {
	t.Helper()
	check(t, unix.Lstat(path, &s))
	return s
}

func wantSameContent(t *testing.T, a, b string) {
	t.Helper()
	first, errA := os.ReadFile(a)
	second, errB := os.ReadFile(b)
	check(t, errA, errB)
	if !bytes.Equal(first, second) {
		t.Errorf("%s and %s differ", a, b)
	}
}

func TestKeepsLinksOwnersAndTimes(t *testing.T) {
	from, long := t.TempDir(), time.Unix(1e9, 123456789)
	check(t, os.Mkdir(from+"/dir", 0o750), os.WriteFile(from+"/dir/file", []byte("content"), 0o640),
		os.Link(from+"/dir/file", from+"/twin"), os.Symlink("dir/file", from+"/link"),
		os.Chtimes(from+"/twin", long, long), os.Chtimes(from+"/dir", long, long))
	if os.Geteuid() == 0 {
		check(t, os.Lchown(from+"/dir", 11, 12), os.Lchown(from+"/twin", 13, 14), os.Lchown(from+"/link", 15, 16))
	}
	to := copyOf(t, from)
	for _, name := range []string{"/", "/dir", "/dir/file", "/twin", "/link"} {
		describe := func(s unix.Stat_t) string { return fmt.Sprint(s.Mode, s.Uid, s.Gid, s.Mtim, s.Nlink) }
		if got, want := stat(t, to+name), stat(t, from+name); describe(got) != describe(want) || got.Ino == want.Ino {
			t.Errorf("%s: got %+v, want another file like %+v", name, got, want)
		}
	}
	if stat(t, to+"/twin").Ino != stat(t, to+"/dir/file").Ino {
		t.Error("the hard link became two files")
	}
	wantSameContent(t, from+"/link", to+"/link")
}

func TestKeepsHoles(t *testing.T) {
	const size = 16 << 20
	from := t.TempDir()
	file, err := os.Create(from + "/sparse")
	check(t, err)
	for _, offset := range []int64{5000, size / 2} {
		_, err := file.WriteAt([]byte("data"), offset)
		check(t, err)
	}
	check(t, file.Truncate(size), file.Close())
	to := copyOf(t, from)
	wantSameContent(t, from+"/sparse", to+"/sparse")
	if got, original := stat(t, to+"/sparse").Blocks, stat(t, from+"/sparse").Blocks; got > 2*original {
		t.Errorf("the copy takes %d blocks, and the original %d", got, original)
	}
}

func TestLeavesOutHazards(t *testing.T) {
	from := t.TempDir()
	check(t, syscall.Mkfifo(from+"/fifo", 0o644), os.WriteFile(from+"/tool", []byte("x"), 0o755), os.Chmod(from+"/tool", 0o755|fs.ModeSetuid))
	if stat(t, from+"/tool").Mode&unix.S_ISUID == 0 {
		t.Fatal("the original is not setuid")
	}
	to := copyOf(t, from)
	if entries, _ := os.ReadDir(to); len(entries) != 1 || stat(t, to+"/tool").Mode&0o7777 != 0o755 {
		t.Errorf("got %v, and the mode %o", entries, stat(t, to+"/tool").Mode)
	}
}

// dig goes down through folders called d, making them if asked to.
func dig(t *testing.T, top string, depth int, create bool) {
	t.Helper()
	dir, err := unix.Open(top, unix.O_RDONLY, 0)
	check(t, err)
	for range depth {
		if create {
			check(t, unix.Mkdirat(dir, "d", 0o755))
		}
		next, err := unix.Openat(dir, "d", unix.O_RDONLY, 0)
		check(t, err, unix.Close(dir))
		dir = next
	}
	check(t, unix.Close(dir))
}

func TestDeepTrees(t *testing.T) {
	if testing.Short() {
		t.Skip("makes thousands of folders")
	}
	const beyondAnyPath = 2100
	from := t.TempDir()
	dig(t, from, beyondAnyPath, true)
	dig(t, copyOf(t, from), beyondAnyPath, false)

	from = t.TempDir()
	dig(t, from, treecopy.MaxDepth+1, true)
	if _, err := copyInto(t.Context(), from, t.TempDir()); err == nil || !strings.Contains(err.Error(), "nested more than") {
		t.Errorf("got %v", err)
	}
}

func TestStopsWhenCancelled(t *testing.T) {
	from := t.TempDir()
	check(t, os.WriteFile(from+"/file", nil, 0o644))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := copyInto(ctx, from, t.TempDir()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkCopy copies 20,000 files of 4 KiB in 200 folders, as cp does beside it.
func BenchmarkCopy(b *testing.B) {
	from := b.TempDir()
	for i := range 20_000 {
		path := fmt.Sprintf("%s/%d/%d", from, i%200, i)
		check(b, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, make([]byte, 4096), 0o644))
	}
	b.Run("treecopy", func(b *testing.B) {
		for b.Loop() {
			_, err := copyInto(b.Context(), from, b.TempDir())
			check(b, err)
		}
	})
	b.Run("cp", func(b *testing.B) {
		for b.Loop() {
			check(b, exec.CommandContext(b.Context(), "cp", "-a", from, b.TempDir()).Run())
		}
	})
}
