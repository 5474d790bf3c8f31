package docker

import (
	"context"
	"fmt"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

func (b *backend) Probe(ctx context.Context) (sdk.Host, error) {
	e, err := b.engine(ctx)
	if err != nil {
		return sdk.Host{}, err
	}
	info, err := e.CachedInfo(ctx, true)
	if err != nil {
		return sdk.Host{}, err
	}
	if info.OSType != "linux" {
		return sdk.Host{}, sdk.Errorf(sdk.CodeUnsupported, "the engine at %s runs %s containers; switch it to Linux containers", e.Endpoint.Address, info.OSType)
	}
	limit := func(available bool, controller, mechanism string) sdk.Support {
		if !available || info.CgroupDriver == "none" {
			return sdk.Unsupported("the engine has no "+controller+" cgroup", "enable that controller on its machine; a rootless engine needs cgroup v2 and delegation by systemd")
		}
		return sdk.Supported(mechanism)
	}
	memory := "the container's memory cgroup, with no swap"
	if !info.SwapLimit {
		memory = "the container's memory cgroup, which on this engine does not count swap"
	}
	product, scope := "Docker", "Docker engine "+info.ID
	if e.Podman {
		// Its id is new with every call.
		product, scope = "Podman", fmt.Sprintf("Podman storage %s:%s", info.Name, info.DockerRootDir)
	}
	return sdk.Host{
		Scope:        scope,
		Summary:      fmt.Sprintf("%s %s, linux/%s, at %s", product, info.ServerVersion, guest.Architecture(info.Architecture), e.Endpoint.Address),
		DefaultLevel: sdk.LevelFull,
		Remote:       !e.Endpoint.IsLocal(),
		Suggested:    sdk.Settings{"image": []byte(`"` + defaultImage + `"`)},
		Capabilities: map[sdk.Capability]sdk.Support{
			sdk.CapLevelReadOnly:       sdk.Supported("a read-only root and workspace"),
			sdk.CapLevelWorkspaceWrite: sdk.Supported("a read-only root"),
			sdk.CapLevelFull:           sdk.Supported("the container's own filesystem"),
			sdk.CapNetworkNone:         sdk.Supported("a network namespace with only loopback"),
			sdk.CapNetworkAllowlist:    sdk.SupportedByGateway(),
			sdk.CapNetworkTransparent:  sdk.SupportedByGateway(),
			sdk.CapNetworkOpen:         sdk.Supported("the engine's default bridge"),
			sdk.CapLimitCPU:            limit(info.CPUCfsQuota, "cpu", "the container's cpu cgroup"),
			sdk.CapLimitMemory:         limit(info.MemoryLimit, "memory", memory),
			sdk.CapLimitPIDs:           limit(info.PidsLimit, "pids", "the container's pids cgroup"),
			sdk.CapMount:               e.mountSupport(info),
			sdk.CapWorkspacePath:       sdk.Supported("a volume that starts with the image's files"),
			sdk.CapTTL:                 sdk.Supported("a timer in the guest"),
			sdk.CapKeepAlive:           sdk.Supported("a timer in the guest"),
			sdk.CapPorts:               sdk.SupportedByGateway(),
			sdk.CapPortHostIP:          sdk.Supported("a port that the engine publishes"),
			sdk.CapLinks:               sdk.SupportedByGateway(),
			sdk.CapLinkSharedPort:      sdk.SupportedByGateway(),
			sdk.CapNames:               sdk.Supported("the container's /etc/hosts"),
			sdk.CapDial:                sdk.Supported("the guest, on the container's loopback"),
			sdk.CapServices:            sdk.Supported("processes of the guest"),
			sdk.CapServiceControl:      sdk.Supported("the guest, or a visiting one in the service's container"),
			sdk.CapServiceImages:       sdk.Supported("containers on the sandbox's loopback"),
			sdk.CapServiceIsolation:    sdk.Supported("a PID namespace for each container"),
			sdk.CapCaches:              sdk.Supported("volumes that no sandbox owns"),
			sdk.CapSnapshot:            sdk.Supported("a commit, and a copy of the volumes"),
			sdk.CapSnapshotSecrets:     sdk.Supported("only files are saved"),
			sdk.CapSnapshotBase:        e.overlaySupport(info),
			sdk.CapStop:                sdk.Supported("stopping the container"),
			sdk.CapStoppedFiles:        sdk.Supported("a helper container with the sandbox's volumes"),
			sdk.CapUpdate:              sdk.Supported("a new container with the same files"),
			sdk.CapTerminal:            sdk.Supported("a pseudo-terminal in the container"),
			sdk.CapJobTerminal:         sdk.Supported("a pseudo-terminal that the guest holds"),
			sdk.CapUser:                sdk.Supported("the guest, which is the container's root"),
			sdk.CapKillTree:            sdk.Supported("a mark that every descendant inherits"),
		},
	}, nil
}
