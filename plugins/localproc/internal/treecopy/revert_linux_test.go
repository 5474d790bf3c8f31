package treecopy_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/treecopy"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

const sample = `mkdir -p a/deep/er b fixed empty still; echo 1 >a/file; echo 2 >b/file; echo 3 >a/deep/er/file; echo 4 >fixed/file; echo 5 >still/file
	echo 6 >a/one; ln a/one b/twin; ln -s a/file link; chmod 444 fixed/file; chmod 555 fixed; find . -exec touch -h -d 2001-02-03 {} +`

func run(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// describe has all that a program could tell two trees apart by, but for inode numbers and the times of reads and changes.
func describe(t *testing.T, top string) (lines []string) {
	t.Helper()
	check(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		s, content, names := stat(t, path), []byte(nil), make([]byte, 256)
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		n, _ := unix.Llistxattr(path, names)
		lines = append(lines, fmt.Sprintf("%s %o %d %d %v %q %q %q", path[len(top):], s.Mode, s.Uid, s.Nlink, s.Mtim, content, target, names[:max(n, 0)]))
		return err
	}))
	return lines
}

func TestRevertUndoesEveryChangeAndCopiesNothingElse(t *testing.T) {
	shell := func(script string) func(*testing.T, string) {
		return func(t *testing.T, dir string) { run(t, dir, script) }
	}
	for name, change := range map[string]func(t *testing.T, dir string){
		"a write that keeps size and time": shell("echo 9 >a/deep/er/file; touch -d 2001-02-03 a/deep/er/file"),
		"new entries":                      shell("mkdir -p new/er; touch new/er/file a/deep/file empty/file; mkfifo pipe; chmod 0 new/er"),
		"removals":                         shell("rm -r a/deep link empty"),
		"swapped folders":                  shell("mv a c; mv b a; mv c b"),
		"a link in place of a folder":      shell("mv a/deep elsewhere; ln -s ../still a/deep"),
		"a folder in place of a file":      shell("rm a/file; mkdir a/file"),
		"modes":                            shell("chmod 0 a/deep/er a/deep; chmod 777 a/file ."),
		"a write in a read-only folder":    shell("chmod 644 fixed/file; echo 9 >fixed/file"),
		"a write through a hard link":      shell("echo 9 >>b/twin"),
		"one name of a link moved away":    shell("mv b elsewhere"),
		"a new hard link":                  shell("ln a/file b/another"),
		"extended attributes": func(t *testing.T, dir string) {
			check(t, unix.Setxattr(dir+"/a/file", "user.left", nil, 0), unix.Setxattr(dir+"/a/deep", "user.left", nil, 0))
		},
		"a write through a mapping": func(t *testing.T, dir string) {
			file, err := os.OpenFile(dir+"/a/file", os.O_RDWR, 0)
			check(t, err)
			mapped, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			check(t, err)
			mapped[0]++ // which reads first
			check(t, unix.Munmap(mapped), file.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			from, req, index := indexedCopy(t)
			to := req.Trees[0].To
			untouched := stat(t, to+"/still/file").Ctim
			for range 2 { // the second with the index that the first has left
				change(t, to)
				if name != "modes" && name != "new entries" && slices.Equal(describe(t, to), describe(t, from)) {
					t.Fatal("the change does not show")
				}
				stored, err := index.MarshalBinary()
				if index.UnmarshalBinary(stored[:len(stored)-1]) == nil {
					t.Error("an index that was cut short was read")
				}
				index = new(treecopy.Index)
				check(t, err, index.UnmarshalBinary(stored), index.Revert(t.Context(), req))
				if got, want := describe(t, to), describe(t, from); !slices.Equal(got, want) {
					t.Fatalf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
				}
			}
			if stat(t, to+"/still/file").Ctim != untouched {
				t.Error("a file that had not changed was copied again")
			}
		})
	}
}

func TestRevertRefusesATopThatItCannotRestore(t *testing.T) {
	_, req, index := indexedCopy(t)
	check(t, unix.Setxattr(req.Trees[0].To, "user.left", nil, 0))
	if err := index.Revert(t.Context(), req); err == nil {
		t.Error("it succeeded")
	}
}

func indexedCopy(t *testing.T) (from string, _ treecopy.Request, _ *treecopy.Index) {
	parent := t.TempDir()
	if !treecopy.TracksChanges(parent) {
		rig.Skip(t, "reverting", "the temporary folder is not on ext4, XFS or Btrfs")
	}
	t.Cleanup(func() { check(t, hostfs.RemoveTree(parent)) })
	from = parent + "/from"
	check(t, os.Mkdir(from, 0o755))
	run(t, from, sample)
	to, err := copyInto(t.Context(), from, parent)
	check(t, err)
	req := treecopy.Request{Trees: []treecopy.Tree{{From: from, To: to}}, Scratch: parent + "/scratch"}
	index, _, err := treecopy.NewIndex(t.Context(), req)
	check(t, err)
	return from, req, index
}
