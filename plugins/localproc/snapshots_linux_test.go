package localproc_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// The guest is asked directly, so that the test decides how long the freeze lasts.
func TestSnapshotFreezeEndsWithItsConnectionAndNoShellNotices(t *testing.T) {
	t.Parallel()
	s := newMachine(t).create(closed, paths{})
	s.succeeds(`bash -c 'set -m; sh -c "while [ ! -e done ]; do printf x >>beats; done"; echo $? >status' >/dev/null 2>&1 &`)
	beats := func() int { content, _ := os.ReadFile(s.HostPath + "/beats"); return len(content) }
	await := func(what string, holds func() bool) {
		t.Helper()
		for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
			if time.Since(began) > time.Minute {
				t.Fatalf("gave up waiting for %s", what)
			}
		}
	}
	for range 10 {
		before := beats()
		await("the writer", func() bool { return beats() > before })
		conn := must(hostfs.Dial(s.HostPath + ".d" + "/socket"))(t)
		inside := must(sdk.DialGuest(conn))(t)
		check(t, inside.(sdk.Freezer).Freeze(t.Context()))
		before = beats()
		brief, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
		err := inside.MakeDir(brief, sdk.PathRequest{Path: "late"})
		if cancel(); err == nil || beats() != before {
			t.Fatalf("while it was held, a write gave %v and the writer added %d bytes", err, beats()-before)
		}
		check(t, conn.Close()) // as when the plugin is killed
		_ = inside.Close()
	}
	if got := s.succeeds("touch done; until [ -s status ]; do sleep 0.01; done; cat status"); got != "0" {
		t.Errorf("the shell saw its job end with %s", got)
	}
}

const diskVariable = "SBX_TEST_DISK"

// TestSnapshotsSurviveAPowerCut runs itself again in a mount namespace, on
// a file system whose disk is a file. A copy of that has only what was flushed.
func TestSnapshotsSurviveAPowerCut(t *testing.T) {
	if dir := os.Getenv(diskVariable); dir != "" {
		cutPower(t, dir, true)
		cutPower(t, dir, false) // as for a cached setup
		return
	}
	t.Parallel()
	dir := t.TempDir()
	const script = `cd "$1" && mkdir live after && truncate -s 32M disk && mkfs.ext4 -q disk && mount -o loop,commit=600 disk live &&
		echo mounted && exec "$0" -test.v -test.run="^$2\$"`
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script, must(os.Executable())(t), dir, t.Name())
	cmd.Env = append(os.Environ(), diskVariable+"="+dir, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	switch output, err := cmd.CombinedOutput(); {
	case os.Geteuid() != 0:
		t.Skip("needs root")
	case !bytes.Contains(output, []byte("mounted\n")):
		rig.Skip(t, "a power cut", "needs a loop device and mkfs.ext4: "+strings.TrimSpace(string(output)))
	case err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name())):
		t.Fatalf("%v\n%s", err, output)
	}
}

func cutPower(t *testing.T, dir string, durable bool) {
	m := newMachine(t)
	m.state = dir + "/live"
	m = m.changed(func(*exec.Cmd) {})
	s := m.create(unconfined, paths{})
	s.succeeds("echo saved >file")
	made := must(m.Snapshot(t.Context(), sdk.SnapshotRequest{Ref: s.ref, ID: newRef().ID, Durable: durable}))(t)
	if output, err := exec.Command("sh", "-c", `cd "$0" && rm -f cut && cp disk cut && mount -o loop cut after`, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	m = &machine{t: t, dir: m.dir, home: m.home, state: dir + "/after"}
	if got := m.changed(func(*exec.Cmd) {}).copyOf(made, unconfined).succeeds("cat file"); got != "saved" {
		t.Errorf("with Durable %t, got %q", durable, got)
	}
}
