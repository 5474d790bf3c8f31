//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// kubernetesPlugin builds the plugin, only if a script has a cluster, and returns its folder.
// That is not binDir itself, so what other scripts find does not depend on their order.
var kubernetesPlugin = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(binDir, "kubernetes")
	build := exec.Command("go", "-C", "../../plugins/kubernetes", "build", "-o", filepath.Join(dir, "sbx-plugin-kubernetes"), ".")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the Kubernetes plugin: %w\n%s", err, output)
	}
	return dir, nil
})

// clusterCommand gives a script a namespace in the rig's cluster, and looks into it without sbx.
func clusterCommand(ts *testscript.TestScript, args []string) {
	own := ts.Value(enginesKey{}).(*ownEngines)
	switch {
	case args[0] == "new":
		own.namespace = rig.OwnNamespace(testOf(ts))
		dir, err := kubernetesPlugin()
		ts.Check(err)
		ts.Setenv("PATH", dir+string(filepath.ListSeparator)+ts.Getenv("PATH"))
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
