package sdk_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/plugins/localproc"
	"github.com/sbx-provisioner/sbx/sdk"
)

// newExposed makes a sandbox with no network and one port, "web".
func newExposed(t *testing.T) *gated {
	g := planGated(t)
	g.spec.Policy.Network, g.spec.Ports = sdk.Network{Mode: sdk.NetworkNone}, []sdk.Port{{Name: "web", Port: 8000}}
	g.info = must(g.Create(t.Context(), sdk.CreateRequest{Ref: g.ref, Spec: g.spec}))(t)
	return g
}

// beside makes another sandbox in the same home.
func (g *gated) beside(spec sdk.Spec) (*gated, error) {
	other := *g
	other.ref.ID = strings.ToLower(rand.Text())
	g.t.Cleanup(func() {
		check(g.t, g.Destroy(context.Background(), sdk.DestroyRequest{Ref: other.ref}))
	})
	var err error
	other.info, err = g.Create(g.t.Context(), sdk.CreateRequest{Ref: other.ref, Spec: spec})
	return &other, err
}

// echo serves a port in the sandbox, and says more after its client's end.
func (g *gated) echo(port uint16) {
	listener := must(must(g.Connect(g.t.Context(), g.ref))(g.t).Listen(g.t.Context(), sdk.ListenRequest{Port: port}))(g.t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.Copy(conn, io.MultiReader(conn, strings.NewReader("after the end")))
			_ = conn.CloseWrite()
			_ = conn.Close()
		}
	}()
}

func TestFreePortOutlivesItsGatewayUnlessTaken(t *testing.T) {
	g := newExposed(t)
	web := g.info.Ports["web"]
	g.echo(8000)
	conn := must(net.Dial("tcp", web.Address))(t)
	defer conn.Close()
	must(io.WriteString(conn, "x"))(t)
	must(conn.Read(make([]byte, 1)))(t)
	g.killGateway()
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a connection that was cut gave %v, want a reset", err)
	}
	if _, proxy := g.exec(sdk.ExecRequest{Line: `printf %s "$http_proxy"`}); proxy != "" {
		t.Errorf("with no allowlist, http_proxy is %q", proxy)
	}
	if info := must(g.Inspect(t.Context(), g.ref))(t); info.Impaired != "" || info.Ports["web"] != web {
		t.Errorf("after a restart, got %+v, want %v", info, web)
	}

	g.killGateway()
	eventually(t, "the port to be free", func() bool {
		squatter, err := net.Listen("tcp", web.Address)
		if err == nil {
			t.Cleanup(func() { _ = squatter.Close() })
		}
		return err == nil
	})
	moved := must(g.Start(t.Context(), g.ref))(t).Ports["web"]
	if moved == web {
		t.Fatalf("it still claims %v", web)
	}
	check(t, must(net.Dial("tcp", moved.Address))(t).Close())

	bare := must(localproc.New("test").Configure(t.Context(), sdk.ConfigureRequest{Home: g.home}))(t)
	must(bare.(sdk.Stopper).Stop(t.Context(), g.ref))(t)
	eventually(t, "the gateway to exit", func() bool { return g.gateways() == nil })
}

func TestFreePortCanBePinnedWhereItIs(t *testing.T) {
	g := newExposed(t)
	pinnedAt := func(address string) sdk.Spec {
		spec := g.spec
		spec.Ports = []sdk.Port{{Name: "web", Port: 8000, HostPort: netip.MustParseAddrPort(address).Port()}}
		return spec
	}
	squatter := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer squatter.Close()
	_, err := g.Review(t.Context(), sdk.ReviewRequest{Spec: pinnedAt(squatter.Addr().String()), Current: &g.spec})
	wantError(t, err, sdk.CodeInvalid, "is in use")

	web := g.info.Ports["web"]
	must(g.Review(t.Context(), sdk.ReviewRequest{Spec: pinnedAt(web.Address), Current: &g.spec}))(t)
	if info := must(g.Update(t.Context(), sdk.UpdateRequest{Ref: g.ref, Spec: pinnedAt(web.Address)}))(t); info.Ports["web"] != web {
		t.Errorf("got %v, want %v", info.Ports["web"], web)
	}
}

func TestLinkCarriesAHalfCloseAndResetsWhenNobodyAnswers(t *testing.T) {
	server := newExposed(t)
	spec := server.spec
	spec.Ports, spec.Links = nil, []sdk.Link{{Name: "web", Port: 9000, Sandbox: server.ref.ID, To: "web"}}
	client, err := server.beside(spec)
	check(t, err)
	wantReset := func(when string) {
		if code, got := client.exec(client.client("127.0.0.1:9000", stalled{t})); code == 0 || !strings.Contains(got, "reset") {
			t.Errorf("%s, got exit %d and %q", when, code, got)
		}
	}
	wantReset("with no server")
	must(server.Stop(t.Context(), server.ref))(t)
	wantReset("with the target stopped")

	must(server.Start(t.Context(), server.ref))(t)
	server.echo(8000)
	payload := strings.Repeat(rand.Text(), 1<<18) // several times any window
	if code, got := client.exec(client.client("127.0.0.1:9000", strings.NewReader(payload))); code != 0 || got != payload+"after the end" {
		t.Errorf("got exit %d and %d bytes, ending in %q", code, len(got), got[max(0, len(got)-80):])
	}
}

// stalled is an input that says nothing until the test ends.
type stalled struct{ t *testing.T }

func (s stalled) Read([]byte) (int, error) {
	<-s.t.Context().Done()
	return 0, io.EOF
}

func TestLinkOnTheHostsLoopbackNeedsAPortOfItsOwn(t *testing.T) {
	g := planGated(t)
	var numbers []uint16
	for _, l := range []net.Listener{must(net.Listen("tcp", "127.0.0.1:0"))(t), must(net.Listen("tcp", "127.0.0.1:0"))(t)} {
		numbers = append(numbers, netip.MustParseAddrPort(l.Addr().String()).Port())
		check(t, l.Close())
	}
	g.spec.Policy.Network = sdk.Network{Mode: sdk.NetworkOpen}
	spec := g.spec
	g.spec.Ports = []sdk.Port{{Name: "web", Port: numbers[0]}}
	must(g.Create(t.Context(), sdk.CreateRequest{Ref: g.ref, Spec: g.spec}))(t)

	spec.Links = []sdk.Link{{Name: "web", Port: numbers[0], Sandbox: g.ref.ID, To: "web"}}
	if _, err := g.Review(t.Context(), sdk.ReviewRequest{Spec: spec}); sdk.CodeOf(err) != sdk.CodeInvalid || !strings.Contains(err.Error(), "allowlist") {
		t.Fatalf("a link on its target's port gave %v", err)
	}
	spec.Links[0].Port = numbers[1]
	client, err := g.beside(spec)
	check(t, err)
	g.echo(numbers[0])
	if _, got := client.exec(client.client(fmt.Sprint("127.0.0.1:", numbers[1]), strings.NewReader("echo "))); got != "echo after the end" {
		t.Errorf("a link on another port gave %q", got)
	}
}

func TestReviewRefusesPortsAndLinksThatMakeNoSense(t *testing.T) {
	g := planGated(t)
	web, link := sdk.Port{Name: "web", Port: 8000}, sdk.Link{Name: "api", Port: 9000, To: "api"}
	for want, bad := range map[string]sdk.Spec{
		"":                      {Ports: []sdk.Port{web}, Links: []sdk.Link{link}},
		"a name of its own":     {Ports: []sdk.Port{web, web}},
		"0 is not a port":       {Ports: []sdk.Port{{Name: "web"}}},
		"the allowlist's proxy": {Ports: []sdk.Port{{Name: "web", Port: 13128}}},
		"another host_port":     {Ports: []sdk.Port{{Name: "a", Port: 1, HostPort: 20001}, {Name: "b", Port: 2, HostPort: 20001}}},
		`belongs to link "api"`: {Links: []sdk.Link{link, link}},
		`belongs to port "web"`: {Ports: []sdk.Port{web}, Links: []sdk.Link{{Name: "api", Port: web.Port, To: "api"}}},
		"lower-case letters":    {Links: []sdk.Link{{Name: "api", Port: 9000, Sandbox: "../other", To: "api"}}},
	} {
		bad.Policy = g.spec.Policy
		_, err := g.Review(t.Context(), sdk.ReviewRequest{Spec: bad})
		if (err == nil) != (want == "") || err != nil && (sdk.CodeOf(err) != sdk.CodeInvalid || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
