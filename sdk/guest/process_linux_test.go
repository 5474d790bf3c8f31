package guest

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestCommandsStartClean(t *testing.T) {
	g := startGuest(t, "")
	_, status := g.exec(sdk.ExecRequest{Argv: []string{"cat", "/proc/self/status"}})
	for _, want := range []string{"Umask:\t0022", "SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000"} {
		if !strings.Contains(status, want) {
			t.Errorf("the status lacks %q:\n%s", want, status)
		}
	}
	if got := g.sh("ls /proc/$$/fd; true"); got != "0\n1\n2" {
		t.Errorf("open descriptors: %q", got)
	}
}

func alive(pid string) bool {
	number, _ := strconv.Atoi(pid)
	p, ok := readProcess(number)
	return ok && !p.dead
}

// escapees start children that each keep only one tie to the command, and
// print their pids once they have cut the others.
var escapees = []string{
	`(setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' &)`,         // the tag
	`(prlimit --locks=5: sh -c 'echo $$; exec sleep 600' &)`,           // the session
	`prlimit --locks=5: setsid sh -c 'echo $$; exec sleep 600' & true`, // the parent
}

// startEscapees returns once they run. The channel gets the outcome of Exec.
func (g *testGuest) startEscapees(signals <-chan sdk.Signal) (pids []string, ended <-chan error) {
	reader, writer := io.Pipe()
	result := make(chan error, 1)
	go func() {
		_, err := g.Exec(g.t.Context(), sdk.ExecRequest{Line: strings.Join(escapees, "\n") + "\nwait", Stdout: writer, Stderr: writer, Signals: signals})
		writer.CloseWithError(err)
		result <- err
	}()
	for lines := bufio.NewScanner(reader); len(pids) < len(escapees); pids = append(pids, lines.Text()) {
		if !lines.Scan() || !alive(lines.Text()) {
			g.t.Fatalf("a child did not start: %q, %v", lines.Text(), lines.Err())
		}
	}
	return pids, result
}

func wantDead(t *testing.T, pids ...string) {
	t.Helper()
	for _, pid := range pids {
		if alive(pid) {
			t.Errorf("process %s lives on", pid)
		}
	}
}

func TestKillAllLeavesNothingToReap(t *testing.T) {
	g := startGuest(t, "")
	pids, ended := g.startEscapees(nil)
	check(t, g.KillAll(t.Context()))
	for _, pid := range pids {
		if _, err := os.Stat("/proc/" + pid); err == nil {
			t.Errorf("process %s is still listed", pid)
		}
	}
	check(t, <-ended)
	g.sh("true")
}

func TestKillTakesTheTreeAndNoMore(t *testing.T) {
	g := startGuest(t, "")
	bystander := g.sh("sleep 600 & echo $!")
	signals := make(chan sdk.Signal, 1)
	pids, ended := g.startEscapees(signals)
	signals <- sdk.SignalKill
	check(t, <-ended)
	wantDead(t, pids...)
	if !alive(bystander) {
		t.Error("another command's child was killed")
	}
}

func TestStopSignalEndsEverything(t *testing.T) {
	g := startGuest(t, "")
	pids, ended := g.startEscapees(nil)
	check(t, g.cmd.Process.Signal(g.config.StopSignal))
	check(t, g.cmd.Wait())
	wantDead(t, pids...)
	wantCode(t, "the running command", <-ended, sdk.CodeDied)
}

func TestSweepFindsWhatAKilledGuestLeft(t *testing.T) {
	g, other := startGuest(t, ""), startGuest(t, "")
	const daemon = "(setsid sleep 600 & echo $!)"
	orphan, bystander := g.sh(daemon), other.sh(daemon)
	check(t, g.cmd.Process.Kill())
	_ = g.cmd.Wait()
	if !alive(orphan) {
		t.Fatal("nothing was left to sweep")
	}
	check(t, Sweep(g.config.ID))
	wantDead(t, orphan)
	if !alive(bystander) {
		t.Error("another sandbox's process was killed")
	}
}

func TestRootGuestActsAsItsUser(t *testing.T) {
	if os.Geteuid() != 0 {
		_, err := startGuest(t, "").Exec(t.Context(), sdk.ExecRequest{Line: "true", User: "0"})
		wantCode(t, "another user, when not root", err, sdk.CodeUnsupported)
		return
	}
	g := startGuest(t, "4321:8765")
	check(t, g.WriteFile(t.Context(), sdk.WriteRequest{Path: "dir/file", Content: strings.NewReader("x")}))
	if got := g.sh("{ id -u; id -G; stat -c %u:%g . dir dir/file; } > /dev/stdout"); got != "4321\n8765"+strings.Repeat("\n4321:8765", 3) {
		t.Errorf("got %q", got)
	}
	if _, got := g.exec(sdk.ExecRequest{Line: "umask 027; touch private; echo $USER $HOME", User: "root"}); got != "root /root" {
		t.Errorf("as root: %q", got)
	}
	check(t, g.ReadFile(t.Context(), sdk.ReadRequest{Path: "dir/file", To: io.Discard}))
	wantCode(t, "root's file", g.ReadFile(t.Context(), sdk.ReadRequest{Path: "private", To: io.Discard}), sdk.CodeDenied)
	_, err := g.Exec(t.Context(), sdk.ExecRequest{Line: "true", User: "no-such-user"})
	wantCode(t, "an unknown user", err, sdk.CodeInvalid)
}

func TestMagicLinksAreNotFollowed(t *testing.T) {
	g := startGuest(t, "")
	// Only the kernel can follow this link, since the file has no name.
	link := "/proc/" + g.sh("echo content > file; exec 3< file; rm file; sleep 600 & echo $!") + "/fd/3"
	g.sh("cat " + link)
	wantCode(t, link, g.ReadFile(t.Context(), sdk.ReadRequest{Path: link, To: io.Discard}), sdk.CodeNotFound)
}

func TestMoveAcrossMounts(t *testing.T) {
	g := startGuest(t, "")
	elsewhere := must(os.MkdirTemp("/dev/shm", "guest"))(t)
	t.Cleanup(func() { check(t, os.RemoveAll(elsewhere)) })
	g.sh("mkdir dir; echo content > dir/file")
	check(t, g.Move(t.Context(), sdk.MoveRequest{From: "dir", To: elsewhere + "/new/name"}))
	if got := g.sh("ls -A; cd " + elsewhere + "/new; ls -A; cat name/file"); got != "name\ncontent" {
		t.Errorf("got %q", got)
	}
}
