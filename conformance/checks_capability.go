package conformance

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// capabilityChecks try each capability, whether or not the backend declares it. The
// others are with the rest of the checks on their subject.
func capabilityChecks() []check {
	const rule = " works if it is declared, and is refused as unsupported if not."
	policy := func(capability sdk.Capability, ask func(*sdk.Policy)) check {
		return check{
			"capability/" + string(capability), "Creating a sandbox whose policy needs " + string(capability) + rule,
			func(t *trial) { t.specBothWays(capability, func(s *sdk.Spec) { ask(&s.Policy) }, isUp) },
		}
	}
	lifetime := func(capability sdk.Capability, lifetime sdk.Lifetime) check {
		return check{"capability/" + string(capability), "Creating a sandbox that expires by " + string(capability) + rule, func(t *trial) {
			t.specBothWays(capability, func(s *sdk.Spec) { s.Lifetime = lifetime }, func(b *box) {
				isUp(b)
				equal(t, "whether Inspect gives an expiry", !b.inspect().ExpiresAt.IsZero(), true)
			})
		}}
	}
	return []check{
		policy(sdk.CapLevelReadOnly, func(p *sdk.Policy) { p.Level = sdk.LevelReadOnly }),
		policy(sdk.CapLevelWorkspaceWrite, func(p *sdk.Policy) { p.Level = sdk.LevelWorkspaceWrite }),
		policy(sdk.CapLevelFull, func(p *sdk.Policy) { p.Level = sdk.LevelFull }),
		policy(sdk.CapNetworkNone, func(p *sdk.Policy) { p.Network.Mode = sdk.NetworkNone }),
		policy(sdk.CapNetworkAllowlist, func(p *sdk.Policy) { p.Network.Mode = sdk.NetworkAllowlist }),
		policy(sdk.CapNetworkOpen, func(p *sdk.Policy) { p.Network.Mode = sdk.NetworkOpen }),
		policy(sdk.CapNetworkWildcard, func(p *sdk.Policy) { p.Network = sdk.Network{Mode: sdk.NetworkAllowlist, Allow: []string{"*"}} }),
		{"capability/network.log", "Reading the network log" + rule, inShared(func(b *box) {
			b.bothWays(sdk.CapNetworkLog, "NetworkLog", errorOf(b.plugin.NetworkLog(b.ctx, b.ref)))
		})},
		{"capability/network.transparent", "If it is declared, a program that knows of no proxy reaches what is allowed by name, and nothing else.", transparentIfDeclared},
		{"capability/network.reload", "If it is declared, an update of rules, ports and links closes the connections that it removes, and no others.", reloadIfDeclared},
		{"capability/network.credentials", "Giving a sandbox a credential" + rule, credentialsBothWays},
		policy(sdk.CapLimitCPU, func(p *sdk.Policy) { p.Limits.CPU = 1 }),
		policy(sdk.CapLimitMemory, func(p *sdk.Policy) { p.Limits.Memory = 256 << 20 }),
		policy(sdk.CapLimitPIDs, func(p *sdk.Policy) { p.Limits.PIDs = 256 }),
		{"capability/unknown-policy", "A level that the backend has never heard of is refused as unsupported.", func(t *trial) {
			t.specBothWays("level.unheard-of", level("unheard-of"), isUp)
		}},
		lifetime(sdk.CapTTL, sdk.Lifetime{TTL: 30 * time.Minute}),
		lifetime(sdk.CapKeepAlive, sdk.Lifetime{KeepAlive: 30 * time.Minute}),
		{"capability/port", "Creating a sandbox with a port" + rule, func(t *trial) {
			t.specBothWays(sdk.CapPorts, withPort, func(b *box) {
				equal(t, "whether the port has an endpoint", b.info.Ports["web"] != sdk.Endpoint{}, true)
			})
		}},
		{"capability/port.links_only", "Creating a sandbox with a port that links reach, and that has no endpoint," + rule, linksOnlyBothWays},
		{"capability/port.host_ip", "Creating a sandbox with a TCP and a UDP port that its backend publishes" + rule, hostIPBothWays},
		{"capability/link", "Creating a sandbox with a link" + rule, linkBothWays},
		{"capability/link.shared_port", "Creating a sandbox whose links and own server all have one port" + rule, sharedPortBothWays},
		{"capability/names", "If it is declared, a sandbox's names are in its /etc/hosts, and an update changes them or warns.", namesIfDeclared},
		{"capability/workspace.mount", "Creating a sandbox whose workspace is a folder of this machine" + rule, func(t *trial) {
			dir := t.hostFolder()
			t.ok("writing a file", os.WriteFile(filepath.Join(dir, "given"), []byte("yes"), 0o644))
			t.specBothWays(sdk.CapMount, func(s *sdk.Spec) { s.Mount = &sdk.Mount{Source: dir} }, func(b *box) { b.wantContent("given", "yes") })
		}},
		{"capability/workspace.path", "Creating a sandbox whose workspace is at a given path" + rule, func(t *trial) {
			t.specBothWays(sdk.CapWorkspacePath, func(s *sdk.Spec) { s.WorkspacePath = "/opt/given" }, func(b *box) {
				equal(t, "the workspace's path", b.info.WorkspacePath, "/opt/given")
				b.write("file", "yes")
				b.wantOutput("cat /opt/given/file; pwd", "yes/opt/given")
			})
		}},
		{"capability/service.image", "Starting a service that is only an image" + rule, inShared(serviceImageBothWays)},
		{"capability/service.isolation", "If it is declared, commands and a service with an image see none of each other's processes.", inShared(serviceIsolationIfDeclared)},
		{"capability/snapshot.secrets", "Taking a snapshot of a sandbox that holds secrets" + rule, inOwn(func(b *box) {
			b.setSecrets(map[string]string{"TOKEN": "held"})
			b.bothWays(sdk.CapSnapshotSecrets, "Snapshot", errorOf(b.trySnapshot(b.newSnapshotID())))
		})},
		{"capability/snapshot.base", "Making a base, whose short-lived copies can rename folders and have nothing of each other's," + rule, baseBothWays},
		{"capability/exec.kill_tree", "KILL ends a command whose daemon holds its output open, and the daemon too if that is declared.", inShared(killTreeBothWays)},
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
		{"capability/job.terminal", "Starting a job with a terminal" + rule, inShared(terminalJobBothWays)},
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

func isUp(b *box) { b.wantOutput("echo up", "up") }

// specBothWays tries a capability that a spec asks for.
func (t *trial) specBothWays(capability sdk.Capability, ask specOption, prove func(*box)) {
	if t.host.Support(capability).Available {
		prove(t.createFrom(t.accepted(ask)[0]))
		return
	}
	// A plugin cannot refuse a field that was added after it was written, so sbx sends these only where they are declared.
	added := []sdk.Capability{sdk.CapWorkspacePath, sdk.CapPortLinksOnly, sdk.CapPortHostIP, sdk.CapLinkSharedPort}
	if _, mentioned := t.host.Capabilities[capability]; !mentioned && slices.Contains(added, capability) {
		return
	}
	req := t.createRequest(t.newRef())
	ask(&req.Spec)
	t.refused("Review", errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: req.Spec})), sdk.CodeUnsupported)
	t.refused("Create", errorOf(t.plugin.Create(t.ctx, req)), sdk.CodeUnsupported)
	t.wantGone(req.Ref)
}

func withPort(s *sdk.Spec) { s.Ports = []sdk.Port{{Name: "web", Port: 8000}} }

func linkBothWays(t *trial) {
	server := newName()
	if t.host.Support(sdk.CapLinks).Available {
		server = t.createFrom(t.accepted(withPort)[0]).ref.ID
	}
	t.specBothWays(sdk.CapLinks, func(s *sdk.Spec) {
		s.Links = []sdk.Link{{Name: "web", Port: t.freePort(), Sandbox: server, To: "web"}}
	}, isUp)
}

func linksOnlyBothWays(t *trial) {
	port := sdk.Port{Name: "api", Port: 8000, LinksOnly: true}
	ask := func(s *sdk.Spec) { s.Ports = []sdk.Port{port} }
	if t.host.Support(sdk.CapPortLinksOnly).Available {
		ask = exposing(t.tightest(), port)
	}
	t.specBothWays(sdk.CapPortLinksOnly, ask, func(server *box) {
		equal(t, "the port's endpoint", server.inspect().Ports[port.Name], sdk.Endpoint{})
		name, spec := server.greet(port.Port), server.spec
		spec.Ports, spec.Links = nil, []sdk.Link{{Name: port.Name, Port: port.Port, Sandbox: server.ref.ID, To: port.Name}}
		if answer := t.createFrom(spec).try(sending(netip.AddrPortFrom(loopback(), port.Port), "hello\n")); !strings.Contains(answer, name) {
			t.failf("expected a link to reach the port, got %.300q", answer)
		}
	})
}

func serviceImageBothWays(b *box) {
	declared := b.host.Support(sdk.CapServiceImages).Available
	if declared && b.target.ServiceImage == "" {
		b.end(StatusSkip, "no image was named to run as a service (--service-image, or Target.ServiceImage)")
	}
	b.bothWays(sdk.CapServiceImages, "StartService", b.rt.StartService(b.ctx, sdk.ServiceRequest{Name: b.dir, Image: sdk.ServiceImage{
		Name: cmp.Or(b.target.ServiceImage, "example.invalid/none"),
		Args: shell(`trap exit TERM; echo "$WORD"; ` + forever).Argv, Env: map[string]string{"WORD": b.dir},
	}}))
	if declared {
		b.awaitService(b.dir, "to print its variable", func(s sdk.ServiceStatus) bool { return strings.Contains(s.Output, b.dir) })
		b.stopService(b.dir, true)
	}
}

// serviceIsolationIfDeclared checks no refusal, since no request asks for this capability.
func serviceIsolationIfDeclared(b *box) {
	if !b.host.Support(sdk.CapServiceIsolation).Available {
		return
	}
	if b.target.ServiceImage == "" {
		b.end(StatusSkip, "no image was named to run as a service (--service-image, or Target.ServiceImage)")
	}
	// Each side must find its own mark, which shows that the search works.
	mark := newName()
	search := `echo "sees" $(cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' | grep -o '` + mark + `[-][a-z]*' | sort -u); `
	command := b.start(shell(": " + mark + "-command; " + forever)).await("ready")
	service := shell(": " + mark + "-service; trap exit TERM; " + search + forever)
	b.ok("StartService", b.rt.StartService(b.ctx, sdk.ServiceRequest{
		Name: b.dir, Process: service, Image: sdk.ServiceImage{Name: b.target.ServiceImage, Args: service.Argv},
	}))
	status := b.awaitService(b.dir, "to print ready", func(s sdk.ServiceStatus) bool { return strings.Contains(s.Output, "ready") })
	seen := b.sh(search)
	b.stopService(b.dir, true)
	command.kill()
	equal(b.trial, "the processes that the service sees", status.Output, "sees "+mark+"-service\nready\n")
	equal(b.trial, "the processes that a command sees", seen, "sees "+mark+"-command")
}

// killTreeBothWays checks no refusal, since no request asks for this capability.
func killTreeBothWays(b *box) {
	h := b.daemon()
	h.script = strings.Replace(h.script, silenced, "", 1)
	c := b.start(h.stubborn())
	h.wantAlive()
	c.kill()
	if b.host.Support(sdk.CapKillTree).Available {
		h.wantStill()
	}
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
