package guest

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestMain(m *testing.M) {
	RunIfRequested()
	os.Exit(m.Run())
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t *testing.T, what string, err error, want sdk.Code) {
	t.Helper()
	if got := sdk.CodeOf(err); got != want {
		t.Errorf("%s: got %q (%v), want %q", what, got, err, want)
	}
}

// testGuest is a real guest process, with no confinement.
type testGuest struct {
	sdk.Runtime
	t      *testing.T
	config Config
	cmd    *exec.Cmd
	dir    string // holds the workspace
}

// newGuest prepares a guest with untidy ancestors: it inherits ignored signals,
// a strict umask and a descriptor that it has no use for.
func newGuest(t *testing.T, user string) (g *testGuest, ready *os.File) {
	// Short enough for a socket's path, and open to other users.
	dir := must(filepath.EvalSymlinks(must(os.MkdirTemp("", "guest"))(t)))(t)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o755))
	g = &testGuest{t: t, dir: dir, config: Config{
		ID: dir, Workspace: dir + "/work", User: user, Env: map[string]string{"PATH": "/usr/bin:/bin"},
		SocketPath: dir + "/socket", ReadyFD: 3, StopSignal: syscall.SIGXCPU,
	}}
	check(t, os.Mkdir(g.config.Workspace, 0o755))
	ready, childEnd, err := os.Pipe()
	check(t, err)
	stray := must(os.Open(os.DevNull))(t)
	t.Cleanup(func() { _, _, _ = ready.Close(), childEnd.Close(), stray.Close() })

	launcher := []string{"-c", `trap "" HUP INT PIPE TTOU; umask 077; exec "$@"`, "sh", must(os.Executable())(t)}
	g.cmd = exec.Command("/bin/sh", append(launcher, g.config.Args()...)...)
	g.cmd.Env, g.cmd.ExtraFiles = g.config.Environ(), []*os.File{childEnd, stray}
	return g, ready
}

func startGuest(t *testing.T, user string) *testGuest {
	g, ready := newGuest(t, user)
	check(t, g.cmd.Start())
	t.Cleanup(func() {
		_ = g.cmd.Process.Signal(g.config.StopSignal)
		_ = g.cmd.Wait()
	})
	check(t, g.cmd.ExtraFiles[0].Close())
	check(t, AwaitReady(ready))
	g.Runtime = must(sdk.DialGuest(must(net.Dial("unix", g.config.SocketPath))(t)))(t)
	t.Cleanup(func() { _ = g.Close() })
	return g
}

// exec returns a command's exit code, and its output and errors together.
func (g *testGuest) exec(req sdk.ExecRequest) (int, string) {
	g.t.Helper()
	var stdout, stderr strings.Builder
	req.Stdout, req.Stderr = &stdout, &stderr
	return must(g.Exec(g.t.Context(), req))(g.t).ExitCode, strings.TrimSpace(stdout.String() + stderr.String())
}

func (g *testGuest) sh(line string) string {
	g.t.Helper()
	code, output := g.exec(sdk.ExecRequest{Line: line})
	if code != 0 {
		g.t.Fatalf("%s: exit %d: %s", line, code, output)
	}
	return output
}

func TestGuestThatNobodyAwaitsExits(t *testing.T) {
	g, ready := newGuest(t, "")
	check(t, ready.Close())
	var exit *exec.ExitError
	if err := g.cmd.Run(); !errors.As(err, &exit) || exit.ExitCode() != 1 {
		t.Errorf("got %v, want exit status 1", err)
	}
}

func TestFailureToStartIsReported(t *testing.T) {
	g, ready := newGuest(t, "no-such-user")
	check(t, g.cmd.Start())
	check(t, g.cmd.ExtraFiles[0].Close())
	if err := AwaitReady(ready); err == nil || !strings.Contains(err.Error(), "no-such-user") {
		t.Errorf("got %v, want the user's name", err)
	}
	if g.cmd.Wait() == nil {
		t.Error("the guest exited with status 0")
	}
}

func TestStraySignalsAreIgnored(t *testing.T) {
	g := startGuest(t, "")
	g.sh("for name in HUP INT QUIT ABRT SEGV PIPE ALRM TERM USR1 USR2 TSTP; do kill -s $name $PPID || exit; done")
	g.sh("true")
}
