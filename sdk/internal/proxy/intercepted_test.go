package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

// intercept opens a connection that the proxy takes for one to an address. It is served only
// once it is open, so that a reset cannot fail the dial.
func (b *bench) intercept(to netip.AddrPort) session {
	l := listen(b.t)
	s := (&bench{t: b.t, address: l.Addr().String()}).open()
	go func() {
		_ = b.proxy.Serve(b.t.Context(), func() (duplex.Conn, error) {
			conn, err := l.AcceptTCP()
			if err != nil {
				return nil, err
			}
			return intercept.Conn{Conn: duplex.TCP(conn), To: to}, nil
		})
	}()
	return s
}

// resolver asks the proxy, with Go's own client.
func (b *bench) resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return b.intercept(intercept.Resolver).TCPConn, nil
	}}
}

func (b *bench) resolve(name string) (netip.Addr, error) {
	found, err := b.resolver().LookupNetIP(b.t.Context(), "ip4", name+".")
	if err != nil {
		return netip.Addr{}, err
	}
	return found[0].Unmap(), nil
}

// directly connects as a program that knows of no proxy does.
func (b *bench) directly(target string) session {
	parsed := must(hostrule.ParseTarget(target, 0))(b.t)
	return b.intercept(netip.AddrPortFrom(must(b.resolve(parsed.Host.Name()))(b.t), parsed.Port))
}

// bothWays runs a test of tunnels over CONNECT, and over intercepted connections.
func bothWays(t *testing.T, test func(t *testing.T, b *bench, connect func(target string) session)) {
	for name, connect := range map[string]func(*bench, string) session{"connect": (*bench).connect, "intercepted": (*bench).directly} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			test(t, b, func(target string) session { return connect(b, target) })
		})
	}
}

func (s session) wantReset() {
	s.t.Helper()
	if got, err := io.ReadAll(s.in); !errors.Is(err, syscall.ECONNRESET) {
		s.t.Errorf("got %q and %v, want a reset", got, err)
	}
}

func wantNoName(t *testing.T, name string, err error) {
	t.Helper()
	if failure, _ := errors.AsType[*net.DNSError](err); failure == nil || !failure.IsNotFound {
		t.Errorf("%s gave %v, want no such name", name, err)
	}
}

func TestLookupOfARefusedNameGoesNoFurther(t *testing.T) {
	b := newBench(t, func(p *Proxy) { p.SetHostName("box") })
	for _, name := range []string{"secret.example.org", "ADS.example.com", "example.com"} {
		_, err := b.resolve(name)
		wantNoName(t, name, err)
	}
	_, err := b.resolver().LookupTXT(t.Context(), "secret.example.org.")
	wantNoName(t, "a TXT record", err)
	b.lookups.want(t, "lookups")
	const unlisted = "no rule of network.allow matches it"
	b.refusals.want(t, "refusals", unlisted, `network.deny has "ads.example.com"`, unlisted, unlisted)

	for name, want := range map[string]string{"app.localhost": "127.0.0.1", "box": "127.0.0.1", hostrule.HostName: intercept.Gateway.String()} {
		if got := must(b.resolve(name))(t); got.String() != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	addr := must(b.resolve("WWW.example.com"))(t)
	if names := must(b.resolver().LookupAddr(t.Context(), addr.String()))(t); !intercept.Range.Contains(addr) || fmt.Sprint(names) != "[www.example.com.]" {
		t.Errorf("the name has %s, which leads back to %q", addr, names)
	}
	b.lookups.want(t, "lookups", "www.example.com.")
	b.allowed.want(t, "the log", "lookup www.example.com invalid IP")
}

func TestAllowedNameThatDoesNotExistIsNotFound(t *testing.T) {
	b := newBench(t, func(p *Proxy) {
		p.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
			return nil, &net.DNSError{IsNotFound: true}
		}
	})
	_, err := b.resolve("typo.example.com")
	wantNoName(t, "a missing name", err)
}

func TestInterceptedConnectionIsJudgedByNameAndByAddress(t *testing.T) {
	b := newBench(t)
	target, paths := site(t, httptest.NewServer)
	port := must(hostrule.ParseTarget(target, 0))(t).Port
	to := func(addr netip.Addr) session { return b.intercept(netip.AddrPortFrom(addr, port)) }
	named := must(b.resolve("www.example.com"))(t)
	for path, addr := range map[string]netip.Addr{"/named": named, "/host": intercept.Gateway} {
		s := to(addr)
		s.send("GET %s HTTP/1.0\r\n\r\n", path)
		s.answer(http.StatusOK, path)
	}
	to(netip.MustParseAddr("192.0.2.7")).wantReset()
	to(named.Next()).wantReset()
	b.proxy.SetRules(must(hostrule.Parse([]string{"*.example.com"}, nil))(t))
	to(named).wantReset()
	to(intercept.Gateway).wantReset()
	b.proxy.SetRules(must(hostrule.Parse([]string{"127.0.0.1"}, nil))(t))
	to(named).wantReset()

	const unlisted, private = "no rule of network.allow matches it", " address that network.allow does not list"
	b.refusals.want(t, "refusals", unlisted, "it is a reserved"+private, "it resolves to 127.0.0.1, a loopback"+private, "it is a loopback"+private, unlisted)
	if len(paths.lines) != 2 {
		t.Errorf("the server was asked for %q", paths.lines)
	}
}

func TestProxyTakesAnAddressThatItGaveOutForItsName(t *testing.T) {
	b := newBench(t)
	target, _ := site(t, httptest.NewServer)
	to := netip.AddrPortFrom(must(b.resolve("www.example.com"))(t), must(hostrule.ParseTarget(target, 0))(t).Port)
	socks := b.open()
	socks.send("\x05\x01\x00\x05\x01\x00\x01%s%s", to.Addr().AsSlice(), []byte{byte(to.Port() >> 8), byte(to.Port())})
	socks.expect("\x05\x00" + string(socksReply(replyOK)))
	for s, path := range map[session]string{socks: "/", b.connect(to.String()): "/", b.open(): "http://" + to.String() + "/"} {
		s.send("GET %s HTTP/1.1\r\nHost: www.example.com\r\n\r\n", path)
		s.answer(http.StatusOK, "/")
		s.send("GET %s HTTP/1.1\r\nHost: example.org\r\n\r\n", path)
		s.answer(http.StatusForbidden, "differs from the target")
	}
	b.connect(netip.AddrPortFrom(intercept.Gateway, to.Port()).String())
}

func TestAddressesOutliveTheirGateway(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names")
	first, second := New(hostrule.List{}, nil), New(hostrule.List{}, nil)
	first.KeepNames(path)
	given := map[netip.Addr]hostrule.Host{}
	const names = 3000 // enough for some hashes to collide
	for i := range names {
		host := must(hostrule.ParseName(fmt.Sprintf("n%d.example.com", i)))(t)
		given[first.names.addressOf(host)] = host
	}
	if second.KeepNames(path); len(given) != names {
		t.Fatalf("%d names got %d addresses", names, len(given))
	}
	for addr, want := range given {
		if got, _ := second.names.hostAt(addr); got != want || !intercept.Range.Contains(addr) {
			t.Fatalf("%s was %s, and is now %s", addr, want, got)
		}
	}
}

func TestBulkPassesWhole(t *testing.T) {
	bothWays(t, func(t *testing.T, _ *bench, connect func(string) session) {
		s := connect(raw(t, func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }))
		var payload strings.Builder
		for i := range 1 << 20 {
			fmt.Fprint(&payload, "\x00", i)
		}
		go func() {
			_, _ = io.WriteString(s, payload.String())
			_ = s.CloseWrite()
		}()
		if got := string(must(io.ReadAll(s.in))(t)); got != payload.String() {
			t.Errorf("%d bytes came back as %d others", payload.Len(), len(got))
		}
	})
}
