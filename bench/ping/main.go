// Command ping is the floor for any command that uses a plugin: it starts
// itself as a plugin that does nothing, makes one call, and stops it.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"

	"github.com/sbx-provisioner/sbx/sdk"
)

type idle struct{}

func (idle) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{Name: "idle"}, nil
}

func (idle) Configure(context.Context, sdk.ConfigureRequest) (sdk.Backend, error) {
	return nil, errors.ErrUnsupported
}

func main() {
	if len(os.Args) > 1 {
		sdk.Serve(idle{})
	}
	ctx := context.Background()
	client, err := sdk.Launch(ctx, sdk.LaunchOptions{Name: "idle", Command: func() *exec.Cmd { return exec.Command(os.Args[0], "serve") }})
	if err != nil {
		log.Fatal(err)
	}
	_, err = client.Describe(ctx)
	client.Close()
	if err != nil {
		log.Fatal(err)
	}
}
