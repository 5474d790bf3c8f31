package workspace

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
)

func setTime(t *testing.T, name string, nanoseconds int64) {
	when := unix.NsecToTimespec(nanoseconds)
	fixture.Must(t, unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW))
}

// attributesIn describes a folder's contents without the help of a scan.
func attributesIn(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	fixture.Must(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err == nil && name != dir {
			target, _ := os.Readlink(name)
			found[name[len(dir):]] = fmt.Sprint(info.Mode(), info.ModTime().UnixNano(), target)
		}
		return err
	}))
	return found
}

func namesIn(t *testing.T, packed io.Reader) (names []string) {
	for archive := tar.NewReader(packed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return names
		}
		fixture.Must(t, err)
		names = append(names, header.Name)
	}
}

func TestSyncKeepsModesLinksAndTimes(t *testing.T) {
	dir := fixture.Tree{
		"a/b/run": "1", "a/b.txt": "1", "a/shared": "1", "a.b/secret": "1", "empty/": "", "epoch": "1", "locked/file": "1",
		"link": "->a/b/run", "dangling": "->/no/such/file",
	}.Into(t, fixture.TempDir(t))
	for name, mode := range map[string]fs.FileMode{"a/b/run": 0o755, "a/shared": 0o666, "a.b/secret": 0o400, "a.b": 0o700, "empty": 0o777, "locked": 0o555} {
		fixture.Must(t, os.Chmod(filepath.Join(dir, name), mode))
	}
	when := time.Date(2001, 2, 3, 4, 5, 6, 7, time.UTC).UnixNano()
	for name := range attributesIn(t, dir) {
		when += 1e9 + 1
		setTime(t, dir+name, when)
	}
	setTime(t, dir+"/epoch", 0)
	rt, first := fixture.NewRuntime(t), scanned(t, dir)
	synced(t, Baseline{}, rt, dir, Manifest{}, first)
	fixture.Same(t, attributesIn(t, rt.Root.Name()), attributesIn(t, dir))

	fixture.Must(t, os.Remove(dir+"/link"))
	fixture.Tree{"link": "->epoch", "locked/file": "2"}.Into(t, dir)
	fixture.Must(t, os.Chmod(dir+"/a/b/run", 0o700))
	synced(t, Baseline{}, rt, dir, first, scanned(t, dir))
	fixture.Same(t, attributesIn(t, rt.Root.Name()), attributesIn(t, dir))
	fixture.Same(t, namesIn(t, &rt.Latest), []string{"a/", "a/b/", "a/b/run", "link", "locked/", "locked/file"})
}

func TestSyncSparesWhatReplacedAFolder(t *testing.T) {
	dir := fixture.Tree{"a/file": "1", "b/c/file": "1", "d/file": "1"}.Into(t, t.TempDir())
	rt, first := fixture.NewRuntime(t), scanned(t, dir)
	synced(t, Baseline{}, rt, dir, Manifest{}, first)
	fixture.Must(t, errors.Join(rt.Root.RemoveAll("a"), rt.Root.RemoveAll("b/c")))
	theirs := fixture.Tree{"a": "->moved", "moved/file": "1", "b/c": "theirs"}
	theirs.Into(t, rt.Root.Name())
	synced(t, Baseline{}, rt, dir, first, Manifest{})
	fixture.Same(t, scanned(t, rt.Root.Name()).Digest(), scanned(t, theirs.Into(t, t.TempDir())).Digest())
}

func TestSyncChecksFilesOfEverySize(t *testing.T) {
	for _, size := range []int{0, bufferSize - 1, bufferSize, MaxBaselineFile, MaxBaselineFile + 1} {
		content := strings.Repeat("x", size)
		dir, rt := fixture.Tree{"f": content}.Into(t, t.TempDir()), fixture.NewRuntime(t)
		m := scanned(t, dir)
		synced(t, Baseline{}, rt, dir, Manifest{}, m)
		copied, err := rt.Root.ReadFile("f")
		if err != nil || string(copied) != content {
			t.Errorf("%d bytes were copied as %d: %v", size, len(copied), err)
		}
		for _, edited := range []string{content + "x", content[:max(size-1, 0)] + "y"} {
			held := synced(t, Baseline{}, rt, fixture.Tree{"f": edited}.Into(t, dir), Manifest{}, m)
			if copied, err := rt.Root.ReadFile("f"); err != nil || string(copied) != edited {
				t.Errorf("%d bytes, then %d, were copied as %d: %v", size, len(edited), len(copied), err)
			}
			fixture.Same(t, held.Digest(), scanned(t, dir).Digest())
		}
	}
}

func TestScanSortsByPath(t *testing.T) {
	given := fixture.Tree{}
	for _, outer := range []string{"a", "a b", "a.b", "a.b.c", "a-", "a0", "ab"} {
		given[outer+"/a/x"], given[outer+"/a.x"], given[outer+"!"] = "", "", ""
	}
	m := scanned(t, given.Into(t, t.TempDir()))
	fixture.Same(t, len(files(m)), len(given))
	if !slices.IsSortedFunc(m.Entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) }) {
		t.Errorf("out of order: %v", files(m))
	}
	fixture.Same(t, files(m.Below("a")), []string{"a/a.x", "a/a/x"})
}

func TestEqualAgreesWithDigest(t *testing.T) {
	var all []Manifest
	for _, given := range []fixture.Tree{{}, {"a": "1"}, {"a": "2"}, {"b": "1"}, {"a": "->1"}, {"a": "->2"}, {"a/": ""}} {
		dir := given.Into(t, t.TempDir())
		all = append(all, scanned(t, dir), scanned(t, given.Into(t, t.TempDir())), Interrupted(Manifest{}, scanned(t, dir)))
		if os.Chmod(dir+"/a", 0o700) == nil {
			all = append(all, scanned(t, dir))
		}
	}
	for _, a := range all {
		for _, b := range all {
			fixture.Same(t, a.Equal(b), a.Digest() == b.Digest())
		}
	}
}
