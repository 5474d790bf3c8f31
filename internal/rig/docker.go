package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const dockerName = "docker"

// The containerd that dockerd would start by itself writes to /opt.
const containerdConfig = `version = 2
root = "%[1]s/containerd"
state = "%[1]s/containerd-state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
[grpc]
address = "%[1]s/containerd.sock"
`

func startDocker(ctx context.Context, dir string) (stop func(), err error) {
	containerd, err := startContainerd(ctx, dir)
	if err != nil {
		return nil, err
	}
	dockerd, err := startDockerd(ctx, dir, nil)
	if err != nil {
		containerd.kill()
		return nil, err
	}
	// Containers end with the rig's namespaces, which is quicker than asking them to.
	return func() { dockerd.kill(); containerd.kill() }, engineIn(dir).seed(ctx)
}

func startContainerd(ctx context.Context, dir string) (*process, error) {
	config := filepath.Join(dir, "containerd.toml")
	if err := os.WriteFile(config, fmt.Appendf(nil, containerdConfig, dir), 0o600); err != nil {
		return nil, err
	}
	if _, err := exec.LookPath("dockerd"); err != nil {
		return nil, errors.New("dockerd is not installed")
	}
	return startProcess(ctx, dir, exec.Command("containerd", "--config", config), func(context.Context) error {
		_, err := os.Stat(filepath.Join(dir, "containerd.sock"))
		return err
	})
}

// startDockerd starts the engine whose files are in dir, a child of the rig's folder.
func startDockerd(ctx context.Context, dir string, attributes *syscall.SysProcAttr) (*process, error) {
	engine := engineIn(dir)
	cmd := exec.Command("dockerd",
		"--host", engine.address(),
		"--group", "0",
		"--data-root", filepath.Join(dir, "data"),
		"--exec-root", filepath.Join(dir, "run"),
		"--pidfile", filepath.Join(dir, "dockerd.pid"),
		"--containerd", filepath.Join(dir, "containerd.sock"),
		// systemd is out of reach, and the rig removes the cgroup that has its folder's name.
		"--exec-opt", "native.cgroupdriver=cgroupfs",
		"--cgroup-parent", "/"+filepath.Base(filepath.Dir(dir)),
	)
	cmd.SysProcAttr = attributes
	return startProcess(ctx, dir, cmd, engine.ping)
}
