package e2b_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/internal/rig/captable"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

// target skips the checks that send traffic out of a sandbox, for a reason.
func target(t *testing.T, backend object, noTraffic string) conformance.Target {
	executable := must(os.Executable())(t)
	const noProxy = "it is a check of sbx's proxy, and E2B applies rules of its own"
	unprovable := map[string]string{"network/": noTraffic, "seal/open-to-none": noTraffic, "allowlist/is-the-only-route": noTraffic, "seal/allowlist-to-none": noProxy}
	unprovable["snapshot/copy-has-its-own-network"] = noTraffic
	for _, name := range []string{"carries", "empty", "keeps-to-ports", "deny-wins", "guards", "refuses-another-host", "lists", "updates"} {
		unprovable["allowlist/"+name] = noProxy
	}
	for _, name := range []string{"reach", "keep-to", "need", "are-not-echoed", "change", "stay"} {
		unprovable["credentials/"+name] = noProxy
	}
	return conformance.Target{
		Name:            "e2b",
		Command:         func() *exec.Cmd { return exec.Command(executable, serveWord) },
		BackendSettings: must(sdk.EncodeSettings(backend))(t),
		SandboxSettings: must(sdk.EncodeSettings(object{"accept_header_rules": true}))(t),
		Unprovable:      unprovable,
	}
}

func TestConformance(t *testing.T) {
	if testing.Short() {
		t.Skip("runs the whole suite")
	}
	server := standIn(t, e2btest.Options{})
	target := target(t, settingsFor(server), "the stand-in records network rules and enforces none")
	target.Command = func() *exec.Cmd { return exec.Command(must(os.Executable())(t), serveForStandInWord) }
	if !server.SeparateUsers() {
		target.Unprovable["capability/exec.user"] = "the stand-in has only one uid unless it runs as root"
		for _, name := range []string{"exec/user-by-name", "files/write-keeps-the-owner", "files/as-another-user"} {
			target.Unprovable[name] = target.Unprovable["capability/exec.user"]
		}
	}
	route, byRoute := rig.NewRoute(t, "tcp", strings.TrimPrefix(server.APIURL, "http://")), settingsFor(server)
	byRoute["api_url"] = "http://" + route.Address
	target.Outage = conformance.Outage{Settings: must(sdk.EncodeSettings(byRoute))(t), Cut: route.Cut}
	target.Records = func(context.Context, sdk.Ref) (string, error) { return records(server), nil }
	captable.Check(t, "E2B stand-in", conformance.Test(t, target))
}

// records is all that E2B could have kept, apart from the streams to sandboxes.
func records(server *e2btest.Server) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%+v\n", server.Sandboxes())
	for _, r := range server.Requests() {
		if fmt.Fprintln(&text, r.URL.String()); !r.ToSandbox {
			text.Write(r.Body)
		}
	}
	return text.String()
}

// TestHosted spends the account's money, so a key alone does not start it.
func TestHosted(t *testing.T) {
	if os.Getenv("SBX_TEST_E2B_HOSTED") != "1" || os.Getenv("E2B_API_KEY") == "" {
		t.Skip("set SBX_TEST_E2B_HOSTED=1 and E2B_API_KEY to run the suite against a real account")
	}
	conformance.Test(t, target(t, object{}, "E2B's sandboxes cannot reach the suite's listeners on this machine"))
}
