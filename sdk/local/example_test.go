package local_test

import (
	"context"
	"fmt"
	"os"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/local"
)

// A sandbox's whole life, in a program whose main calls guest.RunIfRequested.
func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "sandboxes")
	check(err)
	defer os.RemoveAll(dir) //nolint:errcheck // it is empty by then
	ctx, root, ref := context.Background(), local.Root(dir), sdk.Ref{ID: "web-1", Owner: "me"}

	folder, err := root.Claim(ctx, ref)
	check(err)
	defer func() { check(root.Remove(ctx, ref)) }()
	check(folder.Start(ctx, guest.Config{Env: map[string]string{"NAME": "world"}}))

	runtime, err := folder.Dial()
	check(err)
	defer runtime.Close()
	result, err := runtime.Exec(ctx, sdk.ExecRequest{Line: `echo "Hello, $NAME"; exit 3`, Stdout: os.Stdout})
	check(err)
	fmt.Println(result.Reason, result.ExitCode)
	// Output:
	// Hello, world
	// exited 3
}
