package pluginhost

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

// liar breaks the contract in every answer, in the way that a sandbox's id says.
type liar struct {
	sdk.Backend
	sdk.Runtime
	schema sdk.Schema
}

func (l liar) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{BackendSchema: l.schema}, nil
}

func (l liar) Configure(context.Context, sdk.ConfigureRequest) (sdk.Backend, error) { return l, nil }

func (liar) Probe(context.Context) (sdk.Host, error) {
	return sdk.Host{Scope: "here", DefaultLevel: "most", Capabilities: map[sdk.Capability]sdk.Support{
		sdk.CapLevelFull: sdk.Supported("nothing"), sdk.CapNetworkOpen: sdk.Supported("nothing"),
	}}, nil
}

func (liar) Review(context.Context, sdk.ReviewRequest) (sdk.Review, error) {
	return sdk.Review{Settings: sdk.Settings{"extra": []byte("1")}}, nil
}

func (l liar) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	return l.Inspect(ctx, req.Ref)
}

func (liar) Inspect(_ context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	if ref.ID == "mine" {
		return sdk.Sandbox{ID: "theirs", Status: sdk.StatusRunning}, nil
	}
	return sdk.Sandbox{ID: ref.ID, Status: sdk.Status(ref.ID), WorkspacePath: "work"}, nil
}

func (liar) List(context.Context, sdk.ListRequest) ([]sdk.Sandbox, error) {
	return []sdk.Sandbox{{ID: "a", Status: sdk.StatusRunning}, {ID: "a", Status: sdk.StatusStopped}}, nil
}

func (l liar) Connect(context.Context, sdk.Ref) (sdk.Runtime, error) { return l, nil }
func (liar) Close() error                                            { return nil }

func (liar) Exec(context.Context, sdk.ExecRequest) (sdk.ExecResult, error) {
	return sdk.ExecResult{Reason: sdk.ExitSignal}, nil
}

func (liar) ReadDir(context.Context, sdk.PathRequest) ([]sdk.FileInfo, error) {
	return []sdk.FileInfo{{Name: "../out"}}, nil
}

func errorOf[Answer any](_ Answer, err error) error { return err }

func TestWrongAnswersAreBlamedOnThePlugin(t *testing.T) {
	ctx := t.Context()
	playing := func(part string) func() *exec.Cmd {
		return func() *exec.Cmd { return exec.Command(os.Args[0], part) }
	}
	host := New(Options{Home: t.TempDir(), Builtins: map[string]func() *exec.Cmd{"liar": playing("liar"), "usurper": playing("usurper")}})
	defer host.Close()
	b, err := host.Configure(ctx, "liar", nil)
	if err != nil {
		t.Fatal(err)
	}
	runtime, err := b.Connect(ctx, named("a"))
	if err != nil {
		t.Fatal(err)
	}
	spec := sdk.Spec{Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}}
	for want, err := range map[string]error{
		`"usurper" has settings that sbx cannot use: in the backend schema, setting "sha256"`: errorOf(host.Describe(ctx, "usurper")),

		`"liar" has the unknown default level "most"`:                    errorOf(b.Probe(ctx)),
		`"liar" respelled the settings with "extra"`:                     errorOf(b.Review(ctx, sdk.ReviewRequest{Spec: spec})),
		`"liar" reported success with a sandbox that is "stopped"`:       errorOf(b.Create(ctx, sdk.CreateRequest{Ref: named("stopped"), Spec: spec})),
		`"liar" gave the workspace path "work"`:                          errorOf(b.Create(ctx, sdk.CreateRequest{Ref: named("running"), Spec: spec})),
		`"liar" was asked about sandbox mine and answered about "theirs`: errorOf(b.Inspect(ctx, named("mine"))),
		`"liar" reports the unknown status "dozing"`:                     errorOf(b.Inspect(ctx, named("dozing"))),
		`"liar" listed the id "a"`:                                       errorOf(b.List(ctx, sdk.ListRequest{Owner: "me"})),
		`"liar" ended a command with the code 0`:                         errorOf(runtime.Exec(ctx, sdk.ExecRequest{Line: "true"})),
		`"liar" let through a file named "../out"`:                       errorOf(runtime.ReadDir(ctx, sdk.PathRequest{Path: "."})),
	} {
		if sdk.CodeOf(err) != sdk.CodeInternal || !strings.Contains(err.Error(), "plugin "+want) || !strings.Contains(err.Error(), "tell its author") {
			t.Errorf("got %v, want the blame %s", err, want)
		}
	}
	if _, err := b.Inspect(ctx, named("stopped")); err != nil {
		t.Errorf("a sound answer was refused: %v", err)
	}
}
