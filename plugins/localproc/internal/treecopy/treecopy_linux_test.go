package treecopy_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// While it is copied, each name of the source keeps turning into a link that
// leads out, or a FIFO, and a file comes and goes.
func TestSourceThatKeepsChanging(t *testing.T) {
	from, outside, parent := t.TempDir(), t.TempDir(), t.TempDir()
	check(t, os.WriteFile(outside+"/file", []byte("outside"), 0o644),
		os.Mkdir(from+"/dir", 0o755), os.WriteFile(from+"/dir/file", []byte("inside"), 0o644), os.Symlink(outside, from+"/dir-swap"),
		os.WriteFile(from+"/file", []byte("inside"), 0o644), os.Symlink(outside+"/file", from+"/file-swap"),
		os.WriteFile(from+"/pipe", []byte("inside"), 0o644), syscall.Mkfifo(from+"/pipe-swap", 0o644))
	var done atomic.Bool
	var changer sync.WaitGroup
	defer changer.Wait()
	defer done.Store(true)
	changer.Go(func() {
		for !done.Load() {
			err := errors.Join(os.Mkdir(from+"/brief", 0o755), os.WriteFile(from+"/brief/file", []byte("inside"), 0o644), os.RemoveAll(from+"/brief"))
			for _, name := range []string{"/dir", "/file", "/pipe"} {
				err = errors.Join(err, unix.Renameat2(unix.AT_FDCWD, from+name, unix.AT_FDCWD, from+name+"-swap", unix.RENAME_EXCHANGE))
			}
			if err != nil {
				t.Error(err)
				return
			}
		}
	})
	kinds := map[fs.FileMode]bool{} // that "dir" was copied as
	for round := 0; (round < 300 || len(kinds) < 2) && !t.Failed(); round++ {
		to, err := copyInto(t.Context(), from, parent)
		check(t, err, filepath.WalkDir(to, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			if entry.Name() == "dir" {
				kinds[entry.Type()] = true
			}
			if entry.Type().IsRegular() {
				if content, _ := os.ReadFile(path); len(content) > 0 && string(content) != "inside" {
					t.Errorf("%s holds %q", path, content)
				}
			}
			return nil
		}), os.RemoveAll(to))
	}
}

func TestLeavesOutFileCapabilities(t *testing.T) {
	const attribute = "security.capability"
	from := t.TempDir()
	check(t, os.WriteFile(from+"/tool", []byte("x"), 0o755))
	netRaw := []byte{1, 0, 0, 2, 0, 0x20, 19: 0}
	if err := unix.Setxattr(from+"/tool", attribute, netRaw, 0); err != nil {
		rig.Skip(t, "copying file capabilities", "needs root: "+err.Error())
	}
	if _, err := unix.Getxattr(copyOf(t, from)+"/tool", attribute, nil); !errors.Is(err, unix.ENODATA) {
		t.Errorf("looking for the copy's capabilities gave %v", err)
	}
}

const mountVariable = "SBX_TEST_XFS_MOUNT"

// TestReflinks runs itself again in a mount namespace, whose end releases the
// loop device.
func TestReflinks(t *testing.T) {
	if dir := os.Getenv(mountVariable); dir != "" {
		wantSharedBlocks(t, dir)
		return
	}
	image, dir := t.TempDir()+"/image", t.TempDir()
	check(t, os.WriteFile(image, nil, 0o600), os.Truncate(image, 320<<20))
	const script = `mkfs.xfs -q -m reflink=1 "$1" && mount -o loop "$1" "$2" && echo mounted && exec "$0" -test.v -test.run='^TestReflinks$'`
	self, err := os.Executable()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script, self, image, dir)
	cmd.Env = append(os.Environ(), mountVariable+"="+dir, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	switch output, err := cmd.CombinedOutput(); {
	case !bytes.Contains(output, []byte("mounted\n")):
		rig.Skip(t, "reflinks", "needs root, a loop device and mkfs.xfs: "+strings.TrimSpace(string(output)))
	case err != nil || !bytes.Contains(output, []byte("--- PASS: TestReflinks")):
		t.Fatalf("%v\n%s", err, output)
	}
}

// wantSharedBlocks makes more copies than the file system could hold.
func wantSharedBlocks(t *testing.T, dir string) {
	content := make([]byte, 16<<20)
	_, _ = rand.Read(content)
	check(t, os.Mkdir(dir+"/from", 0o755), os.WriteFile(dir+"/from/file", content, 0o644))
	var copies []string
	for range 40 {
		to, err := copyInto(t.Context(), dir+"/from", dir)
		check(t, err)
		copies = append(copies, to+"/file")
	}
	changed, err := os.OpenFile(copies[0], os.O_WRONLY, 0)
	check(t, err)
	_, err = changed.WriteString("changed")
	check(t, err, changed.Close())
	for _, path := range []string{dir + "/from/file", copies[39]} {
		if got, _ := os.ReadFile(path); !bytes.Equal(got, content) {
			t.Errorf("%s differs from what was written", path)
		}
	}
}
