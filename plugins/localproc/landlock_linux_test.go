package localproc_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

const denied = "Permission denied"

// newLandlockMachine skips unless TestWithoutUserNamespaces, or the host, has
// taken namespaces away.
func newLandlockMachine(t *testing.T) *machine {
	m := newMachine(t)
	if !m.usesLandlock() {
		t.Skip("only for hosts with no user namespaces")
	}
	return m
}

func TestLandlockGuardsFiles(t *testing.T) {
	m := newLandlockMachine(t)
	client, neighbour := m.client(), m.create(closed, paths{})
	neighbour.succeeds("echo theirs > file")
	secrets := []string{writeFile(t, m.home+"/.ssh/key", "key", 0o644), writeFile(t, m.state+"/state.db", "state", 0o644), neighbour.HostPath + "/file"}
	beside := writeFile(t, m.dir+"/beside", "beside", 0o644)
	check(t, os.Chmod(beside, 0o666))

	// Its read_paths hold the home, the state and every sandbox.
	s, control := m.create(closed, paths{Read: []string{m.dir}}), m.create(unconfined, paths{})
	if s.WorkspacePath != s.HostPath {
		t.Errorf("the workspace is %s, and on the host %s", s.WorkspacePath, s.HostPath)
	}
	for _, path := range secrets {
		for _, line := range []string{"cat " + path, "ls " + filepath.Dir(path)} {
			control.succeeds(line)
			s.fails(line, denied)
		}
	}
	s.succeeds("cat " + beside + " && ln -s " + beside + " link")
	control.succeeds("ln -s " + beside + " link")
	before := must(os.Stat(beside))(t)
	changes := []string{
		"echo >> link", "chmod 600 link", "chmod 600 " + beside, "chown $(id -u) link", "touch -c -d @1 link", "ln " + beside + " alias",
		attempt(client, "truncate", beside), attempt(client, "chmod-open", beside), attempt(client, "utimes", beside), attempt(client, "set-xattr", beside),
		"touch " + m.dir + "/new", "rm " + beside,
	}
	for _, line := range changes {
		if code, _ := s.exec(sdk.ExecRequest{Line: line}); code == 0 {
			t.Errorf("%s succeeded", line)
		}
	}
	if after := must(os.Stat(beside))(t); after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) {
		t.Errorf("the file changed from %v to %v", before, after)
	}
	for _, line := range changes {
		control.succeeds(line)
	}
	if _, err := os.ReadFile("/etc/shadow"); err == nil && os.Geteuid() == 0 {
		s.fails("head -c0 /etc/shadow", denied)
	}
}

func TestLandlockLetsOwnFilesChange(t *testing.T) {
	m := newLandlockMachine(t)
	client, shared := m.client(), m.dir+"/shared"
	check(t, os.Mkdir(shared, 0o777))
	check(t, os.Chmod(shared, 0o777))
	s := m.create(closed, paths{Read: []string{client}, Write: []string{shared}})
	for _, dir := range []string{".", "$HOME", "$TMPDIR", shared} {
		got := s.succeeds("cd " + dir + ` && mkdir a && touch a/f && ln -s f a/l && chmod 751 a/f && chown $(id -u) a/f &&
			touch -d @100 a/f && touch -h -d @200 a/l && cp -a a b && mkdir c && tar c b | tar xp -C c && stat -c '%a %Y' c/b/f c/b/l`)
		if got != "751 100\n777 200" {
			t.Errorf("in %s the copies have %q", dir, got)
		}
	}
	s.succeeds(attempt(client, "chmod-open", "a/f") + " && " + attempt(client, "utimes", "a/f"))
	if info := must(os.Stat(s.HostPath + "/a/f"))(t); info.Mode() != 0o600 || !info.ModTime().Equal(time.Unix(7, 9000)) {
		t.Errorf("the file has %v and %v", info.Mode(), info.ModTime())
	}
	s.fails("chmod 600 missing", absent)
	if os.Geteuid() == 0 {
		s.fails("chmod u+s a/f", "not permitted")
	}
}

func TestLandlockGuardsProcessesAndTheKernel(t *testing.T) {
	m := newLandlockMachine(t)
	client := m.client()
	outsider := exec.Command("sleep", "600")
	check(t, outsider.Start())
	t.Cleanup(func() { _, _ = outsider.Process.Kill(), outsider.Wait() })
	pid := outsider.Process.Pid
	segment := must(unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o666))(t)
	t.Cleanup(func() { must(unix.SysvShmCtl(segment, unix.IPC_RMID, nil))(t) })
	terminal, tty, err := pty.Open()
	check(t, err)
	defer terminal.Close()
	defer tty.Close()
	check(t, tty.Chmod(0o666))

	s, control := m.create(closed, paths{Read: []string{client}}), m.create(unconfined, paths{})
	for line, reason := range map[string]string{
		fmt.Sprintf("cat /proc/%d/environ", pid):  denied,
		"echo > " + tty.Name():                    denied,
		attempt(client, "terminal", tty.Name()):   "refused",
		attempt(client, "set-limit", pid):         "refused",
		attempt(client, "shared-memory", segment): "refused",
		attempt(client, "shed-mark", ""):          "refused",
	} {
		control.succeeds(line)
		s.fails(line, reason)
	}
	for _, name := range []string{"trace", "io-uring", "keyring"} {
		t.Run(name, func(t *testing.T) {
			if code, output := control.exec(sdk.ExecRequest{Line: attempt(client, name, pid)}); code != 0 {
				rig.Skip(t, name+" under seccomp", "this host forbids it to all: "+output)
			}
			if code, output := s.exec(sdk.ExecRequest{Line: attempt(client, name, pid)}); code == 0 || !strings.Contains(output, "refused") {
				t.Errorf("exit %d: %s", code, output)
			}
		})
	}
	// The guest may write in /proc, but neither its commands nor its callers.
	const rename = "echo other > /proc/self/comm"
	control.succeeds(rename)
	s.fails(rename, denied)
	s.succeeds("ln -s /proc/self/comm name")
	runtime := must(m.Connect(t.Context(), s.ref))(t)
	defer runtime.Close()
	err = runtime.WriteFile(t.Context(), sdk.WriteRequest{Path: s.HostPath + "/name", Content: strings.NewReader("other")})
	wantError(t, err, sdk.CodeDenied, "may not write there")

	status := s.succeeds("cat /proc/self/status")
	for _, want := range []string{"CapPrm:\t0000000000000000", "NoNewPrivs:\t1"} {
		if !strings.Contains(status, want) {
			t.Errorf("a command's status lacks %q:\n%s", want, status)
		}
	}

	// Signals are confined exactly when the probe says so.
	signal := fmt.Sprintf("kill -CONT %d", pid)
	control.succeeds(signal)
	const admission = "signals are not confined"
	warnings := strings.Join(must(m.Review(t.Context(), sdk.ReviewRequest{Spec: m.spec(closed, paths{})}))(t).Warnings, "\n")
	code, _ := s.exec(sdk.ExecRequest{Line: signal})
	if admitted := strings.Contains(warnings, admission); admitted != (code == 0) || admitted != strings.Contains(m.levels().Detail, admission) {
		t.Errorf("a signal gave exit %d, with the warnings %q and the detail %q", code, warnings, m.levels().Detail)
	}
	if os.Getenv(abiVariable) == "4" && code != 0 {
		t.Error("the cap on the ABI had no effect")
	}
}

func TestLandlockProtectsTheGuest(t *testing.T) {
	m := newLandlockMachine(t)
	client := m.client()
	s := m.create(closed, paths{Read: []string{client}})
	s.succeeds("sleep 600 & echo $! > pid")
	s.succeeds("kill -KILL $(cat pid)")
	s.fails("kill -KILL $PPID", "not permitted")
	s.fails("cat /proc/$PPID/environ", denied)
	s.fails(attempt(client, "trace", s.guestPID()), "refused")
	if !strings.Contains(m.levels().Detail, "signals") {
		s.succeeds(`for thread in $(ls /proc/$PPID/task); do ! kill -KILL $thread || exit; done; [ -n "$thread" ]`)
	}
	alive := s.startDaemon()
	check(t, unix.Kill(s.guestPID(), unix.SIGKILL))
	must(m.Wait(t.Context(), s.ref))(t)
	if !alive() {
		t.Fatal("the daemon did not outlive its guest")
	}
	check(t, m.Destroy(t.Context(), sdk.DestroyRequest{Ref: s.ref}))
	if alive() {
		t.Error("the daemon outlived its sandbox")
	}
}

func TestLandlockLeavesRootOrSaysSo(t *testing.T) {
	m := newLandlockMachine(t)
	warnings := strings.Join(must(m.Review(t.Context(), sdk.ReviewRequest{Spec: m.spec(closed, paths{})}))(t).Warnings, "\n")
	uid := m.create(closed, paths{}).succeeds("id -u")
	canLeave := os.Lchown(writeFile(t, m.dir+"/file", "", 0o644), 65534, 65534) == nil
	if (uid == "0") != strings.Contains(warnings, "uid 0") || canLeave && uid == "0" {
		t.Errorf("commands run as uid %s, with the warnings %q", uid, warnings)
	}
}

func TestLandlockDeclinesWhatNeedsNamespaces(t *testing.T) {
	host := must(newLandlockMachine(t).Probe(t.Context()))(t)
	for _, capability := range []sdk.Capability{sdk.CapNetworkAllowlist, sdk.CapMount, sdk.CapServices, sdk.CapDial, sdk.CapPorts, sdk.CapLinks, sdk.CapCaches} {
		wantError(t, host.Require(capability), sdk.CodeUnsupported, "use the Docker backend, or run ")
	}
}
