package e2b_test

import (
	"io"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestPortsAreURLs(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.spec.Ports = []sdk.Port{{Name: "web", Port: 8080, HostPort: 80}}
	wantError(t, errorOf(a.Review(a.ctx, sdk.ReviewRequest{Spec: a.spec})), sdk.CodeUnsupported, "host_port")
	a.spec.Ports[0].HostPort = 0
	for _, public := range []bool{true, false} {
		a.set(object{"public_ports": public})
		warnings := must(a.Review(a.ctx, sdk.ReviewRequest{Spec: a.spec}))(t).Warnings
		if strings.Contains(strings.Join(warnings, "\n"), "traffic token") == public {
			t.Errorf("with public_ports = %v, the warnings are %q", public, warnings)
		}
	}
	want := func(sandbox sdk.Sandbox, port string) {
		t.Helper()
		host := port + "-" + sandbox.BackendID + "." + e2btest.Domain
		if got := sandbox.Ports["web"]; got != (sdk.Endpoint{URL: "https://" + host, Address: host + ":443"}) {
			t.Errorf("got %+v, want %s", got, host)
		}
	}
	want(must(a.create())(t), "8080")
	want(must(a.Inspect(a.ctx, a.ref))(t), "8080") // with no notes
	a.spec.Ports[0].Port = 3000
	want(a.record(a.update()), "3000")
	want(must(a.Inspect(a.ctx, a.ref))(t), "3000")
}

func TestDialCarriesBothWays(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	wantError(t, errorOf(a.runtime().Dial(a.ctx, sdk.DialRequest{Port: 8080})), sdk.CodeUnavailable, "8080")
	// It answers only at the end of its input, and listens before the command returns.
	const server = `use IO::Socket::INET; $l = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8080", Listen => 1) or die;
		exit if fork; $c = $l->accept; undef $/; $all = <$c>; print $c $all`
	a.wantOutput(sdk.ExecRequest{Argv: []string{"perl", "-e", server}}, "")
	conn := must(a.runtime().Dial(a.ctx, sdk.DialRequest{Port: 8080}))(t)
	sent := strings.Repeat("\x00\xffdata", 50_000)
	must(io.WriteString(conn, sent))(t)
	check(t, conn.CloseWrite())
	if got := must(io.ReadAll(conn))(t); string(got) != sent {
		t.Errorf("got %d bytes back, want the same %d", len(got), len(sent))
	}
	check(t, conn.Close())
}
