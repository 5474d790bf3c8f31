package localproc_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

// stoppedWithWork returns a stopped sandbox with a file in its workspace and one in /tmp.
func (m *machine) stoppedWithWork(shown paths) sandbox {
	s := m.create(closed, shown)
	s.succeeds("printf work >file; printf temporary >/tmp/file; ln -s /etc/hostname host")
	must(m.Stop(m.t.Context(), s.ref))(m.t)
	return s
}

func (m *machine) read(ref sdk.Ref, name string) (string, error) {
	files, err := m.ConnectFiles(m.t.Context(), ref)
	if err != nil {
		return "", err
	}
	defer files.Close()
	var content strings.Builder
	err = files.ReadFile(m.t.Context(), sdk.ReadRequest{Path: name, To: &content})
	return content.String(), err
}

func (m *machine) wantRead(ref sdk.Ref, name, want string) {
	m.t.Helper()
	if got, err := m.read(ref, name); got != want || err != nil {
		m.t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func TestFilesSurviveWhatTheHostLoses(t *testing.T) {
	m := newNamespacesMachine(t)
	tool := writeFile(t, m.dir+"/tools/tool", "tool", 0o644)
	s := m.stoppedWithWork(paths{Read: []string{tool}})
	m.wantRead(s.ref, tool, "tool")
	check(t, os.Remove(tool))
	m.wantRead(s.ref, "/tmp/file", "temporary")

	wantOnlyTheWorkspace := func(m *machine) {
		t.Helper()
		m.wantRead(s.ref, "file", "work")
		wantError(t, errorOf(m.read(s.ref, "/etc/hostname")), sdk.CodeDenied, "only this sandbox's workspace")
		wantError(t, errorOf(m.read(s.ref, "host")), sdk.CodeDenied, "leaves the workspace")
	}
	if os.Geteuid() != 0 { // under root, the sandbox's uid is not mapped on that host
		wantOnlyTheWorkspace(m.changed(func(cmd *exec.Cmd) { withoutNamespaces(cmd, ordinaryUser) }))
	}
	check(t, os.Truncate(s.HostPath+".d/spec.json", 0)) // as a power cut can
	wantOnlyTheWorkspace(m)

	check(t, os.RemoveAll(s.HostPath))
	wantError(t, errorOf(m.read(s.ref, "file")), sdk.CodeDied, "was removed")
}

func TestReaderEndsWithAKilledPlugin(t *testing.T) {
	m := newNamespacesMachine(t)
	s := m.stoppedWithWork(paths{})
	var plugin *exec.Cmd
	files := must(m.changed(func(cmd *exec.Cmd) { plugin = cmd }).ConnectFiles(t.Context(), s.ref))(t)
	must(files.Stat(t.Context(), sdk.StatRequest{Path: "file"}))(t)
	readers := func() (count int) {
		for _, mounts := range must(filepath.Glob("/proc/[0-9]*/mountinfo"))(t) {
			if table, _ := os.ReadFile(mounts); strings.Contains(string(table), s.ID) { // it may have exited
				count++
			}
		}
		return count
	}
	if count := readers(); count != 1 {
		t.Fatalf("%d processes have the sandbox's mounts, want its reader alone", count)
	}
	check(t, plugin.Process.Kill())
	for deadline := time.Now().Add(30 * time.Second); readers() > 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the reader has outlived its plugin")
		}
	}
}

func TestFilesAreReadOnAFullDiskUnderRoot(t *testing.T) {
	m := newNamespacesMachine(t)
	if err := unix.Mount("tmpfs", m.state, "tmpfs", 0, "size=256k,nr_inodes=64,mode=755"); err != nil {
		rig.Skip(t, "localproc on a full disk", "needs root, to mount a small one")
	}
	t.Cleanup(func() { check(t, unix.Unmount(m.state, unix.MNT_DETACH)) })
	s := m.stoppedWithWork(paths{})
	for name := m.state + "/filler"; ; name += "x" {
		file, err := os.Create(name)
		if err != nil {
			break
		}
		_, _ = file.Write(make([]byte, 256<<10)) // it is meant not to fit
		check(t, file.Close())
	}
	m.wantRead(s.ref, "file", "work")
	m.wantRead(s.ref, "/tmp/file", "temporary")
}
