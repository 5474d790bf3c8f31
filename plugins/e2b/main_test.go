package e2b_test

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/plugins/e2b"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

const serveWord, serveForStandInWord = "serve-e2b", "serve-for-stand-in"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == serveWord {
		sdk.Serve(e2b.New("test"))
	}
	if len(os.Args) > 1 && os.Args[1] == serveForStandInWord {
		sdk.Serve(e2b.NewForStandIn())
	}
	os.Exit(m.Run())
}

type object = map[string]any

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

func errorOf[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err error, code sdk.Code, text string) {
	t.Helper()
	if sdk.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %q: %v; want %q with %q", sdk.CodeOf(err), err, code, text)
	}
}

func standIn(t *testing.T, options e2btest.Options) *e2btest.Server {
	if err := e2btest.Available(); err != nil {
		rig.Skip(t, "the stand-in for E2B", err.Error())
	}
	return e2btest.Start(t, options)
}

func settingsFor(server *e2btest.Server) object {
	return object{"api_key": server.APIKey, "api_url": server.APIURL, "sandbox_url": server.SandboxURL, "domain": e2btest.Domain}
}

type backend interface {
	sdk.Backend
	sdk.Reviewer
	sdk.Stopper
	sdk.FileKeeper
	sdk.Updater
	sdk.Snapshotter
	sdk.CredentialKeeper
}

func configure(t *testing.T, settings object) backend { return configureIn(t, t.TempDir(), settings) }

func configureIn(t *testing.T, home string, settings object) backend {
	req := sdk.ConfigureRequest{Settings: must(sdk.EncodeSettings(settings))(t), Home: home}
	return must(e2b.New("test").Configure(t.Context(), req))(t).(backend)
}

// account is a stand-in, a backend, and one sandbox that need not exist yet.
type account struct {
	*testing.T
	*e2btest.Server
	backend
	ctx  context.Context
	ref  sdk.Ref
	spec sdk.Spec

	throwaway bool // E2B deletes it at its timeout, as it does those of the first release
}

func newAccount(t *testing.T, options e2btest.Options) *account {
	t.Parallel()
	server := standIn(t, options)
	return &account{
		T: t, Server: server, backend: configure(t, settingsFor(server)), ctx: t.Context(),
		ref:  sdk.Ref{ID: "box", Owner: "me"},
		spec: sdk.Spec{Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkNone}}},
	}
}

func (a *account) set(settings object) { a.spec.Settings = must(sdk.EncodeSettings(settings))(a.T) }

func (a *account) create() (sdk.Sandbox, error) {
	return a.Create(a.ctx, sdk.CreateRequest{Ref: a.ref, Spec: a.spec, Name: "test", Throwaway: a.throwaway, Progress: func(string) {}})
}

func (a *account) update() (sdk.Sandbox, error) {
	return a.Update(a.ctx, sdk.UpdateRequest{Ref: a.ref, Spec: a.spec})
}

func (a *account) destroy() error { return a.Destroy(a.ctx, sdk.DestroyRequest{Ref: a.ref}) }

// record keeps a sandbox's hints, as sbx does.
func (a *account) record(sandbox sdk.Sandbox, err error) sdk.Sandbox {
	a.Helper()
	check(a.T, err)
	a.ref.BackendID, a.ref.Notes = sandbox.BackendID, sandbox.Notes
	return sandbox
}

func (a *account) runtime() sdk.Runtime { return must(a.Connect(a.ctx, a.ref))(a.T) }

func (a *account) exec(req sdk.ExecRequest) (string, error) {
	var output strings.Builder
	req.Stderr, req.Started = &output, func() {}
	if req.Stdout == nil {
		req.Stdout = &output
	}
	_, err := a.runtime().Exec(a.ctx, req)
	return output.String(), err
}

func (a *account) wantOutput(req sdk.ExecRequest, want string) {
	a.Helper()
	if got := must(a.exec(req))(a.T); got != want {
		a.Fatalf("%s%q printed %q, want %q", req.Line, req.Argv, got, want)
	}
}

// expire ends the sandbox's run now. Elapse would also move the times that its
// notes are compared with.
func (a *account) expire() {
	request := must(http.NewRequestWithContext(a.ctx, http.MethodPost, a.APIURL+"/sandboxes/"+a.only().ID+"/timeout", strings.NewReader(`{"timeout":0}`)))(a.T)
	request.Header = http.Header{"X-Api-Key": {a.APIKey}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	check(a.T, err)
	check(a.T, response.Body.Close())
}

func (a *account) wantCount(want int) {
	a.Helper()
	if got := len(a.Sandboxes()); got != want {
		a.Fatalf("E2B has %d sandboxes, want %d", got, want)
	}
}

func (a *account) only() e2btest.Sandbox {
	a.Helper()
	a.wantCount(1)
	return a.Sandboxes()[0]
}
