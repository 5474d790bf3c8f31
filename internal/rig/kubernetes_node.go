package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	nodeName    = "rig"
	nodeAddress = "10.244.0.1"
	nodeBridge  = "sbx-pods"
	cniPrograms = "/usr/lib/cni"
)

// nodeSetup runs in the node's folder and mount namespace, and becomes its containerd.
// The kubelet would set six sysctls for the whole machine, so it is shown files that have its values.
// A bridge without a MAC address of its own changes it as pods come and go, and dockerd forbids forwarding.
const nodeSetup = `
ip link add ` + nodeBridge + ` address 02:00:0a:f4:00:01 type bridge
ip address add ` + nodeAddress + `/24 dev ` + nodeBridge + `
ip link set ` + nodeBridge + ` up
iptables --wait --append FORWARD --in-interface ` + nodeBridge + ` --out-interface ` + nodeBridge + ` --jump ACCEPT
for folder in /run /var/lib /var/log; do mount -n -t tmpfs -o mode=755 tmpfs $folder; done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  name=${setting%=*}
  echo "${setting#*=}" >"/run/${name##*/}"
  mount -n --bind "/run/${name##*/}" "/proc/sys/$name"
done
mount -n --make-rshared /
echo $$ >node.pid
exec containerd --config containerd.toml
`

// Root may lack CAP_SYS_RESOURCE, and an AppArmor profile would be loaded for the whole machine.
const nodeRuntimeConfig = `version = 2
root = "%[1]s/containerd"
state = "%[1]s/containerd-state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = "%[1]s/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + pauseImage + `"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "` + cniPrograms + `"
conf_dir = "%[1]s"
`

const nodeNetworkConfig = `{"cniVersion": "0.4.0", "name": "rig", "plugins": [{
  "type": "bridge", "bridge": "` + nodeBridge + `",
  "ipam": {"type": "host-local", "dataDir": "%[1]s/addresses", "routes": [{"dst": "0.0.0.0/0", "gw": "` + nodeAddress + `"}],
    "ranges": [[{"subnet": "10.244.0.0/24", "gateway": "` + nodeAddress + `"}]]}
}, {"type": "portmap", "capabilities": {"portMappings": true}}]}
`

// No image can be pulled again, so none is collected, and a full disk evicts nothing.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%[1]s/containerd.sock
address: ` + nodeAddress + `
healthzPort: 0
tlsCertFile: %[1]s/` + certificateFile + `
tlsPrivateKeyFile: %[1]s/` + keyFile + `
authentication:
  x509: {clientCAFile: %[1]s/` + certificateFile + `}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
podLogsDir: %[1]s/pod-logs
volumePluginDir: %[1]s/volume-plugins
resolvConf: ""
clusterDNS: [` + nodeAddress + `]
makeIPTablesUtilChains: false
cgroupDriver: cgroupfs
cgroupRoot: /%[2]s
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 0
maxPods: 150
kubeAPIQPS: 200
kubeAPIBurst: 400
serializeImagePulls: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
`

// cgroup is the one that the rig removes: it has the name of the rig's folder.
func (c cluster) cgroup() string { return filepath.Base(filepath.Dir(string(c))) }

func (c cluster) startRuntime(ctx context.Context) (*process, error) {
	if err := errors.Join(
		os.WriteFile(c.file("containerd.toml"), fmt.Appendf(nil, nodeRuntimeConfig, c), 0o600),
		os.WriteFile(c.file("pods.conflist"), fmt.Appendf(nil, nodeNetworkConfig, c), 0o600),
	); err != nil {
		return nil, err
	}
	cmd := exec.Command("sh", "-ec", nodeSetup)
	cmd.Args[0] = "containerd" // It names the log.
	cmd.Dir, cmd.Env, cmd.SysProcAttr = string(c), clusterEnvironment, ownMounts()
	runtime, err := startProcess(ctx, string(c), cmd, func(context.Context) error {
		_, err := os.Stat(c.file("containerd.sock"))
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, image := range []string{pauseImage, Busybox, Empty} {
		if err := c.ensure(ctx, image, ""); err != nil {
			runtime.kill()
			return nil, err
		}
	}
	return runtime, nil
}

func (c cluster) startKubelet(ctx context.Context) (*process, error) {
	config := c.file("kubelet.yaml")
	pid, err := os.ReadFile(c.file("node.pid"))
	if err := errors.Join(err, makeCgroups(c.cgroup()), os.WriteFile(config, fmt.Appendf(nil, kubeletConfig, c, c.cgroup()), 0o600)); err != nil {
		return nil, err
	}
	cmd := exec.Command("nsenter", "--mount", "--target", strings.TrimSpace(string(pid)), kubernetesProgram("kubelet"),
		"--config="+config, "--kubeconfig="+c.kubeconfig(clusterAdmin), "--root-dir="+c.file("kubelet"),
		"--hostname-override="+nodeName, "--node-ip="+nodeAddress, "--housekeeping-interval=1m",
	)
	cmd.Args[0] = "kubelet"
	cmd.Env = clusterEnvironment
	return startProcess(ctx, string(c), cmd, c.has("/api/v1/nodes/"+nodeName, "KubeletReady"))
}

// makeCgroups makes a top-level cgroup in every hierarchy.
func makeCgroups(name string) error {
	hierarchies := []string{"/sys/fs/cgroup/cgroup.procs"}
	if _, err := os.Stat(hierarchies[0]); err != nil {
		hierarchies, _ = filepath.Glob("/sys/fs/cgroup/*/cgroup.procs")
	}
	for _, file := range hierarchies {
		if err := os.MkdirAll(filepath.Join(filepath.Dir(file), name), 0o755); err != nil {
			return fmt.Errorf("making the node's cgroup: %w", err)
		}
	}
	return nil
}
