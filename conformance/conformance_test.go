package conformance_test

import (
	"context"
	"crypto/sha256"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/plugins/localproc"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// serveWord makes the test's own program serve localproc, with the fault that
// the next argument names.
const serveWord = "serve-with-fault"

func TestMain(m *testing.M) {
	localproc.RunIfRequested()
	guest.RunIfRequested()
	if len(os.Args) == 3 && os.Args[1] == serveWord {
		if os.Args[2] == "ignores-its-host" {
			os.Stdin, neverClosed, _ = os.Pipe()
		}
		sdk.Serve(faultyPlugin{localproc.New("test"), os.Args[2]})
	}
	os.Exit(m.Run())
}

// neverClosed holds the other end of a faulty plugin's standard input.
var neverClosed *os.File

func target(t *testing.T, fault string) conformance.Target {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	target := conformance.Target{Name: "localproc", Command: func() *exec.Cmd { return exec.Command(self, serveWord, fault) }}
	if runtime.GOOS != "linux" {
		target.BackendSettings = sdk.Settings{"unconfined": []byte("true")}
		target.Policy = &sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}
	}
	return target
}

func runOne(t *testing.T, fault, name string) conformance.Result {
	t.Helper()
	match := regexp.MustCompile("^" + regexp.QuoteMeta(name) + "$")
	report, err := conformance.Run(t.Context(), target(t, fault), conformance.Options{Match: match})
	if err != nil || len(report.Results) != 1 {
		t.Fatalf("got %+v and %v, want one result", report, err)
	}
	return report.Results[0]
}

func TestEachFaultFailsItsCheck(t *testing.T) {
	for _, c := range []struct{ fault, check, reason string }{
		{"recreates", "lifecycle/create-is-idempotent", "kept"},
		{"hides-denials", "owner/destroy-is-denied", `expected the error "denied", got success`},
		{"omits-stopped", "stop/is-reported", "the owner's sandboxes"},
		{"kills-only-the-shell", "process/kill-takes-the-tree", "still grow"},
		{"leaks-its-environment", "env/host-does-not-leak", "clean environment"},
		{"reads-death-as-success", "lifecycle/destroy-ends-commands", `expected the error "died", got success`},
		{"truncates-before-writing", "files/cut-write-keeps-the-old", `the size of "file"`},
		{"opens-the-network", "network/none", "a TCP connection reached it"},
		{"opens-the-network", "allowlist/is-the-only-route", "a TCP connection reached it"},
		{"ignores-the-level", "level/readonly", "it wrote there"},
		{"ignores-limits", "limits/memory", "but it succeeded"},
		{"ignores-limits", "limits/pids", "but it succeeded"},
		{"drops-guards", "mount/hides", "cat secret"},
		{"drops-guards", "mount/protects", "but it succeeded"},
		{"spares-processes", "seal/kill-all", "still grow"},
		{"copies-nothing", "snapshot/keeps-files", "ReadDir"},
		{"retakes-snapshots", "snapshot/is-idempotent-and-owned", `expected "first", got "second"`},
		{"hands-down-secrets", "snapshot/holds-no-secrets", "Exec with the secret in the copy"},
		{"surveys-no-dotfiles", "survey/lists-as-read-dir-does", "the entries of dir"},
		{"digests-names", "survey/digests-are-of-the-content", "the digest of"},
		{"ignores-its-host", "plugin/exits-with-its-host", "still ran"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			t.Parallel()
			if sound := runOne(t, "none", c.check); sound.Status == conformance.StatusSkip {
				rig.Skip(t, c.check, sound.Reason)
			} else if sound.Status != conformance.StatusPass {
				t.Fatalf("without the fault: %+v", sound)
			}
			if got := runOne(t, c.fault, c.check); got.Status != conformance.StatusFail || !strings.Contains(got.Reason, c.reason) {
				t.Errorf("got %+v, want a failure that mentions %q", got, c.reason)
			}
		})
	}
}

func TestSkipGivesTheBackendsReason(t *testing.T) {
	if got := runOne(t, "cannot-stop", "stop/keeps-files"); got.Status != conformance.StatusSkip || !strings.Contains(got.Reason, "it has no brakes") {
		t.Errorf("got %+v", got)
	}
	if got := runOne(t, "cannot-stop", "capability/stop"); got.Status != conformance.StatusPass {
		t.Errorf("got %+v", got)
	}
}

func TestDeclinedSnapshotsAreRefused(t *testing.T) {
	if got := runOne(t, "cannot-snapshot", "capability/snapshot"); got.Status != conformance.StatusPass {
		t.Errorf("got %+v", got)
	}
	if got := runOne(t, "cannot-snapshot", "snapshot/keeps-files"); got.Status != conformance.StatusSkip || !strings.Contains(got.Reason, "it has no camera") {
		t.Errorf("got %+v", got)
	}
}

func TestFailedCleanupFailsTheCheck(t *testing.T) {
	broken := target(t, "fails-after-destroy")
	broken.Home = t.TempDir()
	report, err := conformance.Run(t.Context(), broken, conformance.Options{Match: regexp.MustCompile("create-is-ready")})
	if err != nil || report.Count(conformance.StatusFail) != 1 || !strings.HasPrefix(report.Results[0].Reason, "cleaning up") {
		t.Errorf("got %+v and %v", report, err)
	}
}

type faultyPlugin struct {
	sdk.Plugin
	fault string
}

type backend interface {
	sdk.Backend
	sdk.Stopper
	sdk.Snapshotter
}

func (p faultyPlugin) Configure(ctx context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	sound, err := p.Plugin.Configure(ctx, req)
	if err != nil || p.fault == "none" {
		return sound, err
	}
	return faultyBackend{sound.(backend), p.fault}, nil
}

type faultyBackend struct {
	backend
	fault string
}

func (b faultyBackend) Probe(ctx context.Context) (sdk.Host, error) {
	host, err := b.backend.Probe(ctx)
	if err == nil && b.fault == "cannot-stop" {
		host.Capabilities[sdk.CapStop] = sdk.Unsupported("it has no brakes", "")
	}
	if err == nil && b.fault == "cannot-snapshot" {
		host.Capabilities[sdk.CapSnapshot] = sdk.Unsupported("it has no camera", "")
	}
	return host, err
}

func (b faultyBackend) Snapshot(ctx context.Context, req sdk.SnapshotRequest) (sdk.Snapshot, error) {
	if b.fault == "retakes-snapshots" {
		_ = b.RemoveSnapshot(ctx, sdk.RemoveSnapshotRequest{ID: req.ID, Owner: req.Ref.Owner})
	}
	return b.backend.Snapshot(ctx, req)
}

func (b faultyBackend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	switch b.fault {
	case "recreates":
		_ = b.backend.Destroy(ctx, sdk.DestroyRequest{Ref: req.Ref})
	case "opens-the-network":
		req.Spec.Policy.Network.Mode = sdk.NetworkOpen
	case "ignores-the-level":
		req.Spec.Policy.Level = sdk.LevelWorkspaceWrite
	case "ignores-limits":
		req.Spec.Policy.Limits = sdk.Limits{}
	case "drops-guards":
		req.Spec.Mount.Guards = nil
	case "copies-nothing":
		req.Snapshot = ""
	}
	made, err := b.backend.Create(ctx, req)
	if err == nil && b.fault == "hands-down-secrets" && req.Snapshot != "" {
		var rt sdk.Runtime
		if rt, err = b.backend.Connect(ctx, req.Ref); err == nil {
			defer rt.Close()
			err = rt.SetSecrets(ctx, sdk.SetSecretsRequest{Secrets: map[string]string{"TOKEN": "inherited"}})
		}
	}
	return made, err
}

func (b faultyBackend) List(ctx context.Context, req sdk.ListRequest) ([]sdk.Sandbox, error) {
	sandboxes, err := b.backend.List(ctx, req)
	if b.fault == "omits-stopped" && len(sandboxes) > 0 && sandboxes[0].Status == sdk.StatusStopped {
		sandboxes = sandboxes[1:]
	}
	return sandboxes, err
}

func (b faultyBackend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	err := b.backend.Destroy(ctx, req)
	switch {
	case b.fault == "hides-denials" && sdk.CodeOf(err) == sdk.CodeDenied:
		return nil
	case b.fault == "fails-after-destroy":
		return sdk.Errorf(sdk.CodeInternal, "something is still attached")
	}
	return err
}

func (b faultyBackend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	rt, err := b.backend.Connect(ctx, ref)
	return faultyRuntime{rt, b.fault}, err
}

type faultyRuntime struct {
	sdk.Runtime
	fault string
}

func (r faultyRuntime) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	switch r.fault {
	case "leaks-its-environment":
		if req.Env == nil {
			break
		}
		for _, variable := range os.Environ() {
			name, value, _ := strings.Cut(variable, "=")
			req.Env[name] = value
		}
	case "kills-only-the-shell":
		// Heartbeats ignore HUP, and the shell does not.
		signals, sent := req.Signals, make(chan sdk.Signal, 1)
		req.Signals = sent
		go func() {
			select {
			case <-signals:
				sent <- sdk.SignalHangup
			case <-ctx.Done():
			}
		}()
	}
	result, err := r.Runtime.Exec(ctx, req)
	switch {
	case r.fault == "kills-only-the-shell" && result.Reason == sdk.ExitSignal:
		result.ExitCode = 128 + 9
	case r.fault == "reads-death-as-success" && sdk.CodeOf(err) == sdk.CodeDied:
		return sdk.ExecResult{Reason: sdk.ExitNormal}, nil
	}
	return result, err
}

func (r faultyRuntime) Survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	survey, err := r.Runtime.(sdk.Surveyor).Survey(ctx, req)
	switch r.fault {
	case "surveys-no-dotfiles":
		for folder, entries := range survey.Folders {
			survey.Folders[folder] = slices.DeleteFunc(entries, func(e sdk.FileInfo) bool { return e.Name[0] == '.' })
		}
	case "digests-names":
		for path := range survey.Digests {
			survey.Digests[path] = sha256.Sum256([]byte(path))
		}
	}
	return survey, err
}

func (r faultyRuntime) KillAll(ctx context.Context) error {
	if r.fault == "spares-processes" {
		return nil
	}
	return r.Runtime.KillAll(ctx)
}

func (r faultyRuntime) WriteFile(ctx context.Context, req sdk.WriteRequest) error {
	if r.fault == "truncates-before-writing" {
		_ = r.Runtime.WriteFile(ctx, sdk.WriteRequest{Path: req.Path, Content: strings.NewReader("")})
	}
	return r.Runtime.WriteFile(ctx, req)
}
