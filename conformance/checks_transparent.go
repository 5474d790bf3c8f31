package conformance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// directly sends text to a name, as a program that knows of no proxy does.
func directly(name string, port uint16, text string) sdk.ExecRequest {
	return sdk.ExecRequest{Argv: []string{"sh", "-c", tcpClient, name, fmt.Sprint(port)}, Stdin: strings.NewReader(text)}
}

// transparentIfDeclared checks no refusal, since no request asks for this capability. Without it,
// allowlist/is-the-only-route requires that such a program reaches nothing.
func transparentIfDeclared(t *trial) {
	if !t.host.Support(sdk.CapNetworkTransparent).Available {
		return
	}
	const unlisted = "unlisted.onion" // which no resolver would ask about (RFC 7686)
	yes, no := t.listen(loopback()), t.listen(loopback())
	t.createUnder(allowing([]string{yes.tcp.String()})).always(func(b *box) {
		refused, fronted, token := newName(), newName(), newName()
		b.try(directly(sdk.HostName, no.tcp.Port(), get("/"+refused)))
		b.try(directly(sdk.HostName, yes.tcp.Port(), "GET /"+fronted+" HTTP/1.0\r\nHost: other.example.com\r\n\r\n"))
		b.try(directly(unlisted, yes.tcp.Port(), get("/"+refused)))
		b.wantServed(yes, token, directly(sdk.HostName, yes.tcp.Port(), get("/"+token)))
		equal(t, "whether a port that is not allowed was reached", no.hasHeard(refused), false)
		equal(t, "whether a name that is not allowed led to a server", yes.hasHeard(refused), false)
		equal(t, "whether a request for another Host got through", yes.hasHeard(fronted), false)

		log, err := t.plugin.NetworkLog(t.ctx, b.ref)
		if sdk.CodeOf(err) == sdk.CodeUnsupported {
			return
		}
		t.ok("NetworkLog", err)
		for _, target := range []string{no.tcp.String(), unlisted} {
			logged := slices.ContainsFunc(log.Entries, func(e sdk.NetworkEntry) bool { return e.Target == target && e.Refused })
			equal(t, "whether the log has the refusal of "+target, logged, true)
		}
	})
}
