package conformance

import (
	"bufio"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	goplugin "github.com/hashicorp/go-plugin"

	"github.com/sbx-provisioner/sbx/sdk"
)

func pluginChecks() []check {
	return []check{
		{"plugin/describes-itself", "Describe gives the plugin's name, a version and a summary.", describesItself},
		{"plugin/schemas-are-sound", "Settings have unique names and known types, and only a backend's own top-level ones are sensitive.", schemasAreSound},
		{"plugin/scope-is-stable", "Every process of the plugin reports the same, non-empty scope.", scopeIsStable},
		{"plugin/probe-is-complete", "The default level is available, and every unavailable capability has a reason.", probeIsComplete},
		{"plugin/review-changes-nothing", "Review accepts a spec that Create would, and leaves a sandbox as it was.", reviewChangesNothing},
		{"plugin/second-review-is-quiet", "Reviewing the spec that a sandbox has gives the same settings, the same fingerprints and no impact.", secondReviewIsQuiet},
		{"plugin/exits-with-its-host", "The plugin exits within 5 seconds of its standard input closing, as it does when its host dies.", exitsWithItsHost},
	}
}

func (t *trial) describe() sdk.Description {
	description, err := t.plugin.client.Describe(t.ctx)
	t.ok("Describe", err)
	return description
}

func describesItself(t *trial) {
	description := t.describe()
	equal(t, "the plugin's name", description.Name, t.target.Name)
	if description.Version == "" || description.Summary == "" {
		t.failf("expected a version and a summary, got %q and %q", description.Version, description.Summary)
	}
}

func schemasAreSound(t *trial) { t.ok("the schemas", t.describe().Check()) }

func scopeIsStable(t *trial) {
	if t.host.Scope == "" {
		t.failf("expected a scope, got none")
	}
	host, err := t.launchAnother().Probe(t.ctx)
	t.ok("Probe", err)
	equal(t, "another process's scope", host.Scope, t.host.Scope)
}

func probeIsComplete(t *trial) {
	// A host that cannot confine may refuse its default rather than weaken it.
	if t.target.Policy == nil {
		t.ok("the default level", t.host.Require(t.spec.Policy.Requires()...))
	}
	if !slices.Contains(sdk.Capabilities(), sdk.Capability("level."+t.host.DefaultLevel)) {
		t.failf("expected a known default level, got %q", t.host.DefaultLevel)
	}
	for capability, support := range t.host.Capabilities {
		if !support.Available && support.Detail == "" {
			t.failf("expected a reason why %s is unavailable, got none", capability)
		}
	}
}

func reviewChangesNothing(t *trial) {
	b := t.create()
	b.write("kept", "yes")
	t.ok("Review of a new sandbox", errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: t.spec})))
	t.ok("Review of an existing one", errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: t.spec, Current: &t.spec})))
	t.wantListed(sdk.StatusRunning, b.ref)
	b.wantContent("kept", "yes")
}

func secondReviewIsQuiet(t *trial) {
	req := t.createRequest(t.newRef())
	first, err := t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: req.Spec})
	t.ok("Review", err)
	if first.Settings != nil {
		req.Spec.Settings = first.Settings
	}
	b := t.createWith(t.plugin, req)
	second, err := t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: req.Spec, Current: &req.Spec})
	t.ok("the second Review", err)
	if second.Impact != sdk.ImpactNone {
		t.failf("expected no impact, got %d because %q", second.Impact, second.Reason)
	}
	if second.Settings != nil && !second.Settings.Equal(req.Spec.Settings) {
		t.failf("expected the settings to stay %s, got %s", req.Spec.Settings, second.Settings)
	}
	for setting, fingerprint := range second.Fingerprints {
		equal(t, "the sandbox's fingerprint of "+setting, b.inspect().Fingerprints[setting], fingerprint)
	}
}

// exitsWithItsHost acts as a host, and then does what the kernel does when a host is
// killed: it closes the pipes and sends nothing.
func exitsWithItsHost(t *trial) {
	const limit = 5 * time.Second
	socketDir, err := os.MkdirTemp("/tmp", "sbx-") // TMPDIR may be too long for a socket
	t.ok("making a folder for the socket", err)
	t.cleanup(func(context.Context) error { return os.RemoveAll(socketDir) })

	cmd := t.target.Command()
	cmd.Env = append(slices.Clone(t.plugin.cmd.Env), goplugin.EnvUnixSocketDir+"="+socketDir)
	stdin, err := cmd.StdinPipe()
	t.ok("making a pipe", err)
	stdout, err := cmd.StdoutPipe()
	t.ok("making a pipe", err)
	t.ok("starting the plugin", cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // any status will do
		close(exited)
	}()
	defer func() {
		_ = cmd.Process.Kill()
		<-exited
	}()

	handshake := async(t, "the plugin's handshake", func() (string, error) { return bufio.NewReader(stdout).ReadString('\n') })
	t.ok("reading the handshake", errorOf(handshake()))
	select {
	case <-exited:
		t.failf("expected the plugin to run while its host does, but it exited: %s", cmd.ProcessState)
	default:
	}
	t.ok("closing the pipes", errors.Join(stdout.Close(), stdin.Close()))
	select {
	case <-exited:
	case <-time.After(limit):
		t.failf("expected the plugin to exit, but it still ran %s after its host was gone", limit)
	}
}
