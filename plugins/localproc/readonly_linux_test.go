package localproc_test

import (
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
	s.succeeds("echo kept > file")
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
	if after := must(os.Stat(s.HostPath + "/file"))(t); after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) {
		t.Errorf("the file changed from %v to %v", before, after)
	}
	s.succeeds(`[ "$(cat file)" = kept ] && touch $HOME/new $TMPDIR/new`)

	s.update(m.spec(closed, paths{}))
	for _, line := range changes {
		s.succeeds(line)
	}
	check(t, write())
}

func TestReadOnlyRefusesWritePaths(t *testing.T) {
	m := newMachine(t)
	_, err := m.Review(t.Context(), sdk.ReviewRequest{Spec: m.spec(readOnly, paths{Write: []string{m.home}})})
	wantError(t, err, sdk.CodeInvalid, "move write_paths to read_paths")
}
