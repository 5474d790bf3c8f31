package conformance

import (
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// capabilityChecks try each capability that a request can ask for, whichever
// way the backend has answered. So none of them is ever skipped.
func capabilityChecks() []check {
	const rule = " works if it is declared, and is refused as unsupported if not."
	policy := func(capability sdk.Capability, ask func(*sdk.Policy)) check {
		return check{
			"capability/" + string(capability), "Creating a sandbox whose policy needs " + string(capability) + rule,
			func(t *trial) { policyBothWays(t, capability, ask) },
		}
	}
	return []check{
		policy(sdk.CapLevelReadOnly, func(p *sdk.Policy) { p.Level = sdk.LevelReadOnly }),
		policy(sdk.CapLevelWorkspaceWrite, func(p *sdk.Policy) { p.Level = sdk.LevelWorkspaceWrite }),
		policy(sdk.CapLevelFull, func(p *sdk.Policy) { p.Level = sdk.LevelFull }),
		policy(sdk.CapNetworkNone, func(p *sdk.Policy) { p.Network.Mode = sdk.NetworkNone }),
		policy(sdk.CapNetworkAllowlist, func(p *sdk.Policy) { p.Network.Mode = sdk.NetworkAllowlist }),
		policy(sdk.CapNetworkOpen, func(p *sdk.Policy) { p.Network.Mode = sdk.NetworkOpen }),
		policy(sdk.CapLimitCPU, func(p *sdk.Policy) { p.Limits.CPU = 1 }),
		policy(sdk.CapLimitMemory, func(p *sdk.Policy) { p.Limits.Memory = 256 << 20 }),
		policy(sdk.CapLimitPIDs, func(p *sdk.Policy) { p.Limits.PIDs = 256 }),
		{"capability/unknown-policy", "A level that the backend has never heard of is refused as unsupported.", func(t *trial) {
			policyBothWays(t, "level.unheard-of", func(p *sdk.Policy) { p.Level = "unheard-of" })
		}},
		{"capability/stop", "Stopping and starting" + rule, inOwn(func(b *box) {
			b.bothWays(sdk.CapStop, "Stop", errorOf(b.plugin.Stop(b.ctx, b.ref)))
			b.bothWays(sdk.CapStop, "Start", errorOf(b.plugin.Start(b.ctx, b.ref)))
			b.reconnect(b.plugin).sh("true")
		})},
		{"capability/update", "Updating" + rule, inOwn(func(b *box) {
			b.bothWays(sdk.CapUpdate, "Update", errorOf(b.plugin.Update(b.ctx, sdk.UpdateRequest{Ref: b.ref, Spec: b.spec})))
			b.reconnect(b.plugin).sh("true")
		})},
		{"capability/exec.terminal", "Asking for a terminal" + rule, inShared(func(b *box) {
			b.execBothWays(sdk.CapTerminal, onTerminal("test -t 0 && echo yes"), "yes")
		})},
		{"capability/exec.user", "Running as another user and group" + rule, inShared(func(b *box) {
			req := shell(`echo "$(id -u):$(id -g)"`)
			req.User, req.Dir = "65534:65534", "/"
			b.execBothWays(sdk.CapUser, req, req.User)
		})},
	}
}

func (t *trial) bothWays(capability sdk.Capability, what string, err error) {
	if t.host.Support(capability).Available {
		t.ok(what+", which is declared", err)
	} else {
		t.refused(what+", which is not declared", err, sdk.CodeUnsupported)
	}
}

func (b *box) execBothWays(capability sdk.Capability, req sdk.ExecRequest, output string) {
	c := b.start(req)
	b.bothWays(capability, "Exec with "+string(capability), errorOf(c.wait()))
	if !b.host.Support(capability).Available {
		output = ""
	}
	equal(b.trial, "the output", strings.TrimSpace(c.stdout.String()), output)
}

func policyBothWays(t *trial, capability sdk.Capability, ask func(*sdk.Policy)) {
	req := t.createRequest(t.newRef())
	ask(&req.Spec.Policy)
	if !t.host.Support(capability).Available {
		t.refused("Review", errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: req.Spec})), sdk.CodeUnsupported)
		t.refused("Create", errorOf(t.plugin.Create(t.ctx, req)), sdk.CodeUnsupported)
		t.wantGone(req.Ref)
		return
	}
	// A backend may offer a level with only one kind of network, or the reverse.
	var refusal error
	for _, policy := range t.policies() {
		ask(&policy)
		req.Spec.Policy = policy
		if refusal = errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: req.Spec})); refusal == nil {
			t.createWith(t.plugin, req).wantOutput("echo up", "up")
			return
		}
	}
	t.failf("expected Review to accept some policy with %s, got %s", capability, describeError(refusal))
}

// policies returns the target's policy, then the others with a writable
// workspace that the backend's capabilities allow.
func (t *trial) policies() []sdk.Policy {
	policies := []sdk.Policy{t.spec.Policy}
	for _, level := range []sdk.Level{sdk.LevelWorkspaceWrite, sdk.LevelFull} {
		for _, mode := range []sdk.NetworkMode{sdk.NetworkNone, sdk.NetworkOpen} {
			policy := t.spec.Policy
			same := policy.Level == level && policy.Network.Mode == mode
			policy.Level, policy.Network.Mode = level, mode
			if !same && t.host.Require(policy.Requires()...) == nil {
				policies = append(policies, policy)
			}
		}
	}
	return policies
}
