package gateway

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
	"github.com/sbx-provisioner/sbx/sdk/internal/proxy"
)

// maxOpenConnections is for a sandbox with an open network. Further ones wait.
const maxOpenConnections = 8192

type (
	// transparentRoute leads to the proxy from programs that do not know of it.
	transparentRoute struct{}

	// openRoute leads anywhere, from a sandbox with an open network and a loopback of its own.
	openRoute struct{}
)

// open does not fail, since the proxy's own port serves a sandbox on any host. It logs the cause,
// where a user looks for why a connection has failed.
func (transparentRoute) open(ctx context.Context, s *Server) (func() error, error) {
	accept, err := s.sandbox.Intercept(ctx)
	if err != nil {
		refusal := &hostrule.Refusal{Target: "programs that ignore the proxy's variables", Reason: fmt.Sprintf("%.300s", err)}
		s.proxy.Record(proxy.Entry{Kind: proxy.Connection, Target: refusal.Target, Refusal: refusal})
		return func() error {
			<-ctx.Done()
			return nil
		}, nil
	}
	return func() error { return s.proxy.Serve(ctx, accept) }, nil
}

func (openRoute) open(ctx context.Context, s *Server) (func() error, error) {
	// A connection is accepted before its server is dialled, so a client could not fall back to IPv4.
	listener, err := s.sandbox.InterceptAll(ctx, intercept.Scope{AllUDP: true, IPv6: hasIPv6Route()})
	if err == nil {
		err = listener.RelayUDP(onHost)
	}
	if err != nil {
		return nil, fmt.Errorf("connecting the sandbox to this machine's network: %w", err)
	}
	return func() error { return forward(ctx, maxOpenConnections, listener.Accept, dialOnHost) }, nil
}

// hasIPv6Route sends nothing.
func hasIPv6Route() bool {
	socket, err := net.Dial("udp6", "[2001:db8::1]:9")
	return err == nil && socket.Close() == nil
}

func dialOnHost(ctx context.Context, near duplex.Conn) (duplex.Conn, error) {
	intercepted, _ := near.(intercept.Conn)
	server, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, onHost(intercepted.To))
	if err != nil {
		return nil, err
	}
	return duplex.TCP(server), nil
}

// onHost returns what an address of the sandbox's means on this machine.
func onHost(to netip.AddrPort) netip.AddrPort {
	if to.Addr() != intercept.Gateway {
		return to
	}
	addr := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if to == intercept.Resolver {
		settings, _ := os.ReadFile("/etc/resolv.conf") // each time, since a VPN or another network changes it
		for line := range strings.Lines(string(settings)) {
			if words := strings.Fields(line); len(words) >= 2 && words[0] == "nameserver" {
				if server, err := netip.ParseAddr(words[1]); err == nil {
					return netip.AddrPortFrom(server, to.Port())
				}
			}
		}
	}
	return netip.AddrPortFrom(addr, to.Port())
}
