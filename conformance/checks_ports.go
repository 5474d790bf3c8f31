package conformance

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func portChecks() []check {
	return []check{
		{"capability/forward", "Dial carries both ways past a half-close if it is declared, and is refused as unsupported if not.", inShared(dialsBothWays)},
		{"port/lasts-as-its-sandbox", "Even with no network, a port is reachable at the same address through stops and updates, until Destroy.", portLasts},
		{"port/outlasts-a-seal", "A port is reachable at the same address as soon as an Update that ends the sandbox's processes returns.", portOutlastsSeal},
		{"port/refuses-a-taken-one", "A host port that is in use is refused as invalid, and nothing changes.", refusesTakenPort},
		{"port/keeps-its-number", "With an open network, a port can have the same number on the host.", portKeepsNumber},
		{"link/reaches-one-port", "A link reaches its port and no other, of the same owner only, and follows an update.", linkReachesOnePort},
	}
}

func hostIPBothWays(t *trial) {
	ask := exposing(sdk.NetworkOpen, sdk.Port{Name: "web", Port: 8000, HostIP: "0.0.0.0"}, sdk.Port{Name: "datagrams", Port: 8000, HostIP: "0.0.0.0", UDP: true})
	t.specBothWays(sdk.CapPortHostIP, ask, func(b *box) {
		endpoint, token := b.inspect().Ports["web"], newName()
		equal(t, "whether the port has an endpoint", endpoint != sdk.Endpoint{}, true)
		datagramArrives(t, b, b.inspect().Ports["datagrams"].Address)
		if b.sh("command -v httpd || command -v python3 || true") == "" {
			t.end(StatusSkip, "the check's server needs httpd or python3")
		}
		b.write("index.html", token)
		server := b.start(shell("if command -v python3; then exec python3 -m http.server 8000; else exec httpd -f -p 8000; fi"))
		defer server.kill()
		t.eventually("the server to answer at "+endpoint.Address, func() bool {
			conn, err := net.DialTimeout("tcp", endpoint.Address, time.Second)
			if err != nil {
				return false
			}
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(5 * time.Second)) // if it is broken, so is the read
			fmt.Fprint(conn, get("/"))
			answer, _ := io.ReadAll(conn) // it may end with a reset
			return strings.Contains(string(answer), token)
		})
	})
}

// datagramArrives needs no server, since the kernel counts the datagrams that find none.
func datagramArrives(t *trial, b *box, address string) {
	const count = `while read -r kind _ refused _; do [ "$kind" != Udp: ] || echo "$refused"; done </proc/net/snmp`
	before := b.sh(count)
	t.eventually("a datagram to "+address+" to reach the sandbox", func() bool {
		conn, err := net.Dial("udp", address)
		if err != nil {
			return false
		}
		defer conn.Close()
		fmt.Fprint(conn, "hello")
		return b.sh(count) != before
	})
}

func exposing(mode sdk.NetworkMode, ports ...sdk.Port) specOption {
	return func(s *sdk.Spec) { s.Policy.Network, s.Ports = sdk.Network{Mode: mode}, ports }
}

// tightest is the most restrictive network that the backend has, which tests a port or a
// link hardest.
func (t *trial) tightest() sdk.NetworkMode {
	if t.host.Support(sdk.CapNetworkNone).Available {
		return sdk.NetworkNone
	}
	return sdk.NetworkOpen
}

// freePort is below the ephemeral range, so no client is given it by chance.
func (t *trial) freePort() (port uint16) {
	t.eventually("a free port on this machine", func() bool {
		port = 20000 + mathrand.N[uint16](10000)
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback(), port)))
		return err == nil && l.Close() == nil
	})
	return port
}

// serve runs a server on the sandbox's loopback, which needs no program there.
func (b *box) serve(port uint16, answer func(sdk.Conn)) {
	l, err := b.rt.Listen(b.ctx, sdk.ListenRequest{Port: port})
	if sdk.CodeOf(err) == sdk.CodeUnsupported {
		b.end(StatusSkip, "the check's server needs Listen: %v", err)
	}
	b.ok("Listen", err)
	b.background.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			b.background.Go(func() {
				defer conn.Close()
				answer(conn)
				_ = conn.CloseWrite() // if it is broken, its client says so
			})
		}
	})
}

// greet serves a port, and returns the name that it answers each line with.
func (b *box) greet(port uint16) (name string) {
	name = newName()
	b.serve(port, func(conn sdk.Conn) {
		if _, err := bufio.NewReader(conn).ReadString('\n'); err == nil {
			fmt.Fprint(conn, name)
		}
	})
	return name
}

// greeting returns what an address answers to this machine.
func (t *trial) greeting(address string) (string, error) {
	return async(t, "a request to "+address, func() (string, error) {
		conn, err := new(net.Dialer).DialContext(t.ctx, "tcp", address)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		defer context.AfterFunc(t.ctx, func() { _ = conn.Close() })()
		fmt.Fprintln(conn, "hello")
		answer, err := io.ReadAll(conn)
		return string(answer), err
	})()
}

func (t *trial) wantGreeting(address, name string) {
	answer, err := t.greeting(address)
	t.ok("a request to "+address, err)
	equal(t, "the answer of "+address, answer, name)
}

func dialsBothWays(b *box) {
	req := sdk.DialRequest{Port: b.freePort()}
	if !b.host.Support(sdk.CapDial).Available {
		b.refused("Dial, which is not declared", errorOf(b.rt.Dial(b.ctx, req)), sdk.CodeUnsupported)
		return
	}
	b.refused("Dial with nothing listening", errorOf(b.rt.Dial(b.ctx, req)), sdk.CodeUnavailable)
	const trailer = "after the end"
	b.serve(req.Port, func(conn sdk.Conn) {
		if _, err := io.Copy(conn, conn); err == nil {
			fmt.Fprint(conn, trailer)
		}
	})
	conn, err := b.rt.Dial(b.ctx, req)
	b.ok("Dial", err)
	defer conn.Close()
	payload := strings.Repeat(rand.Text(), 1<<17)
	b.background.Go(func() {
		if _, err := io.WriteString(conn, payload); err == nil {
			_ = conn.CloseWrite() // if it is broken, its reader finds out
		}
	})
	answer, err := async(b.trial, "reading the connection", func() ([]byte, error) { return io.ReadAll(conn) })()
	b.ok("reading the connection", err)
	equal(b.trial, "the size of the echo", len(answer), len(payload+trailer))
	equal(b.trial, "the echo", string(answer), payload+trailer)
}

func portLasts(t *trial) {
	web, api := sdk.Port{Name: "web", Port: 8000}, sdk.Port{Name: "api", Port: 8001}
	specs := t.specs(exposing(t.tightest(), web), exposing(t.tightest(), api, web))
	b := t.createFrom(specs[0])
	endpoint := b.info.Ports[web.Name]
	prove := func(b *box) {
		t.wantGreeting(endpoint.Address, b.greet(web.Port))
		listed, err := t.plugin.List(t.ctx, sdk.ListRequest{Owner: t.owner})
		t.ok("List", err)
		for _, info := range append(listed, b.inspect(), b.info) {
			equal(t, "the port's endpoint", info.Ports[web.Name], endpoint)
		}
	}
	b.always(prove)
	if t.host.Support(sdk.CapUpdate).Available {
		b = b.update(specs[1])
		prove(b)
		t.wantGreeting(b.info.Ports[api.Name].Address, b.greet(api.Port))
	}
	b.destroyNow()
	t.eventually("the port to close", func() bool {
		conn, err := new(net.Dialer).DialContext(t.ctx, "tcp", endpoint.Address)
		if err == nil {
			_ = conn.Close()
		}
		return err != nil
	})
}

func portOutlastsSeal(t *trial) {
	web := sdk.Port{Name: "web", Port: 8000}
	at := func(l sdk.Level) specOption {
		return func(s *sdk.Spec) {
			exposing(t.tightest(), web)(s)
			s.Policy.Level = l
		}
	}
	b, sealed := t.beforeSealing(at(sdk.LevelWorkspaceWrite), at(sdk.LevelReadOnly))
	address := b.info.Ports[web.Name].Address
	t.wantGreeting(address, b.update(sealed).greet(web.Port))
}

// pinned returns a spec with a host port, and skips the check on a backend
// whose ports are not on this machine.
func (t *trial) pinned(mode sdk.NetworkMode, port sdk.Port) sdk.Spec {
	spec := t.specs(exposing(mode, sdk.Port{Name: port.Name, Port: port.Port}))[0]
	spec.Ports = []sdk.Port{port}
	if _, err := t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: spec}); sdk.CodeOf(err) == sdk.CodeUnsupported {
		t.end(StatusSkip, "%v", err)
	}
	return spec
}

func refusesTakenPort(t *trial) {
	port := sdk.Port{Name: "web", Port: 8000, HostPort: t.freePort()}
	own := t.pinned(t.tightest(), port)
	taken := t.newRequest(own)
	taken.Spec.Ports = []sdk.Port{{Name: port.Name, Port: port.Port, HostPort: t.listen(loopback()).tcp.Port()}}
	t.refused("Create", errorOf(t.plugin.Create(t.ctx, taken)), sdk.CodeInvalid)
	t.wantGone(taken.Ref)

	b := t.createFrom(own)
	name := b.greet(port.Port)
	t.ok("Review of the port that the sandbox has", errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: own, Current: &own})))
	t.refused("Review", errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: taken.Spec, Current: &own})), sdk.CodeInvalid)
	if t.host.Support(sdk.CapUpdate).Available {
		t.refused("Update", errorOf(t.plugin.Update(t.ctx, sdk.UpdateRequest{Ref: b.ref, Spec: taken.Spec})), sdk.CodeInvalid)
	}
	t.wantGreeting(netip.AddrPortFrom(loopback(), port.HostPort).String(), name)
}

// portKeepsNumber matters most where the sandbox's loopback is this machine's.
func portKeepsNumber(t *trial) {
	number := t.freePort()
	b := t.createFrom(t.pinned(sdk.NetworkOpen, sdk.Port{Name: "web", Port: number, HostPort: number}))
	address := netip.AddrPortFrom(loopback(), number).String()
	equal(t, "the port's address", b.info.Ports["web"].Address, address)
	t.wantGreeting(address, b.greet(number))
}

func linkReachesOnePort(t *trial) {
	t.need(sdk.CapLinks)
	admin, api := sdk.Port{Name: "admin", Port: 8001}, sdk.Port{Name: "api", Port: 8000}
	serverSpec := t.specs(exposing(t.tightest(), admin, api))[0]
	linkedTo := func(server *box) sdk.Spec {
		spec := serverSpec
		spec.Ports, spec.Links = nil, []sdk.Link{{Name: "api", Port: api.Port, Sandbox: server.ref.ID, To: api.Name}}
		return spec
	}
	wantReach := func(b *box, port sdk.Port, name string, want bool) {
		answer := b.try(sending(netip.AddrPortFrom(loopback(), port.Port), "hello\n"))
		if strings.Contains(answer, name) != want {
			t.failf("expected reaching the port %q to be %t, got %.300q", port.Name, want, answer)
		}
	}

	first := t.createFrom(serverSpec)
	apiName, adminName := first.greet(api.Port), first.greet(admin.Port)
	client := t.createFrom(linkedTo(first))
	wantReach(client, api, apiName, true)
	wantReach(first, admin, adminName, true)
	wantReach(client, admin, adminName, false)

	stranger := t.createRequest(t.track(sdk.Ref{ID: newName(), Owner: newName()}))
	stranger.Spec = linkedTo(first)
	wantReach(t.createWith(t.plugin, stranger), api, apiName, false)

	if t.host.Support(sdk.CapUpdate).Available {
		second := t.createFrom(serverSpec)
		wantReach(client.update(linkedTo(second)), api, second.greet(api.Port), true)
	}
}
