package sdk

import (
	"net"
	"net/netip"
	"strconv"
)

// Port makes a TCP port of a sandbox's loopback reachable from sbx's machine, under any
// network mode and with no sbx running. Its traffic does not reset keep_alive. Changing
// a port restarts no process, and under [CapNetworkReload] closes no other port's connections.
type Port struct {
	Name string `json:"name"`
	Port uint16 `json:"port"`

	// HostPort is on the machine's loopback. Zero picks a free port, which then stays the
	// same through stops and updates. A port that is in use is [CodeInvalid], from Review
	// as well as from Create and Update.
	HostPort uint16 `json:"host_port,omitempty"`

	// LinksOnly opens nothing on sbx's machine, so the port has no HostPort and no [Endpoint].
	// It needs [CapPortLinksOnly].
	LinksOnly bool `json:"links_only,omitempty"`

	// HostIP, if set, has the backend itself publish the port, at that address of the machine that
	// the sandbox runs on. HostPort is then of that machine, and is not checked by Review. The
	// server must listen on the sandbox's network, and no [Link] can lead there. It needs
	// [CapPortHostIP] and [NetworkOpen], and a change of such a port may restart the sandbox.
	HostIP string `json:"host_ip,omitempty"`

	// UDP is in place of TCP. It needs a HostIP.
	UDP bool `json:"udp,omitempty"`
}

func (p Port) hasHostIP() bool { return p.HostIP != "" }

func (p Port) checkHostIP(network Network) error {
	switch address, err := netip.ParseAddr(p.HostIP); {
	case p.HostIP == "" && p.UDP:
		return Errorf(CodeInvalid, "port %q: only a port with a host_ip can be UDP", p.Name)
	case p.HostIP == "":
		return nil
	case err != nil || address.Zone() != "" || p.LinksOnly:
		return Errorf(CodeInvalid, "port %q: host_ip takes an IP address, and no links_only", p.Name)
	case network.Mode != NetworkOpen:
		return Errorf(CodeInvalid, `port %q: host_ip needs network.mode = "open", since a sandbox under any other has no address of its own; set that, or leave host_ip out`, p.Name)
	default:
		return nil
	}
}

// Endpoint is where a [Port] is reached.
type Endpoint struct {
	URL     string `json:"url"`
	Address string `json:"address"` // host:port
}

// PickHostPort turns a random number or a hash into a number for a port that has a HostIP and no
// HostPort. It is below the ports that a kernel or a cluster picks for itself.
func PickHostPort(seed uint32) uint16 {
	const first, count = 20000, 10000
	return uint16(first + seed%count)
}

// Endpoint returns that of a port with a HostIP, which is published under that number. The name
// or address of the sandbox's machine takes the place of a HostIP such as 0.0.0.0.
func (p Port) Endpoint(machine string, number uint16) Endpoint {
	host := p.HostIP
	if address, err := netip.ParseAddr(host); err == nil && address.IsUnspecified() {
		host = machine
	}
	address := net.JoinHostPort(host, strconv.Itoa(int(number)))
	if p.UDP {
		return Endpoint{URL: "udp://" + address, Address: address}
	}
	return Endpoint{URL: "http://" + address, Address: address}
}

// Link carries TCP from a port of a sandbox's loopback to a [Port] of another
// sandbox and to nothing else, under any network mode. The two may be on
// different backends, if both have [CapLinks]. While the other is not running,
// connections are reset.
type Link struct {
	Name string `json:"name"`
	Port uint16 `json:"port"`

	// Sandbox is the target's id, which may be empty in Review. To is the name of the target's port.
	Sandbox string `json:"sandbox"`
	To      string `json:"to"`

	// Address, if set, is where in 127.0.0.0/8 the link is, in place of 127.0.0.1. Port then stays
	// free for other links and for the sandbox's servers. It needs [CapLinkSharedPort].
	Address string `json:"address,omitempty"`
}

// DialRequest names a port of a sandbox's loopback.
type DialRequest struct {
	Port uint16

	// OnlyOwn is set by a readiness probe. A backend whose sandboxes share a loopback returns
	// [CodeDenied] if the listener is not the sandbox's.
	OnlyOwn bool
}
