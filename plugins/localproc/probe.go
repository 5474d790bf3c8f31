package localproc

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

const unconfinedFix = `use another backend, or run with no isolation: unconfined = true in backend "localproc", with level = "full" and network.mode = "open"`

func (b *backend) Probe(ctx context.Context) (sdk.Host, error) {
	confinement := probeConfinement(ctx)
	if err := ctx.Err(); err != nil {
		return sdk.Host{}, err
	}
	scope, err := b.scope()
	if err != nil {
		return sdk.Host{}, err
	}
	suggested, err := sdk.EncodeSettings(sandboxSettings{ReadPaths: suggestedPaths()})
	if err != nil {
		return sdk.Host{}, err
	}
	noLimits := sdk.Unsupported("localproc does not limit resources", "remove the limit, or use another backend")
	capabilities := map[sdk.Capability]sdk.Support{
		sdk.CapLevelReadOnly:       confinement,
		sdk.CapLevelWorkspaceWrite: confinement,
		sdk.CapLevelFull:           b.fullSupport(),
		sdk.CapNetworkNone:         confinement,
		sdk.CapNetworkOpen:         confinement,
		sdk.CapLimitCPU:            noLimits,
		sdk.CapLimitMemory:         noLimits,
		sdk.CapLimitPIDs:           noLimits,
		sdk.CapMount:               confinement,
		sdk.CapStop:                sdk.Supported("processes end and files stay"),
		sdk.CapUpdate:              sdk.Supported("a restart over the same files"),
		sdk.CapTerminal:            sdk.Supported("a pseudo-terminal"),
		sdk.CapUser:                sdk.Unsupported("a localproc sandbox has one user", "leave the user out"),
		sdk.CapKillTree:            guest.KillTreeSupport(),
	}
	if confinement.Available {
		capabilities[sdk.CapNetworkNone] = sdk.Supported("a network namespace with only loopback")
		capabilities[sdk.CapMount] = mountSupport()
	}
	if confinement.Available || b.unconfined {
		capabilities[sdk.CapNetworkOpen] = sdk.Supported("the host's network")
	}
	return sdk.Host{
		Scope:        scope,
		Summary:      fmt.Sprintf("this machine (%s/%s), in %s", runtime.GOOS, runtime.GOARCH, b.root),
		DefaultLevel: sdk.LevelWorkspaceWrite,
		Capabilities: capabilities,
		Suggested:    suggested,
	}, nil
}

func (b *backend) fullSupport() sdk.Support {
	if b.unconfined {
		return sdk.Supported("plain processes, with no isolation")
	}
	return sdk.Unsupported("on localproc it lets commands change this machine", `set unconfined = true in backend "localproc" to accept that`)
}

// scope digests the machine's identity, which is meant to stay on the machine.
func (b *backend) scope() (string, error) {
	machine := strings.TrimSpace(machineID())
	if machine == "" {
		var err error
		if machine, err = os.Hostname(); err != nil {
			return "", sdk.Errorf(sdk.CodeUnavailable, "identifying this machine: %w", err)
		}
	}
	digest := sha256.Sum256([]byte("sbx localproc " + machine))
	return fmt.Sprintf("%x:%s", digest[:8], b.root), nil
}
