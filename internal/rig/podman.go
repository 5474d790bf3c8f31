package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const podmanName = "podman"

// Podman's default limits are higher than a root without CAP_SYS_RESOURCE may set.
const podmanConfig = `[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "%[1]s/state"
image_copy_tmp_dir = "%[1]s"
[network]
network_config_dir = "%[1]s/networks"
`

const podmanStorage = `[storage]
driver = "overlay"
graphroot = "%[1]s/data"
runroot = "%[1]s/run"
`

const podmanRegistries = `[[registry]]
location = "` + registryAddress + `"
insecure = true
`

func startPodman(ctx context.Context, dir string) (stop func(), err error) {
	environment := []string{"TMPDIR=" + dir, "REGISTRY_AUTH_FILE=" + filepath.Join(dir, "auth.json")}
	for variable, content := range map[string]string{
		"CONTAINERS_CONF":            fmt.Sprintf(podmanConfig, dir),
		"CONTAINERS_STORAGE_CONF":    fmt.Sprintf(podmanStorage, dir),
		"CONTAINERS_REGISTRIES_CONF": podmanRegistries,
	} {
		path := filepath.Join(dir, variable)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			return nil, err
		}
		environment = append(environment, variable+"="+path)
	}
	engine := engineIn(dir)
	cmd := exec.Command("podman", "system", "service", "--time=0", engine.address())
	cmd.Env = environment
	cmd.Dir = dir // conmon writes a file named oom into its working folder.
	server, err := startProcess(ctx, dir, cmd, engine.ping)
	if err != nil {
		return nil, err
	}
	return func() {
		server.kill()
		// Podman's cgroups cannot be put under the rig's, so it has to remove them itself.
		remove := exec.Command("podman", "rm", "--all", "--force", "--time=0")
		remove.Env = cmd.Env
		if output, err := remove.CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "rig: removing Podman's containers: %v\n%s", err, output)
		}
	}, engine.seed(ctx)
}
