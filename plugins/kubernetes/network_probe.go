package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// probeTimeout leaves room in the minute that sbx gives a probe.
	probeTimeout = 45 * time.Second
	probeTTL     = 2 * probeTimeout
	probeOwner   = "network-probe"

	// How long a probe's result is cached. Each sandbox's network is verified anyway.
	enforcedTTL   = 24 * time.Hour
	unenforcedTTL = time.Minute
)

var errNoPodInTime = errors.New("the network probe did not finish, since its pod was still waiting for a node or its image")

type probeSettings struct {
	placement
	Image string `json:"image"`
}

// probeResult is what a probe found, as it is cached in sbx's folder.
type probeResult struct {
	Enforced bool      `json:"enforced"`
	At       time.Time `json:"at"`
}

func (v probeResult) isFresh() bool {
	return time.Since(v.At) < unenforcedTTL || v.Enforced && time.Since(v.At) < enforcedTTL
}

// closedNetwork says whether a pod has been shown to lose its network here.
func (b *backend) closedNetwork(ctx context.Context, c *cluster, scope string) sdk.Support {
	if b.settings.NetworkProbe == nil {
		return sdk.Unsupported("many clusters accept a NetworkPolicy and enforce nothing, and this one has not been shown to differ",
			"add network_probe {} to the backend block, which lets sbx find out with a pod, or "+openInstead)
	}
	file := filepath.Join(b.home, pluginName, fmt.Sprintf("network-%.8x.json", sha256.Sum256([]byte(scope))))
	var found probeResult
	if content, err := os.ReadFile(file); err != nil || json.Unmarshal(content, &found) != nil || !found.isFresh() {
		err := b.probeNetwork(ctx, c)
		if errors.Is(err, errNoPodInTime) {
			// A sandbox has longer to start, and is refused before its first command if it fails.
			return sdk.Supported("a deny-all NetworkPolicy, which each pod must be shown to obey: " + err.Error())
		}
		if err != nil && !errors.Is(err, errUnenforced) {
			return sdk.Unsupported("the network probe failed: "+err.Error(), "try again, or "+openInstead)
		}
		found = probeResult{Enforced: err == nil, At: time.Now()}
		if content, err := json.Marshal(found); err == nil && filepath.IsAbs(file) && os.MkdirAll(filepath.Dir(file), 0o700) == nil {
			_ = os.WriteFile(file, content, 0o600) // without it, the next process probes again
		}
	}
	if !found.Enforced {
		return sdk.Unsupported(errUnenforced.Error()+": a pod under a deny-all policy still reached the API server",
			"install a network plugin that does, such as Calico or Cilium, or "+openInstead)
	}
	return sdk.Supported("a deny-all NetworkPolicy, shown to hold for each pod")
}

// probeNetwork makes a sandbox with a closed network, and removes it.
func (b *backend) probeNetwork(ctx context.Context, c *cluster) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, err := c.addresses(ctx); err != nil {
		return err
	}
	namespace, err := c.ownNamespace(ctx)
	if err != nil {
		return err
	}
	probe, user := b.settings.NetworkProbe, cmp.Or(firstUID(namespace), "65534")
	ref := sdk.Ref{ID: randomID("probe"), Owner: probeOwner}
	x, err := c.ensurePod(ctx, ref, "network probe", spec{
		sandboxSettings: sandboxSettings{placement: probe.placement, Image: cmp.Or(probe.Image, defaultImage), RunAs: user, Requests: map[string]string{"cpu": "10m"}},
		Policy:          sdk.Policy{Level: sdk.LevelWorkspaceWrite, Network: sdk.Network{Mode: sdk.NetworkNone}, Limits: sdk.Limits{CPU: 1, Memory: 128 << 20}},
		Lifetime:        sdk.Lifetime{TTL: probeTTL},
		Created:         time.Now(),
	})
	if err != nil {
		return err
	}
	x, err = b.finish(ctx, c, x, func(string) {})
	if err != nil && ctx.Err() != nil {
		if err = errNoPodInTime; x.state(mainContainer).Running != nil {
			err = fmt.Errorf("its pod did not finish within %s", probeTimeout)
		}
	}
	b.relays.Forget(ref)
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_ = c.remove(cleanup, x) // its ttl ends it, and gc removes it
	return err
}
