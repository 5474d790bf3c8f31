package remote_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/remote"
)

func TestMain(m *testing.M) {
	remote.RunIfRequested()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[V any](value V, err error) func(*testing.T) V {
	return func(t *testing.T) V {
		t.Helper()
		check(t, err)
		return value
	}
}

func errorOf[V any](_ V, err error) error { return err }

func wantError(t *testing.T, err error, code sdk.Code, text string) {
	t.Helper()
	if sdk.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %q: %v; want %q, and %q in it", sdk.CodeOf(err), err, code, text)
	}
}

func wantEntries(t *testing.T, dir string, count int) {
	t.Helper()
	if entries := must(os.ReadDir(dir))(t); len(entries) != count {
		t.Errorf("%s has %v, want %d entries", dir, entries, count)
	}
}

func shell(ctx context.Context, home, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "sh", "-c", line)
	cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "PATH=" + home + "/bin:/usr/bin:/bin", "GORACE=atexit_sleep_ms=0"}
	return cmd
}

// decoded returns text, and all that it holds in base64.
func decoded(text string) string {
	all := []string{text}
	for _, word := range regexp.MustCompile(`[A-Za-z0-9+/]{16,}=*`).FindAllString(text, -1) {
		plain, _ := base64.StdEncoding.DecodeString(word)
		all = append(all, string(plain))
	}
	return strings.Join(all, "\n")
}

// machine is a home on this one, whose login prints a greeting.
type machine string

const greeting = "printf 'Welcome'; "

func newMachine(t *testing.T) machine {
	t.Parallel()
	return machine(t.TempDir())
}

func (m machine) path(name string) string { return filepath.Join(string(m), name) }

func (m machine) stream(ctx context.Context, command remote.Command, streams remote.Streams) error {
	cmd := shell(ctx, string(m), greeting+"exec "+command.Line)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = streams.Stdin, streams.Stdout, streams.Stderr
	return cmd.Run()
}

func (m machine) buffer(ctx context.Context, command remote.Command) (string, error) {
	output, err := shell(ctx, string(m), greeting+"exec "+command.Line).Output()
	return string(output), err
}

var (
	ref    = sdk.Ref{ID: "box", Owner: "me"}
	inRoot = remote.Options{Root: "root"}
)

func create(t *testing.T, b *remote.Backend, ref sdk.Ref, lifetime sdk.Lifetime) sdk.Sandbox {
	t.Helper()
	if testing.Short() {
		t.Skip("sends the guest")
	}
	t.Cleanup(func() { check(t, b.Destroy(context.WithoutCancel(t.Context()), sdk.DestroyRequest{Ref: ref})) })
	return must(b.Create(t.Context(), sdk.CreateRequest{Ref: ref, Spec: sdk.Spec{Lifetime: lifetime}}))(t)
}

func connect(t *testing.T, b *remote.Backend) sdk.Runtime {
	t.Helper()
	runtime := must(b.Connect(t.Context(), ref))(t)
	t.Cleanup(func() { _ = runtime.Close() })
	return runtime
}

func TestOnlyCreateChangesTheMachine(t *testing.T) {
	m, ctx := newMachine(t), t.Context()
	const root = `it's "$(my)" \n root`
	b := must(remote.Streaming(m.stream, remote.Options{Root: "~/" + root}))(t)
	if host := must(b.Probe(ctx))(t); !strings.HasSuffix(host.Scope, ":"+m.path(root)) {
		t.Errorf("the scope is %q", host.Scope)
	}
	check(t, errors.Join(errorOf(b.List(ctx, sdk.ListRequest{Owner: "me"})), b.Destroy(ctx, sdk.DestroyRequest{Ref: ref})))
	wantError(t, errorOf(b.Inspect(ctx, ref)), sdk.CodeNotFound, "box")
	wantError(t, errorOf(b.Connect(ctx, ref)), sdk.CodeDied, "box")
	wantEntries(t, string(m), 0)

	if sandbox := create(t, b, ref, sdk.Lifetime{}); sandbox.WorkspacePath != m.path(root+"/sandboxes/box/workspace") {
		t.Errorf("the workspace is %q", sandbox.WorkspacePath)
	}
	wantEntries(t, string(m), 1)
}

func TestDeadGuestAndBrokenStreamDiffer(t *testing.T) {
	m := newMachine(t)
	var latest atomic.Pointer[context.CancelFunc]
	b := must(remote.Streaming(func(ctx context.Context, command remote.Command, streams remote.Streams) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		latest.Store(&cancel)
		return m.stream(ctx, command, streams)
	}, inRoot))(t)
	sandbox := create(t, b, ref, sdk.Lifetime{})
	interrupted := func(by func()) error {
		return errorOf(connect(t, b).Exec(t.Context(), sdk.ExecRequest{Line: "sleep 1000", Started: by}))
	}
	wantError(t, interrupted(func() { (*latest.Load())() }), sdk.CodeUnavailable, "still running")

	pid := must(guestOf(sandbox))(t)
	wantError(t, interrupted(func() { _ = syscall.Kill(pid, syscall.SIGKILL) }), sdk.CodeDied, "")
	if got := must(b.Inspect(t.Context(), ref))(t); got.Status != sdk.StatusStopped || got.Cause != "" {
		t.Errorf("with its guest killed, it is %+v", got)
	}

	// A sandbox outlives the guest's file, as after the plugin is upgraded.
	check(t, os.RemoveAll(m.path("root/programs")))
	check(t, errorOf(b.Start(t.Context(), ref)))
	check(t, errorOf(connect(t, b).Exec(t.Context(), sdk.ExecRequest{Line: "true"})))
}

func TestCreateThatArrivesAfterItsDestroyMakesNothing(t *testing.T) {
	m := newMachine(t)
	direct := must(remote.Streaming(m.stream, inRoot))(t)
	create(t, direct, sdk.Ref{ID: "other", Owner: "me"}, sdk.Lifetime{})
	calls := 0
	slow := must(remote.Streaming(func(ctx context.Context, command remote.Command, streams remote.Streams) error {
		if calls++; calls == 2 {
			check(t, direct.Destroy(ctx, sdk.DestroyRequest{Ref: ref, Unsettled: true}))
		}
		return m.stream(ctx, command, streams)
	}, inRoot))(t)
	wantError(t, errorOf(slow.Create(t.Context(), sdk.CreateRequest{Ref: ref})), sdk.CodeUnavailable, "was destroyed")
	wantEntries(t, m.path("root/sandboxes"), 1)
	wantEntries(t, m.path("root/tickets"), 0)
}

func TestTunnelSurvivesFailedCallsAndHidesItsData(t *testing.T) {
	m := newMachine(t)
	var mu sync.Mutex
	var log []string // nil until calls are to fail
	b := must(remote.Buffered(func(ctx context.Context, command remote.Command) (string, error) {
		output, err := m.buffer(ctx, command)
		mu.Lock()
		defer mu.Unlock()
		if log == nil {
			return output, err
		}
		switch log = append(log, command.Line+" "+output); len(log) % 7 {
		case 2:
			return "", errors.New("502 Bad Gateway")
		case 5:
			return output[:len(output)-9], nil
		}
		return output, err
	}, remote.Options{Root: "root", MaxOutput: 64 << 10}))(t)
	create(t, b, ref, sdk.Lifetime{})
	runtime := connect(t, b)
	mu.Lock()
	log = []string{}
	mu.Unlock()

	secret, sent := rand.Text(), must(io.ReadAll(io.LimitReader(rand.Reader, 1<<20)))(t)
	var got bytes.Buffer
	check(t, runtime.SetSecrets(t.Context(), sdk.SetSecretsRequest{Secrets: map[string]string{"TOKEN": secret}}))
	check(t, errorOf(runtime.Exec(t.Context(), sdk.ExecRequest{Line: `printf %s "$TOKEN"; cat`, Secrets: []string{"TOKEN"}, Stdin: bytes.NewReader(sent), Stdout: &got})))
	if got.String() != secret+string(sent) {
		t.Errorf("%d bytes came back, and differ from the %d that were sent", got.Len(), len(secret)+len(sent))
	}
	mu.Lock()
	defer mu.Unlock()
	// The operation's name shows that the search sees into requests.
	if seen := decoded(strings.Join(log, "\n")); strings.Contains(seen, secret) || !strings.Contains(seen, "receive") {
		t.Error("the calls show the secret, or could not be read")
	}
	log = nil
}

func TestExpiredSandboxesAndLeftoversAreCollected(t *testing.T) {
	m, ctx := newMachine(t), t.Context()
	b := must(remote.Streaming(m.stream, inRoot))(t)
	stopped := sdk.Ref{ID: "stopped", Owner: "me"}
	create(t, b, stopped, sdk.Lifetime{KeepAlive: time.Hour})
	check(t, errorOf(b.Stop(ctx, stopped)))
	create(t, b, ref, sdk.Lifetime{KeepAlive: 500 * time.Millisecond})
	for must(b.Inspect(ctx, ref))(t).Status == sdk.StatusRunning {
		check(t, sdk.Sleep(ctx, 50*time.Millisecond))
	}
	wantError(t, errorOf(b.Start(ctx, ref)), sdk.CodeExpired, "box")
	if garbage := must(b.Collect(ctx, sdk.CollectRequest{Owner: "you"}))(t); len(garbage.Sandboxes) != 1 || garbage.Sandboxes[0] != ref {
		t.Errorf("the garbage is %+v", garbage)
	}
	if owners := must(b.Owners(ctx, sdk.ListRequest{Owner: "you"}))(t); !slices.Equal(slices.Compact(owners), []string{"me"}) {
		t.Errorf("the owners are %q", owners)
	}

	own := must(filepath.Glob(m.path("root/programs/*")))(t)[0]
	old := []string{m.path("root/programs/sbx-remote-old"), m.path("root/tickets/sbx-remote-old"), m.path("root/programs/users-own")}
	for _, name := range append(old, m.path("root/programs/sbx-remote-new")) {
		check(t, os.WriteFile(name, nil, 0o600))
	}
	for _, name := range append(old, own) {
		check(t, os.Chtimes(name, time.Time{}, time.Now().Add(-25*time.Hour)))
	}
	check(t, b.Destroy(ctx, sdk.DestroyRequest{Ref: ref}))
	check(t, errors.Join(errorOf(os.Stat(own)), errorOf(os.Stat(old[2]))))
	wantEntries(t, m.path("root/programs"), 3)
	wantEntries(t, m.path("root/tickets"), 0)
}

func TestFailuresSayWhy(t *testing.T) {
	m, ctx := newMachine(t), t.Context()
	failing := func(err error) *remote.Backend {
		return must(remote.Streaming(func(_ context.Context, _ remote.Command, streams remote.Streams) error {
			_, _ = io.WriteString(streams.Stderr, "no route")
			return err
		}, inRoot))(t)
	}
	for _, err := range []error{nil, errors.New("exit status 255")} {
		wantError(t, errorOf(failing(err).Inspect(ctx, ref)), sdk.CodeUnavailable, "no route")
		wantError(t, errorOf(failing(err).ConnectFiles(ctx, ref)), sdk.CodeUnavailable, "no route")
	}
	gone := failing(sdk.Errorf(sdk.CodeNotFound, "no such machine"))
	wantError(t, errorOf(gone.Connect(ctx, ref)), sdk.CodeDied, "no such machine")
	check(t, gone.Destroy(ctx, sdk.DestroyRequest{Ref: ref}))
	wantError(t, errorOf(remote.Streaming(m.stream, remote.Options{Root: "two\nlines"})), sdk.CodeInvalid, "one line")
	wantError(t, errorOf(remote.Buffered(m.buffer, remote.Options{MaxLine: 100})), sdk.CodeInvalid, "at least")

	foreign := "/"
	if os.Geteuid() == 0 {
		foreign = t.TempDir()
		check(t, os.Chown(foreign, 65534, 65534))
	}
	wantError(t, errorOf(must(remote.Streaming(m.stream, remote.Options{Root: foreign}))(t).Probe(ctx)), sdk.CodeInvalid, "another user")

	b := must(remote.Streaming(m.stream, inRoot))(t)
	check(t, os.Mkdir(m.path("bin"), 0o700))
	check(t, os.Symlink("/bin/false", m.path("bin/gzip")))
	wantError(t, errorOf(b.Create(ctx, sdk.CreateRequest{Ref: ref})), sdk.CodeInvalid, "sending the guest")
	wantEntries(t, m.path("root/programs"), 0)
	check(t, os.Symlink("/bin/echo", m.path("bin/uname")))
	wantError(t, errorOf(b.Probe(ctx)), sdk.CodeUnsupported, "must run Linux")
}
