package sdk_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/sbx-provisioner/sbx/sdk"
)

// cloud is a plugin with only the methods that this example calls.
type cloud struct{ sdk.Backend }

func (cloud) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{Name: "cloud", Version: "0.1.0", Summary: "An example"}, nil
}

func (c cloud) Configure(context.Context, sdk.ConfigureRequest) (sdk.Backend, error) { return c, nil }

func (cloud) Probe(context.Context) (sdk.Host, error) {
	return sdk.Host{Scope: "account-1", DefaultLevel: sdk.LevelFull, Capabilities: map[sdk.Capability]sdk.Support{
		sdk.CapLevelFull:   sdk.Supported("a virtual machine"),
		sdk.CapNetworkOpen: sdk.Supported("a public address"),
	}}, nil
}

func (cloud) Inspect(_ context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return sdk.Sandbox{}, sdk.Errorf(sdk.CodeNotFound, "no machine is labelled %s", ref.ID)
}

// In a plugin of its own, the call of Serve is all of main.
func init() {
	if len(os.Args) == 2 && os.Args[1] == "serve-cloud" {
		sdk.Serve(cloud{})
	}
}

// This plays both parts, in two processes. Of three requests, the SDK answers two
// by itself.
func Example() {
	ctx := context.Background()
	client, err := sdk.Launch(ctx, sdk.LaunchOptions{
		Name:    "cloud",
		Command: func() *exec.Cmd { return exec.Command(os.Args[0], "serve-cloud") },
	})
	if err != nil {
		panic(err)
	}
	defer client.Close()
	backend, err := client.Configure(ctx, sdk.ConfigureRequest{})
	if err != nil {
		panic(err)
	}

	ref := sdk.Ref{ID: "web-1", Owner: "me"}
	_, err = backend.Inspect(ctx, ref)
	fmt.Printf("%s: %v\n", sdk.CodeOf(err), err)

	_, err = backend.Inspect(ctx, sdk.Ref{ID: "../web-1", Owner: "me"})
	fmt.Printf("%s: %v\n", sdk.CodeOf(err), err)

	closed := sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkNone}}
	_, err = backend.Create(ctx, sdk.CreateRequest{Ref: ref, Spec: sdk.Spec{Policy: closed}})
	fmt.Printf("%s: %v\n", sdk.CodeOf(err), err)

	// Output:
	// not_found: no machine is labelled web-1
	// invalid: sandbox id "../web-1" is not 1 to 63 lower-case letters, digits and inner hyphens
	// unsupported: network.none is not available: this backend does not offer it
}
