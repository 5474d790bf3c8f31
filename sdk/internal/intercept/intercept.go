// Package intercept gives the gateway the traffic that a sandbox sends to any address but its own.
//
// The sandbox's network namespace has only loopback. It gets a default route to that interface,
// and NAT rules that redirect what takes the route to one local port. Nothing there leads out, so
// the rules enforce nothing: without them, or without a listener, connections fail.
package intercept

import (
	"net"
	"net/netip"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
)

// Port is the proxy's too, at another address, so that sbx takes only one from the sandbox's servers.
const Port = 13128

// GatewayAddress is [Gateway] as text.
const GatewayAddress = "198.18.0.2"

const dnsPort = 53

// Addresses in the range that RFC 2544 keeps off the internet.
var (
	// Range holds these two, and the addresses that stand for names.
	Range = netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 0}), 15)

	// Own is the source of the sandbox's connections.
	Own = netip.AddrFrom4([4]byte{198, 18, 0, 1})

	// Gateway is the sandbox's name server. Its other ports are those of the host's loopback.
	Gateway  = netip.MustParseAddr(GatewayAddress)
	Resolver = netip.AddrPortFrom(Gateway, dnsPort)
)

// Sockets opens a socket in a sandbox's network namespace, as socket(2) does.
type Sockets func(family, kind, protocol int) (fd int, err error)

// Conn is an intercepted connection. A DNS query over UDP arrives as a connection to [Resolver],
// framed as over TCP.
type Conn struct {
	duplex.Conn
	To netip.AddrPort
}

// WithSocket is for [duplex.WithSocket].
func (c Conn) WithSocket(use func(*net.TCPConn)) { duplex.WithSocket(c.Conn, use) }

// Redirect is a NAT rule for TCP, between two IPv4 addresses of the loopback.
type Redirect struct{ From, To netip.AddrPort }

// Scope is the traffic to intercept. The rest fails at once.
type Scope struct {
	AllUDP bool // and not only DNS
	IPv6   bool // if the namespace has it
}
