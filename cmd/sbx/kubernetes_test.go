//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// buildKubernetes builds the plugin, only if a test needs it, into two folders of binDir.
// In "release" the small guest is beside it. In "alone" it has to send its own executable to pods.
var buildKubernetes = sync.OnceValue(func() error {
	const plugin = "sbx-plugin-kubernetes"
	release, alone := filepath.Join(binDir, "release"), filepath.Join(binDir, "alone")
	for source, program := range map[string]string{"../../plugins/kubernetes": plugin, "../sbx-guest": "sbx-guest-linux-" + runtime.GOARCH} {
		build := exec.Command("go", "-C", source, "build", "-ldflags=-s", "-o", filepath.Join(release, program), ".")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", program, err, output)
		}
	}
	return errors.Join(os.Mkdir(alone, 0o755), os.Link(filepath.Join(release, plugin), filepath.Join(alone, plugin)))
})

// clusterCommand gives a script a namespace in the rig's cluster, and looks into it without sbx.
func clusterCommand(ts *testscript.TestScript, args []string) {
	own := ts.Value(enginesKey{}).(*ownEngines)
	switch {
	case args[0] == "new" && len(args) == 2:
		own.namespace = rig.OwnNamespace(testOf(ts))
		ts.Check(buildKubernetes())
		ts.Setenv("PATH", filepath.Join(binDir, args[1])+string(filepath.ListSeparator)+ts.Getenv("PATH"))
		ts.Setenv("KUBECONFIG", own.namespace.Kubeconfig)
		ts.Setenv("IMAGE", rig.Busybox)
	case own.namespace == nil:
		ts.Fatalf("`cluster new` comes first")
	case args[0] == "delete-pods":
		own.namespace.DeletePods()
	case args[0] == "has" && len(args) == 2:
		var pods []string
		waitFor(ts, func() string { return args[1] + " pods; now: " + strings.Join(pods, ", ") }, func() bool {
			pods = own.namespace.Pods()
			return len(pods) == number(ts, args[1])
		})
	default:
		ts.Fatalf("unknown use of cluster: %q", args)
	}
}

// TestPortableExample runs one script, with one example, on every backend.
func TestPortableExample(t *testing.T) {
	example, err := filepath.Abs("../../examples/portable.hcl")
	if err != nil {
		t.Fatal(err)
	}
	for _, backend := range []string{"localproc", "docker", "e2b", "kubernetes"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			runScripts(t, testscript.Params{
				Files:     []string{"testdata/example_portable.txtar"},
				Condition: func(name string) (bool, error) { return name == backend, nil },
			}, map[string]string{"EXAMPLE": example, "SBX_VAR_backend": backend, "SBX_VAR_image": rig.Busybox})
		})
	}
}
