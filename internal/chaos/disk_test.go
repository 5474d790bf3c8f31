//go:build linux

package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

func smallDisk(t *testing.T) string {
	if os.Getenv("SBX_RIG") == "" {
		rig.Skip(t, "a small disk", "not in the rig: run 'make test'")
	}
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=2m,mode=700"); err != nil {
		rig.Skip(t, "a small disk", "mounting one needs root")
	}
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	return disk
}

// TestFullDisk leaves a little less room each time, so that the disk fills at a
// different write of the apply.
func TestFullDisk(t *testing.T) {
	disk := smallDisk(t)
	w := newWorld(t, disk)
	filler := filepath.Join(disk, "filler")
	fillLeaving := func(room int64) {
		if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		info, err := os.Stat(filler)
		w.check(err)
		w.check(os.Truncate(filler, info.Size()-room))
	}

	change := []string{"--var", "word=two", "--var", "level=readonly", "--var", "base=2"}
	failures := 0
	for room := int64(0); ; room += 16 << 10 {
		w.must("apply", "--auto-approve")
		w.must("exec", "box", "-c", "echo $SBX_SANDBOX_ID > mine")
		fillLeaving(room)
		output, err := w.command(append([]string{"apply", "--auto-approve"}, change...)...).CombinedOutput()
		w.doing = "after this apply on a full disk:\n" + string(output)
		w.check(os.Remove(filler))

		w.must(append([]string{"apply", "--auto-approve"}, change...)...)
		if got := w.must("exec", "box", "-c", `[ "$(cat mine)" = $SBX_SANDBOX_ID ] && cat word`); strings.TrimSpace(got) != "two" {
			t.Fatalf("%s\nthe sandbox has %q", w.doing, got)
		}
		w.expectSandboxes(3)

		fillLeaving(room)
		_ = w.command("destroy", "--auto-approve").Run() // it may fail, but must forget nothing that is left
		w.check(os.Remove(filler))
		w.must("destroy", "--auto-approve")
		w.expectNothingLeft()
		if err == nil {
			break
		}
		failures++
	}
	if t.Logf("%d applies met a full disk", failures); failures < 3 {
		t.Error("too few for the test to prove anything")
	}
}

func TestWorkThatDoesNotFitOnTheDisk(t *testing.T) {
	w := newWorld(t, smallDisk(t))
	w.must("apply", "--auto-approve")
	w.must("exec", "box", "-c", "head -c 1200000 /dev/urandom >large")
	output, err := w.command("apply", "--auto-approve", "--replace", "box").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "no space left") {
		t.Fatalf("the replacement gave %v:\n%s", err, output)
	}
	w.must("exec", "box", "--", "test", "-s", "large")

	output, err = w.command("destroy", "--auto-approve").CombinedOutput()
	if err != nil || !strings.Contains(string(output), "could not save large") {
		t.Fatalf("the destroy gave %v:\n%s", err, output)
	}
	w.expectNothingLeft()
}
