package localproc_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestUpdateSealsAndOpensTheWorkspace(t *testing.T) {
	m := newMachine(t)
	s := m.create(open, paths{})
	changes := []string{"echo more >> file", "touch new", "chmod 600 file", "touch -c -d @1 file", "mkdir dir && rmdir dir"}
	write := func() error {
		runtime := must(m.Connect(t.Context(), s.ref))(t)
		defer runtime.Close()
		return runtime.WriteFile(t.Context(), sdk.WriteRequest{Path: "written", Content: strings.NewReader("x")})
	}
	// An archive of one existing folder asks for nothing but a mode and a time.
	upload := func() error {
		var content bytes.Buffer
		archive := tar.NewWriter(&content)
		check(t, errors.Join(archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "folder/", Mode: 0o700}), archive.Close()))
		runtime := must(m.Connect(t.Context(), s.ref))(t)
		defer runtime.Close()
		return runtime.Upload(t.Context(), sdk.UploadRequest{Dir: ".", Archive: &content})
	}
	s.succeeds("echo kept > file; mkdir folder")
	alive := s.startDaemon()

	s.update(m.spec(readOnly, paths{}))
	if alive() {
		t.Error("a process that could write the workspace outlived the update")
	}
	before := must(os.Stat(s.HostPath + "/file"))(t)
	for _, line := range changes {
		if code, _ := s.exec(sdk.ExecRequest{Line: line}); code == 0 {
			t.Errorf("%s succeeded in a read-only workspace", line)
		}
	}
	wantError(t, write(), sdk.CodeDenied, "written")
	wantError(t, upload(), sdk.CodeDenied, "copying into")
	if after := must(os.Stat(s.HostPath + "/file"))(t); after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) {
		t.Errorf("the file changed from %v to %v", before, after)
	}
	s.succeeds(`[ "$(cat file)" = kept ] && touch $HOME/new $TMPDIR/new`)

	s.update(m.spec(closed, paths{}))
	for _, line := range changes {
		s.succeeds(line)
	}
	check(t, errors.Join(write(), upload()))
}

func TestReadOnlyRefusesWritePaths(t *testing.T) {
	m := newMachine(t)
	_, err := m.Review(t.Context(), sdk.ReviewRequest{Spec: m.spec(readOnly, paths{Write: []string{m.home}})})
	wantError(t, err, sdk.CodeInvalid, "move write_paths to read_paths")
}
