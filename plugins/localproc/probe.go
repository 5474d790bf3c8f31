package localproc

import (
	"context"
	"fmt"
	"maps"
	"runtime"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/local"
)

const unconfinedFix = `use another backend, or run with no isolation: unconfined = true in backend "localproc", with level = "full" and network.mode = "open"`

func (b *backend) Probe(ctx context.Context) (sdk.Host, error) {
	found, err := b.probeAgain(ctx)
	if err != nil {
		return sdk.Host{}, err
	}
	suggested, err := sdk.EncodeSettings(sandboxSettings{ReadPaths: suggestedPaths()})
	if err != nil {
		return sdk.Host{}, err
	}
	capabilities := map[sdk.Capability]sdk.Support{
		sdk.CapLevelReadOnly:       found.levels,
		sdk.CapLevelWorkspaceWrite: found.levels,
		sdk.CapLevelFull:           b.fullSupport(),
		sdk.CapNetworkNone:         found.levels,
		sdk.CapNetworkOpen:         found.levels,
		sdk.CapLimitCPU:            found.levels,
		sdk.CapLimitMemory:         found.levels,
		sdk.CapLimitPIDs:           found.levels,
		sdk.CapMount:               found.levels,
		sdk.CapServices:            found.levels,
		sdk.CapServiceControl:      found.levels,
		sdk.CapDial:                found.levels,
		sdk.CapPorts:               found.levels,
		sdk.CapLinks:               found.levels,
		sdk.CapLinkSharedPort:      found.levels,
		sdk.CapNames:               found.levels,
		sdk.CapCaches:              found.levels,
		sdk.CapServiceImages:       sdk.Unsupported("localproc runs no images", "give the service a command, or use the Docker backend"),
		sdk.CapWorkspacePath:       sdk.Unsupported("localproc runs no images", "leave the path out, or use the Docker backend"),
		sdk.CapPortHostIP:          sdk.Unsupported("localproc opens ports only on this machine's loopback", "leave host_ip out, or use the Docker backend"),
		sdk.CapTTL:                 sdk.Supported("a timer in the guest"),
		sdk.CapKeepAlive:           sdk.Supported("a timer in the guest"),
		sdk.CapStop:                sdk.Supported("processes end and files stay"),
		sdk.CapStoppedFiles:        sdk.Supported("a guest that only reads, confined as the sandbox is"),
		sdk.CapUpdate:              sdk.Supported("a restart over the same files"),
		sdk.CapSnapshot:            sdk.Supported("a copy of its folders, by reflinks where the file system has them"),
		sdk.CapSnapshotSecrets:     sdk.Supported("only files are saved"),
		sdk.CapSnapshotBase:        b.baseSupport(found.namespaces),
		sdk.CapTerminal:            sdk.Supported("a pseudo-terminal"),
		sdk.CapJobTerminal:         sdk.Supported("a pseudo-terminal that the guest holds"),
		sdk.CapUser:                sdk.Unsupported("a localproc sandbox has one user", "leave the user out"),
		sdk.CapKillTree:            guest.KillTreeSupport(),
	}
	switch {
	case found.namespaces.Available:
		capabilities[sdk.CapLevelReadOnly] = sdk.Supported("a read-only mount, in " + found.levels.Detail)
		capabilities[sdk.CapNetworkNone] = sdk.Supported("a network namespace with only loopback")
		capabilities[sdk.CapNetworkAllowlist], capabilities[sdk.CapNetworkTransparent] = sdk.SupportedByGateway(), sdk.SupportedByGateway()
		capabilities[sdk.CapMount] = mountSupport()
		capabilities[sdk.CapServices] = sdk.Supported("processes that the guest supervises")
		capabilities[sdk.CapServiceControl] = sdk.Supported("the guest")
		capabilities[sdk.CapCaches] = sdk.Supported("bind mounts from " + string(b.caches))
		capabilities[sdk.CapDial] = sdk.Supported("through the guest")
		capabilities[sdk.CapPorts], capabilities[sdk.CapLinks] = sdk.SupportedByGateway(), sdk.SupportedByGateway()
		capabilities[sdk.CapLinkSharedPort], capabilities[sdk.CapNames] = sdk.SupportedByGateway(), sdk.Supported("an /etc/hosts of its own")
	case found.levels.Available:
		declined := sdk.Unsupported(found.namespaces.Detail, "use the Docker backend, or "+found.namespaces.Fix)
		capabilities[sdk.CapNetworkNone] = sdk.Supported("seccomp, which allows no IP socket; the guest provides TCP on a loopback of its own")
		capabilities[sdk.CapNetworkAllowlist], capabilities[sdk.CapMount] = declined, declined
		for _, capability := range []sdk.Capability{sdk.CapNetworkTransparent, sdk.CapServices, sdk.CapServiceControl, sdk.CapDial, sdk.CapPorts, sdk.CapLinks, sdk.CapLinkSharedPort, sdk.CapNames, sdk.CapCaches} {
			capabilities[capability] = declined
		}
	}
	if found.levels.Available {
		maps.Copy(capabilities, probeLimits())
	}
	if found.levels.Available || b.unconfined {
		capabilities[sdk.CapNetworkOpen] = sdk.Supported("the host's network")
	}
	return sdk.Host{
		Scope:        local.Root(b.root).Scope(),
		Summary:      fmt.Sprintf("this machine (%s/%s), in %s", runtime.GOOS, runtime.GOARCH, b.root),
		DefaultLevel: sdk.LevelWorkspaceWrite,
		Capabilities: capabilities,
		Suggested:    suggested,
		Exports:      b.caches.exports(),

		OpenSharesLoopback: true,
	}, nil
}

func (b *backend) fullSupport() sdk.Support {
	if b.unconfined {
		return sdk.Supported("plain processes, with no isolation")
	}
	return sdk.Unsupported("on localproc it lets commands change this machine", `set unconfined = true in backend "localproc" to accept that`)
}
