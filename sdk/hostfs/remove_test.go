package hostfs_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// nest makes a tree that is deeper than any path, with a file and a link at each level.
func nest(t *testing.T, top, linked string) {
	t.Helper()
	at, err := os.OpenRoot(top)
	for i := 0; i < 300 && err == nil; i++ {
		const name = "a-folder-with-a-long-name"
		parent := at
		if err = errors.Join(at.Mkdir(name, 0o700), at.WriteFile("file", nil, 0o400), at.Symlink(linked, "link")); err == nil {
			at, err = parent.OpenRoot(name)
		}
		_ = parent.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	_ = at.Close()
}

func TestRemovesATreeDeeperThanTheLimitOnOpenFiles(t *testing.T) {
	var usual syscall.Rlimit
	if err := errors.Join(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual), syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: usual.Max})); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual) }()
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	if err := root.MkdirAll("outside/kept", 0o700); err != nil {
		t.Fatal(err)
	}
	for name, remove := range map[string]func() error{
		"RemoveTree": func() error { return hostfs.RemoveTree(filepath.Join(dir, "tree")) },
		"RemoveIn":   func() error { return hostfs.RemoveIn(root, "tree") },
	} {
		if err := root.Mkdir("tree", 0o700); err != nil {
			t.Fatal(err)
		}
		nest(t, filepath.Join(dir, "tree"), filepath.Join(dir, "outside"))
		if err := errors.Join(remove(), remove()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if _, err := root.Lstat("tree"); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s left the tree: %v", name, err)
		}
	}
	for _, name := range []string{".", "..", "outside/..", "../" + filepath.Base(dir)} {
		if hostfs.RemoveIn(root, name) == nil {
			t.Errorf("%q was not refused", name)
		}
	}
	if _, err := root.Lstat("outside/kept"); err != nil {
		t.Error(err)
	}
}
