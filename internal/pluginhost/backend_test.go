package pluginhost

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// TestMain lets the test binary play a plugin.
func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "plugin":
		sdk.Serve(&scripted{})
	case "faulty":
		sdk.Serve(faulty{})
	case "reserved":
		sdk.Serve(faulty{schema: sdk.Schema{{Name: "sha256", Type: sdk.TypeString}}})
	}
	os.Exit(m.Run())
}

// scripted does as a sandbox's id says, and counts the calls that reach it.
type scripted struct {
	sdk.Backend
	calls atomic.Int32
}

func (*scripted) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{Version: "v1.4.2"}, nil
}

func (m *scripted) Configure(context.Context, sdk.ConfigureRequest) (sdk.Backend, error) {
	return m, nil
}

func (m *scripted) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	switch calls := m.calls.Add(1); {
	case ref.ID == "crash":
		panic("out of cheese")
	case ref.ID == "hang":
		<-ctx.Done()
		return sdk.Sandbox{}, ctx.Err()
	case ref.ID == "wrong":
		return sdk.Sandbox{}, sdk.Errorf(sdk.CodeInvalid, "no")
	case ref.ID == "down" || ref.ID == "flaky" && calls < 3:
		return sdk.Sandbox{}, sdk.Errorf(sdk.CodeUnavailable, "later")
	default:
		return sdk.Sandbox{ID: ref.ID, Status: sdk.StatusRunning, Detail: strconv.Itoa(int(calls) - 1)}, nil
	}
}

func (m *scripted) Connect(context.Context, sdk.Ref) (sdk.Runtime, error) {
	m.calls.Add(1)
	return nil, sdk.Errorf(sdk.CodeUnavailable, "later")
}

func configure(t *testing.T, home string) *backend {
	t.Helper()
	manager := New(Options{Home: home, Builtins: map[string]func() *exec.Cmd{"scripted": func() *exec.Cmd { return exec.Command(os.Args[0], "plugin") }}})
	t.Cleanup(manager.Close)
	b, err := manager.Configure(t.Context(), "scripted", nil)
	if err != nil {
		t.Fatal(err)
	}
	return b.(*backend)
}

func named(id string) sdk.Ref { return sdk.Ref{ID: id, Owner: "me"} }

func wantCalls(t *testing.T, b *backend, want int) {
	t.Helper()
	if got, err := b.Inspect(t.Context(), named("count")); err != nil || got.Detail != strconv.Itoa(want) {
		t.Errorf("the plugin had %s calls (%v), want %d", got.Detail, err, want)
	}
}

func TestOnlyOutagesAreRetried(t *testing.T) {
	for id, want := range map[string]struct {
		code  sdk.Code
		calls int
	}{"flaky": {"", 3}, "down": {sdk.CodeUnavailable, attempts}, "wrong": {sdk.CodeInvalid, 1}} {
		t.Run(id, func(t *testing.T) {
			b := configure(t, t.TempDir())
			if _, err := b.Inspect(t.Context(), named(id)); sdk.CodeOf(err) != want.code {
				t.Errorf("got %v, want %q", err, want.code)
			}
			wantCalls(t, b, want.calls)
		})
	}
}

func TestCommandsAreNeverRepeated(t *testing.T) {
	b := configure(t, t.TempDir())
	runtime, err := b.Connect(t.Context(), named("a"))
	if err == nil {
		_, err = runtime.Exec(t.Context(), sdk.ExecRequest{Line: "deploy"})
	}
	if sdk.CodeOf(err) != sdk.CodeUnavailable {
		t.Errorf("got %v", err)
	}
	wantCalls(t, b, 1)
}

func TestCallThatHangsEndsAtItsDeadline(t *testing.T) {
	_, err := call(t.Context(), configure(t, t.TempDir()), 50*time.Millisecond, "inspect", sdk.ClientBackend.Inspect, named("hang"))
	if sdk.CodeOf(err) != sdk.CodeUnavailable || !strings.Contains(err.Error(), `plugin "scripted" was asked to inspect`) {
		t.Errorf("got %v", err)
	}
}

func TestCrashIsReportedAndTheNextCallGetsANewPlugin(t *testing.T) {
	b := configure(t, t.TempDir())
	if _, err := b.Inspect(t.Context(), named("crash")); err == nil || !strings.Contains(err.Error(), "out of cheese") {
		t.Errorf("got %v", err)
	}
	wantCalls(t, b, 0)
}

func TestClosingSweepsWhatAKilledLaunchLeft(t *testing.T) {
	home := t.TempDir()
	left, foreign := filepath.Join(home, "run", "plugin-dir1"), filepath.Join(home, "run", "results")
	if err := errors.Join(os.MkdirAll(left, 0o700), os.Mkdir(foreign, 0o700)); err != nil {
		t.Fatal(err)
	}
	_, launching := socketFolder(home)
	New(Options{Home: home}).Close()
	if _, err := os.Stat(left); err != nil {
		t.Errorf("it was swept during another launch: %v", err)
	}
	launching()
	New(Options{Home: home}).Close()
	if _, err := os.Stat(left); err == nil {
		t.Error("it is still there")
	}
	if _, err := os.Stat(foreign); err != nil {
		t.Errorf("what sbx did not make was swept: %v", err)
	}
}
