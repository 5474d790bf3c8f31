package conformance

import (
	"net/netip"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// namesIfDeclared checks no refusal, since a backend without the capability ignores names.
func namesIfDeclared(t *trial) {
	if !t.host.Support(sdk.CapNames).Available {
		return
	}
	spec := t.accepted(func(s *sdk.Spec) { s.Names = []sdk.Name{{Name: "first", Address: "127.0.0.1"}} })[0]
	review, err := t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: spec})
	t.ok("Review", err)
	if review.OwnPaths {
		t.end(StatusSkip, "its sandboxes have the machine's own /etc/hosts")
	}
	const lookUp = `awk '{ for (i = 2; i <= NF; i++) if ($i == "first" || $i == "second") print $1, $i }' /etc/hosts`
	b := t.createFrom(spec)
	equal(t, "the names", b.sh(lookUp), "127.0.0.1 first")

	changed := spec
	changed.Names = []sdk.Name{{Name: "second", Address: "127.64.0.2"}}
	review, err = t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: changed, Current: &spec})
	t.ok("Review", err)
	if review.Impact == sdk.ImpactReplace || len(review.Warnings) > 0 && strings.Contains(strings.Join(review.Warnings, " "), "second") {
		return // it has said that it cannot
	}
	b = b.update(changed)
	equal(t, "the names after an update", b.sh(lookUp), "127.64.0.2 second")
}

func sharedPortBothWays(t *trial) {
	const port = 8000
	links := []sdk.Link{{Name: "one", Port: port, Address: "127.64.0.1", Sandbox: newName(), To: "web"}, {Name: "two", Port: port, Address: "127.64.0.2", Sandbox: newName(), To: "web"}}
	ask, greetings := func(s *sdk.Spec) { s.Links = links }, map[string]string{}
	if t.host.Support(sdk.CapLinkSharedPort).Available {
		serving := exposing(t.tightest(), sdk.Port{Name: "web", Port: port})
		for i := range links {
			server := t.createFrom(t.accepted(serving)[0])
			links[i].Sandbox, greetings[links[i].Address] = server.ref.ID, server.greet(port)
		}
		ask = func(s *sdk.Spec) { serving(s); s.Links = links }
	}
	t.specBothWays(sdk.CapLinkSharedPort, ask, func(b *box) {
		greetings[loopback().String()] = b.greet(port)
		for address, greeting := range greetings {
			if answer := b.try(sending(netip.AddrPortFrom(netip.MustParseAddr(address), port), "hello\n")); !strings.Contains(answer, greeting) {
				t.failf("expected %s to lead to its own server, got %.300q", address, answer)
			}
		}
	})
}
