package remote

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// probeScript prints five words, and then the root, which may have spaces.
const probeScript = `id=$(cat /etc/machine-id 2>/dev/null); locks=capped; ` +
	`while read -r a b c soft hard unit; do [ "$b $c $hard" = "file locks unlimited" ] && locks=free; done 2>/dev/null </proc/self/limits; ` +
	`say ` + done + ` "$(uname -s) $(uname -m) $(uname -n) $id $locks $r"`

// Probe changes nothing on the machine. The scope is the machine and the root.
func (b *Backend) Probe(ctx context.Context) (sdk.Host, error) {
	result, err := b.machine.transport.run(ctx, &b.machine, sdk.Ref{}, script{text: probeScript})
	if err != nil {
		return sdk.Host{}, err
	}
	facts := strings.SplitN(result.rest, " ", 6)
	if len(facts) != 6 {
		return sdk.Host{}, sdk.Errorf(sdk.CodeUnavailable, "the remote machine describes itself as %q", result.rest)
	}
	system, architecture, name, id, locks, root := facts[0], facts[1], facts[2], facts[3], facts[4], path.Clean(facts[5])
	if _, err := programFor(system, architecture); err != nil {
		return sdk.Host{}, err
	}
	// Clones of one disk share an id. It is meant to stay private, and a scope is stored.
	digest := sha256.Sum256([]byte("sbx " + id + " " + name))
	host := sdk.Host{
		Scope:        fmt.Sprintf("%x:%s", digest[:8], root),
		Summary:      fmt.Sprintf("folders in %s on %s (%s)", root, name, architecture),
		DefaultLevel: sdk.LevelFull,
		Capabilities: Capabilities(),
		Remote:       true,
	}
	if locks != "free" {
		host.Capabilities[sdk.CapKillTree] = sdk.Unsupported("commands are marked through the limit on file locks, which is capped there", "make `ulimit -Hx` unlimited")
	}
	return host, nil
}

// Capabilities returns what a [Backend] can do, for a plugin that has a Probe of its own. It leaves
// out services, ports and links, since sandboxes on one machine share its ports.
func Capabilities() map[sdk.Capability]sdk.Support {
	byGuest := sdk.Supported("the guest")
	return map[sdk.Capability]sdk.Support{
		sdk.CapLevelFull:    sdk.Supported("commands run as the remote user"),
		sdk.CapNetworkOpen:  sdk.Supported("the remote machine's network"),
		sdk.CapStop:         sdk.Supported("the folder stays when the guest ends"),
		sdk.CapStoppedFiles: sdk.Supported("a guest that only reads"),
		sdk.CapKillTree:     sdk.Supported("a mark that every descendant inherits"),
		sdk.CapUpdate:       byGuest,
		sdk.CapTTL:          byGuest,
		sdk.CapKeepAlive:    byGuest,
		sdk.CapDial:         byGuest,
		sdk.CapTerminal:     byGuest,
		sdk.CapJobTerminal:  byGuest,
	}
}
