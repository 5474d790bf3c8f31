// Command sbx makes sandboxes match a description.
//
// The same executable is the command line, each built-in plugin, and the guest inside sandboxes. A
// hidden first argument selects the role.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/cli"
	"github.com/sbx-provisioner/sbx/plugins/docker"
	"github.com/sbx-provisioner/sbx/plugins/e2b"
	"github.com/sbx-provisioner/sbx/plugins/localproc"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

const pluginMode = "__plugin"

// release is set by the linker for a release.
var release string

var builtins = map[string]func(version string) sdk.Plugin{
	"docker":    docker.New,
	"e2b":       e2b.New,
	"localproc": localproc.New,
}

func main() {
	if !slices.Equal(os.Args[1:], []string{pluginMode, "localproc"}) { // which makes the namespaces
		localproc.LeaveProfile()
	}
	guest.RunIfRequested()
	localproc.RunIfRequested()
	paceCollections()
	if len(os.Args) == 3 && os.Args[1] == pluginMode {
		servePlugin(os.Args[2])
	}

	options := cli.Options{Version: version(), Builtins: map[string]func() *exec.Cmd{}, FindRepair: findRepair}
	for name := range builtins {
		options.Builtins[name] = func() *exec.Cmd { return self(pluginMode, name) }
	}
	os.Exit(cli.Main(os.Args[1:], options))
}

func findRepair(ctx context.Context) (*cli.Repair, error) {
	repair, err := localproc.FindRepair(ctx)
	return (*cli.Repair)(repair), err
}

func servePlugin(name string) {
	if builtins[name] == nil {
		fmt.Fprintf(os.Stderr, "no plugin named %q is built in\n", name)
		os.Exit(1)
	}
	sdk.Serve(builtins[name](version()))
}

// self returns a command that runs this executable.
func self(args ...string) *exec.Cmd {
	path, err := os.Executable()
	cmd := &exec.Cmd{Path: path, Args: append([]string{path}, args...), Err: err}
	if runtime.GOOS == "linux" && err == nil {
		// /proc/self/exe works even if the file has been removed.
		if _, err := os.Stat(path); err != nil {
			cmd.Path = "/proc/self/exe"
		}
	}
	return cmd
}

func version() string {
	if release != "" {
		return release
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" && build.Main.Version != "(devel)" {
		return build.Main.Version
	}
	return "dev"
}
