package conformance_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"regexp"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/sdk"
)

// drifter is the start of a plugin, with one mistake: its scope is never the same.
type drifter struct{ sdk.Backend }

func (drifter) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{Name: "drifter", Version: "0.1.0", Summary: "An example"}, nil
}

func (d drifter) Configure(context.Context, sdk.ConfigureRequest) (sdk.Backend, error) {
	return d, nil
}

func (drifter) Probe(context.Context) (sdk.Host, error) {
	return sdk.Host{Scope: rand.Text(), DefaultLevel: sdk.LevelFull}, nil
}

// The suite starts a program, so the example's own executable doubles as the plugin.
func init() {
	if len(os.Args) == 2 && os.Args[1] == "serve-drifter" {
		sdk.Serve(drifter{})
	}
}

// In a test, pass the same target to Test instead.
func ExampleRun() {
	target := conformance.Target{
		Name:    "drifter",
		Command: func() *exec.Cmd { return exec.Command(os.Args[0], "serve-drifter") },
	}
	some := regexp.MustCompile(`^(plugin/describes-itself|plugin/scope-is-stable|stop/keeps-files)$`)
	report, err := conformance.Run(context.Background(), target, conformance.Options{Match: some})
	if err != nil {
		panic(err)
	}
	for _, result := range report.Results {
		fmt.Println(result.Status, result.Name)
	}
	// Output:
	// pass plugin/describes-itself
	// fail plugin/scope-is-stable
	// skip stop/keeps-files
}
