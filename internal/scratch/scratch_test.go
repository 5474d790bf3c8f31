package scratch

import (
	"os"
	"path/filepath"
	"testing"
)

func TestNewRemovesOnlyFoldersThatNobodyHolds(t *testing.T) {
	parent := t.TempDir()
	folder := func() *Folder {
		f, err := New(t.Context(), parent)
		if err != nil {
			t.Fatal(err)
		}
		return f
	}
	live, dead, foreign := folder(), folder(), filepath.Join(parent, "other")
	if err := os.Mkdir(foreign, 0o700); err != nil {
		t.Fatal(err)
	}
	dead.hold.Release() // as the kernel does for a process that is killed
	if err := folder().Remove(); err != nil {
		t.Fatal(err)
	}
	left, _ := filepath.Glob(parent + "/*")
	if len(left) != 2 || left[0] != foreign || left[1] != live.Path {
		t.Errorf("left %q, want %s and %s", left, foreign, live.Path)
	}
}
