package localproc_test

import (
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (m *machine) specWithLoopback(policy sdk.Policy, loopback string) sdk.Spec {
	spec := m.spec(policy, paths{})
	if loopback != "" {
		spec.Settings = must(sdk.EncodeSettings(map[string]string{"loopback": loopback}))(m.t)
	}
	return spec
}

func TestLoopbackIsChosenOnceUnlessItIsSet(t *testing.T) {
	m := newNamespacesMachine(t)
	for _, c := range []struct {
		policy           sdk.Policy
		set, has, chosen string
		needsOwn         bool
	}{
		{open, "", "", "", false},
		{open, "", "", `"own"`, true},
		{open, "", "own", `"own"`, false},
		{open, "host", "own", `"host"`, true},
		{open, "own", "", `"own"`, false},
		{closed, "", "", "", true},
		{unconfined, "", "", "", true},
	} {
		req := sdk.ReviewRequest{Spec: m.specWithLoopback(c.policy, c.set), NeedsOwnLoopback: c.needsOwn}
		if c.has != "" {
			req.Current = new(m.specWithLoopback(c.policy, c.has))
		}
		if got := string(must(m.Review(t.Context(), req))(t).Settings["loopback"]); got != c.chosen {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	wantError(t, errorOf(m.Review(t.Context(), sdk.ReviewRequest{Spec: m.specWithLoopback(open, "mine")})), sdk.CodeInvalid, `write "own" or "host"`)
	wantError(t, errorOf(m.Review(t.Context(), sdk.ReviewRequest{Spec: m.specWithLoopback(unconfined, "own")})), sdk.CodeUnsupported, "needs user namespaces")
}

func TestProbeOfASharedLoopbackReachesOnlyItsOwnServer(t *testing.T) {
	m := newNamespacesMachine(t)
	if _, err := os.Stat("/usr/bin/python3"); err != nil {
		rig.Skip(t, "servers on a shared loopback", "needs /usr/bin/python3")
	}
	const serve = `
import os, signal, socket, sys
server = socket.create_server((sys.argv[1], 0))
print(server.getsockname()[1], flush=True)
if os.fork() == 0:
    os.closerange(0, 3)
    signal.pause()`
	hosts := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	defer hosts.Close()
	for _, policy := range []sdk.Policy{open, unconfined} {
		owner, other := m.create(policy, paths{}), m.create(policy, paths{})
		dial := func(s sandbox, port string, onlyOwn bool) error {
			runtime := must(m.Connect(t.Context(), s.ref))(t)
			defer runtime.Close()
			return errorOf(runtime.Dial(t.Context(), sdk.DialRequest{Port: uint16(number(port)), OnlyOwn: onlyOwn}))
		}
		for _, address := range []string{"127.0.0.1", "0.0.0.0"} {
			_, port := owner.python(serve, address)
			check(t, dial(owner, port, true))
			check(t, dial(other, port, false))
			wantError(t, dial(other, port, true), sdk.CodeDenied, "outside the sandbox")
		}
		wantError(t, dial(owner, strconv.Itoa(hosts.Addr().(*net.TCPAddr).Port), true), sdk.CodeDenied, "outside the sandbox")
	}
}
