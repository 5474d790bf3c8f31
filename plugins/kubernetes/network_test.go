package main

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

// probing is the settings of a backend that may prove a closed network.
func (s *site) probing() object {
	return object{"kubeconfig": s.at(net.JoinHostPort(s.node, s.server().Port())), "network_probe": object{"image": rig.Busybox}}
}

// probed returns a plugin whose probe has had time to finish, however busy the node is.
func (s *site) probed() (probing *site) {
	eventually(s, "a probe to finish", func() bool {
		probing = s.with(s.probing())
		return !strings.Contains(must(probing.Probe(s.Context()))(s).Support(sdk.CapNetworkNone).Detail, "did not finish")
	})
	return probing
}

func (s *site) closedSpec() sdk.Spec {
	spec := s.spec(nil)
	spec.Policy.Network.Mode = sdk.NetworkNone
	return spec
}

// enforce stands in for a network plugin, which the rig's bridge is not. It
// rejects all but loopback in the network namespace of each pod that a policy
// of the site selects by id, while on is true. Exceptions are iptables matches.
func (s *site) enforce(exceptions ...string) (on *atomic.Bool) {
	on = &atomic.Bool{}
	on.Store(true)
	var running sync.WaitGroup
	s.Cleanup(running.Wait)
	running.Go(func() {
		closed := map[string]bool{}
		for ctx := s.Context(); sdk.Sleep(ctx, retryPause) == nil; {
			policies, err := s.admin.policies.List(ctx, metav1.ListOptions{})
			if err != nil || !on.Load() {
				continue
			}
			selected := map[string]bool{}
			for _, policy := range policies.Items {
				id := policy.Spec.PodSelector.MatchLabels[labelID]
				if selected[id] = len(policy.Spec.PolicyTypes) == 2 && len(policy.Spec.Egress) == 0; selected[id] && !closed[id] {
					// A pod that starts between two of these must not be closed without its exceptions.
					missed := slices.ContainsFunc(exceptions, func(match string) bool { return !inPod(ctx, id, "iptables -w -A OUTPUT "+match+" -j ACCEPT") })
					closed[id] = !missed && inPod(ctx, id, "iptables -w -A OUTPUT ! -o lo -j REJECT")
				}
			}
			for id := range closed {
				if !selected[id] {
					inPod(ctx, id, "iptables -w -F OUTPUT")
					delete(closed, id)
				}
			}
		}
	})
	return on
}

// inPod runs a program of the rig in the network namespace of a sandbox's guest.
func inPod(ctx context.Context, id, command string) bool {
	own, _ := os.Readlink("/proc/self/ns/net")
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		args, _ := os.ReadFile(process + "/cmdline")
		if string(args) != guestPath+"\x00__guest\x00" {
			continue
		}
		env, _ := os.ReadFile(process + "/environ")
		if theirs, _ := os.Readlink(process + "/ns/net"); theirs != own && bytes.Contains(env, []byte(`"id":"`+id+`"`)) {
			return exec.CommandContext(ctx, "nsenter", append([]string{"--net=" + process + "/ns/net"}, strings.Fields(command)...)...).Run() == nil
		}
	}
	return false
}

func TestClosedNetworkIsRefusedUnlessEnforced(t *testing.T) {
	s := newSite(t)
	review := func(s *site) error {
		_, err := s.Review(t.Context(), sdk.ReviewRequest{Spec: s.closedSpec()})
		return err
	}
	wantError(t, review(s), sdk.CodeUnsupported, "network_probe", `network.mode = "open"`)
	wantError(t, review(s.with(object{"network_probe": object{"image": rig.Busybox}})), sdk.CodeUnsupported, "loopback")
	probing := s.probed()
	wantError(t, review(probing), sdk.CodeUnsupported, "does not enforce NetworkPolicy", "Calico")
	wantError(t, must(probing.Probe(t.Context()))(t).Require(sdk.CapNetworkAllowlist), sdk.CodeUnsupported, "does not enforce NetworkPolicy")
	if left := s.namespace.Pods(); len(left) > 0 {
		t.Errorf("the probe left %v", left)
	}
}

func TestEachSandboxIsVerifiedAgain(t *testing.T) {
	s := newSite(t)
	enforcing := s.enforce()
	s = s.probed()
	check(t, must(s.Probe(t.Context()))(t).Require(sdk.CapNetworkNone))

	enforcing.Store(false)
	wantError(t, s.try(newRef(), s.closedSpec()), sdk.CodeUnsupported, "still reaches")

	enforcing.Store(true)
	s.make("/apis/networking.k8s.io/v1/NS/networkpolicies", `{metadata: {name: dns}, spec: {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53}]}]}}`)
	wantError(t, s.try(newRef(), s.closedSpec()), sdk.CodeUnsupported, "NetworkPolicy dns allows")
	if pods, policies := s.namespace.Pods(), must(s.admin.policies.List(t.Context(), metav1.ListOptions{}))(t); len(pods) > 0 || len(policies.Items) != 1 {
		t.Errorf("left the pods %v and %d policies, want only the administrator's policy", pods, len(policies.Items))
	}
}

func TestClosedNetworkUnderAStandInEnforcer(t *testing.T) {
	s := newSite(t)
	s.enforce()
	s.probed()
	match := regexp.MustCompile(`^(network/none|seal/open-to-none|allowlist/(is-the-only-route|carries-what-is-allowed|updates-in-place)|credentials/stay-outside|lifecycle/racing-creates-make-one|update/keeps-files)$`)
	report := must(conformance.Run(t.Context(), s.target(s.probing()), conformance.Options{Match: match}))(t)
	if passed := report.Count(conformance.StatusPass); passed != 8 {
		t.Errorf("%d checks passed, want 8: %+v", passed, report.Results)
	}
}

// A network plugin's own policies add up with sbx's, and sbx cannot list them.
func TestDNSThatStaysOpenFailsTheProof(t *testing.T) {
	s := newSite(t)
	resolver := must(net.ListenPacket("udp", net.JoinHostPort(s.node, "53")))(t)
	defer resolver.Close()
	go func() {
		for message := make([]byte, 512); ; {
			n, from, err := resolver.ReadFrom(message)
			if err != nil {
				return
			}
			message[2], message[3] = 0x81, 3 // a reply: no such name
			_, _ = resolver.WriteTo(message[:n], from)
		}
	}()
	s.enforce("-p udp --dport 53")
	wantError(t, must(s.probed().Probe(t.Context()))(t).Require(sdk.CapNetworkNone), sdk.CodeUnsupported, "DNS", s.node)
}
