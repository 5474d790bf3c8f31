package pluginhost

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

// faulty breaks the contract in every answer, in the way that a sandbox's id says.
type faulty struct {
	sdk.Backend
	sdk.Runtime
	schema sdk.Schema
}

func (l faulty) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{BackendSchema: l.schema}, nil
}

func (l faulty) Configure(context.Context, sdk.ConfigureRequest) (sdk.Backend, error) { return l, nil }

func (faulty) Probe(context.Context) (sdk.Host, error) {
	return sdk.Host{Scope: "here", DefaultLevel: "most", Capabilities: map[sdk.Capability]sdk.Support{
		sdk.CapLevelFull: sdk.Supported("nothing"), sdk.CapNetworkOpen: sdk.Supported("nothing"),
	}}, nil
}

func (faulty) Review(context.Context, sdk.ReviewRequest) (sdk.Review, error) {
	return sdk.Review{Settings: sdk.Settings{"extra": []byte("1")}}, nil
}

func (l faulty) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	return l.Inspect(ctx, req.Ref)
}

func (faulty) Inspect(_ context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	if ref.ID == "mine" {
		return sdk.Sandbox{ID: "theirs", Status: sdk.StatusRunning}, nil
	}
	return sdk.Sandbox{ID: ref.ID, Status: sdk.Status(ref.ID), WorkspacePath: "work"}, nil
}

func (faulty) List(context.Context, sdk.ListRequest) ([]sdk.Sandbox, error) {
	return []sdk.Sandbox{{ID: "a", Status: sdk.StatusRunning}, {ID: "a", Status: sdk.StatusStopped}}, nil
}

func (l faulty) Connect(context.Context, sdk.Ref) (sdk.Runtime, error) { return l, nil }
func (faulty) Close() error                                            { return nil }

func (faulty) Exec(context.Context, sdk.ExecRequest) (sdk.ExecResult, error) {
	return sdk.ExecResult{Reason: sdk.ExitSignal}, nil
}

func (faulty) ReadDir(context.Context, sdk.PathRequest) ([]sdk.FileInfo, error) {
	return []sdk.FileInfo{{Name: "../out"}}, nil
}

func errorOf[Answer any](_ Answer, err error) error { return err }

func TestWrongAnswersAreContractErrors(t *testing.T) {
	ctx := t.Context()
	playing := func(part string) func() *exec.Cmd {
		return func() *exec.Cmd { return exec.Command(os.Args[0], part) }
	}
	manager := New(Options{Home: t.TempDir(), Builtins: map[string]func() *exec.Cmd{"faulty": playing("faulty"), "reserved": playing("reserved")}})
	defer manager.Close()
	b, err := manager.Configure(ctx, "faulty", nil)
	if err != nil {
		t.Fatal(err)
	}
	runtime, err := b.Connect(ctx, named("a"))
	if err != nil {
		t.Fatal(err)
	}
	spec := sdk.Spec{Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}}
	for want, err := range map[string]error{
		`"reserved" has settings that sbx cannot use: in the backend schema, setting "sha256"`: errorOf(manager.Describe(ctx, "reserved")),

		`"faulty" has the unknown default level "most"`:                    errorOf(b.Probe(ctx)),
		`"faulty" returned the setting "extra" from a review`:              errorOf(b.Review(ctx, sdk.ReviewRequest{Spec: spec})),
		`"faulty" reported success with a sandbox that is "stopped"`:       errorOf(b.Create(ctx, sdk.CreateRequest{Ref: named("stopped"), Spec: spec})),
		`"faulty" gave the workspace path "work"`:                          errorOf(b.Create(ctx, sdk.CreateRequest{Ref: named("running"), Spec: spec})),
		`"faulty" was asked about sandbox mine and answered about "theirs`: errorOf(b.Inspect(ctx, named("mine"))),
		`"faulty" reports the unknown status "dozing"`:                     errorOf(b.Inspect(ctx, named("dozing"))),
		`"faulty" listed the id "a"`:                                       errorOf(b.List(ctx, sdk.ListRequest{Owner: "me"})),
		`"faulty" ended a command with the code 0`:                         errorOf(runtime.Exec(ctx, sdk.ExecRequest{Line: "true"})),
		`"faulty" listed a file with the invalid name "../out"`:            errorOf(runtime.ReadDir(ctx, sdk.PathRequest{Path: "."})),
	} {
		if sdk.CodeOf(err) != sdk.CodeInternal || !strings.Contains(err.Error(), "plugin "+want) || !strings.Contains(err.Error(), "tell its author") {
			t.Errorf("got %v, want the contract error %s", err, want)
		}
	}
	if _, err := b.Inspect(ctx, named("stopped")); err != nil {
		t.Errorf("a valid answer was refused: %v", err)
	}
}
