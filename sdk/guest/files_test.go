package guest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestPaths(t *testing.T) {
	g := startGuest(t, "")
	g.sh(`mkdir -p a/b; touch a/file ../outside; mkfifo fifo; ln -s loop loop; ln -s a/b deep
		ln -s "$PWD/a" absolute; ln -s .. up; ln -s ../nothing dangling; ln -s / top`)
	for path, want := range map[string]sdk.Code{
		"a/file":                           "",
		"absolute/file":                    "",
		"deep/../file":                     "", // ".." applies to the link's target
		g.dir + "/outside":                 "",
		g.config.Workspace + "/up/outside": "",
		"../outside":                       sdk.CodeDenied,
		"../work/a/file":                   sdk.CodeDenied,
		"missing/../../outside":            sdk.CodeDenied,
		"up/outside":                       sdk.CodeDenied,
		"dangling":                         sdk.CodeDenied,
		"top/etc/passwd":                   sdk.CodeDenied,
		"missing":                          sdk.CodeNotFound,
		"a":                                sdk.CodeInvalid,
		"a/file/below":                     sdk.CodeInvalid,
		"fifo":                             sdk.CodeInvalid,
		"loop":                             sdk.CodeInvalid,
	} {
		wantCode(t, path, g.ReadFile(t.Context(), sdk.ReadRequest{Path: path, To: io.Discard}), want)
	}
	_, err := g.ReadDir(t.Context(), sdk.PathRequest{Path: "fifo"})
	wantCode(t, "listing a FIFO", err, sdk.CodeInvalid)
	wantCode(t, "uploading to a FIFO", g.Upload(t.Context(), sdk.UploadRequest{Dir: "fifo", Archive: &bytes.Buffer{}}), sdk.CodeInvalid)
}

func TestWriteThatIsCutOffKeepsTheOldFile(t *testing.T) {
	g := startGuest(t, "")
	g.sh("echo old > file")
	content := io.MultiReader(strings.NewReader("new"), iotest.ErrReader(errors.New("cut off")))
	if g.WriteFile(t.Context(), sdk.WriteRequest{Path: "file", Content: content}) == nil {
		t.Error("the write succeeded")
	}
	if got := g.sh("cat file"); got != "old" {
		t.Errorf("the file holds %q", got)
	}
}

// failingAtEnd stands in for a disk that fills up.
type failingAtEnd struct{ *strings.Reader }

func (r failingAtEnd) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if r.Len() == 0 {
		err = syscall.ENOSPC
	}
	return n, err
}

func TestOverwriteThatCannotGrowKeepsTheOldContent(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(name, []byte("old"), 0o600))
	file := must(os.OpenFile(name, os.O_WRONLY, 0))(t)
	defer file.Close()
	if err := overwrite(file, 3, failingAtEnd{strings.NewReader("new and longer")}, 100); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v, want a full disk", err)
	}
	if got := string(must(os.ReadFile(name))(t)); got != "old" {
		t.Errorf("the file holds %q", got)
	}
}

func TestRemove(t *testing.T) {
	g := startGuest(t, "")
	g.sh("mkdir full empty; touch full/file; ln -s full link; ln -s .. up")
	remove := func(mode sdk.RemoveMode, paths ...string) error {
		return g.Remove(t.Context(), sdk.RemoveRequest{Paths: paths, Mode: mode})
	}
	for _, path := range []string{".", "full/..", g.config.Workspace, g.dir} {
		wantCode(t, path, remove(sdk.RemoveTree, path), sdk.CodeInvalid)
	}
	wantCode(t, "a folder with contents", remove(sdk.RemoveSingle, "full"), sdk.CodeInvalid)
	check(t, remove(sdk.RemovePrune, "link/file", "up/socket", "missing", "full/file/below", "full", "empty", "up"))
	check(t, remove(sdk.RemoveTree, "link/"))
	if got := g.sh("ls . full; test -S ../socket"); got != ".:\nfull\n\nfull:\nfile" {
		t.Errorf("left: %q", got)
	}
}
