package localproc_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/plugins/localproc"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

const (
	serveArg    = "__serve"
	abiVariable = "SBX_LOCALPROC_LANDLOCK_ABI"
)

// TestMain lets the test binary be the plugin, the init stage, the guest, and
// a client that a sandbox can run.
func TestMain(m *testing.M) {
	guest.RunIfRequested()
	localproc.RunIfRequested()
	dialIfRequested()
	playIfRequested()
	if len(os.Args) > 1 && os.Args[1] == serveArg {
		sdk.Serve(localproc.New("test"))
		return
	}
	os.Exit(m.Run())
}

var (
	closed     = sdk.Policy{Level: sdk.LevelWorkspaceWrite, Network: sdk.Network{Mode: sdk.NetworkNone}}
	open       = sdk.Policy{Level: sdk.LevelWorkspaceWrite, Network: sdk.Network{Mode: sdk.NetworkOpen}}
	readOnly   = sdk.Policy{Level: sdk.LevelReadOnly, Network: sdk.Network{Mode: sdk.NetworkNone}}
	unconfined = sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, code sdk.Code, text string) {
	t.Helper()
	if sdk.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %q error %v, want a %q error that says %q", sdk.CodeOf(err), err, code, text)
	}
}

func writeFile(t testing.TB, path, content string, mode os.FileMode) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), mode))
	return path
}

type fullBackend interface {
	sdk.Backend
	sdk.Reviewer
	sdk.Stopper
	sdk.FileKeeper
	sdk.Updater
	sdk.Waiter
	sdk.Collector
	sdk.Snapshotter
}

// machine is a plugin process with a user's home and an sbx folder of its own.
type machine struct {
	fullBackend
	t                testing.TB
	dir, home, state string
}

func newMachine(t testing.TB) *machine {
	if testing.Short() {
		t.Skip("starts sandboxes")
	}
	dir := must(filepath.EvalSymlinks(t.TempDir()))(t)
	check(t, os.Chmod(dir, 0o755))
	check(t, os.Chmod(filepath.Dir(dir), 0o755))
	m := &machine{t: t, dir: dir, home: filepath.Join(dir, "home"), state: filepath.Join(dir, "state")}
	check(t, os.Mkdir(m.home, 0o755))
	check(t, os.Mkdir(m.state, 0o755))
	return m.changed(func(*exec.Cmd) {})
}

// changed returns the machine with another plugin process, whose start is adjusted.
func (m machine) changed(adjust func(*exec.Cmd)) *machine {
	t := m.t
	client := must(sdk.Launch(t.Context(), sdk.LaunchOptions{Name: "localproc", Command: func() *exec.Cmd {
		cmd := exec.Command(must(os.Executable())(t), serveArg)
		cmd.Env = []string{"HOME=" + m.home, "PATH=" + m.home + "/.cargo/bin:" + m.dir + "/tools:/usr/bin:/bin", "HOST_ONLY=1", abiVariable + "=" + os.Getenv(abiVariable), "XDG_RUNTIME_DIR=" + os.Getenv("XDG_RUNTIME_DIR")}
		adjust(cmd)
		return cmd
	}}))(t)
	t.Cleanup(client.Close)
	settings := must(sdk.EncodeSettings(map[string]bool{"unconfined": true}))(t)
	m.fullBackend = must(client.Configure(t.Context(), sdk.ConfigureRequest{Home: m.state, Settings: settings}))(t).(fullBackend)
	return &m
}

type paths struct {
	Read  []string `json:"read_paths,omitempty"`
	Write []string `json:"write_paths,omitempty"`
}

func (m *machine) spec(policy sdk.Policy, shown paths) sdk.Spec {
	m.t.Helper()
	if err := must(m.Probe(m.t.Context()))(m.t).Require(policy.Requires()...); err != nil {
		rig.Skip(m.t, "a policy of localproc", err.Error())
	}
	return sdk.Spec{Policy: policy, Settings: must(sdk.EncodeSettings(shown))(m.t)}
}

// client returns a copy of the test binary, which itself may be root's alone.
func (m *machine) client() string {
	return writeFile(m.t, m.dir+"/client", string(must(os.ReadFile(must(os.Executable())(m.t)))(m.t)), 0o755)
}

func newRef() sdk.Ref { return sdk.Ref{ID: strings.ToLower(rand.Text()), Owner: "tests"} }

type sandbox struct {
	sdk.Sandbox
	ref sdk.Ref
	m   *machine
}

func (m *machine) create(policy sdk.Policy, shown paths) sandbox {
	m.t.Helper()
	return m.createFrom(m.spec(policy, shown))
}

func (m *machine) createFrom(spec sdk.Spec) sandbox {
	m.t.Helper()
	return m.createBy(sdk.CreateRequest{Spec: spec})
}

func (m *machine) createBy(req sdk.CreateRequest) sandbox {
	m.t.Helper()
	ref := newRef()
	req.Ref = ref
	made := must(m.Create(m.t.Context(), req))(m.t)
	m.t.Cleanup(func() { check(m.t, m.Destroy(context.Background(), sdk.DestroyRequest{Ref: ref})) })
	return sandbox{Sandbox: made, ref: ref, m: m}
}

func (s sandbox) update(spec sdk.Spec) {
	s.m.t.Helper()
	must(s.m.Update(s.m.t.Context(), sdk.UpdateRequest{Ref: s.ref, Spec: spec}))(s.m.t)
}

// exec returns a command's exit code, and its output and errors together.
func (s sandbox) exec(req sdk.ExecRequest) (int, string) {
	s.m.t.Helper()
	result, output := s.run(req)
	return result.ExitCode, output
}

func (s sandbox) run(req sdk.ExecRequest) (sdk.ExecResult, string) {
	t := s.m.t
	t.Helper()
	runtime := must(s.m.Connect(t.Context(), s.ref))(t)
	defer runtime.Close()
	var stdout, stderr strings.Builder
	req.Stdout, req.Stderr = &stdout, &stderr
	return must(runtime.Exec(t.Context(), req))(t), strings.TrimSpace(stdout.String() + stderr.String())
}

func (s sandbox) succeeds(line string) string {
	s.m.t.Helper()
	code, output := s.exec(sdk.ExecRequest{Line: line})
	if code != 0 {
		s.m.t.Errorf("%s: exit %d: %s", line, code, output)
	}
	return output
}

// fails checks the reason too, so that a missing tool does not pass for isolation.
func (s sandbox) fails(line, reason string) {
	s.m.t.Helper()
	if code, output := s.exec(sdk.ExecRequest{Line: line}); code == 0 || !strings.Contains(output, reason) {
		s.m.t.Errorf("%s: exit %d: %s\nwant a failure that says %q", line, code, output, reason)
	}
}

const dialArg = "__dial"

func dialIfRequested() {
	if len(os.Args) != 4 || os.Args[1] != dialArg {
		return
	}
	if _, err := net.Dial(os.Args[2], os.Args[3]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(0)
}

func BenchmarkCreateExecDestroy(b *testing.B) {
	m := newMachine(b)
	spec := m.spec(closed, paths{})
	for b.Loop() {
		s := sandbox{ref: newRef(), m: m}
		must(m.Create(b.Context(), sdk.CreateRequest{Ref: s.ref, Spec: spec}))(b)
		s.exec(sdk.ExecRequest{Argv: []string{"true"}})
		check(b, m.Destroy(b.Context(), sdk.DestroyRequest{Ref: s.ref}))
	}
}
