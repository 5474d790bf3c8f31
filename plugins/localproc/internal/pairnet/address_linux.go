package pairnet

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Address is a TCP address, or else the name of a Unix socket.
type Address struct {
	IP netip.AddrPort

	// Name is a path, or starts with a NUL if it is abstract.
	Name string
}

// IsPath reports whether the address names a file.
func (a Address) IsPath() bool { return a.Name != "" && !strings.HasPrefix(a.Name, "\x00") }

// Where the fields are in struct sockaddr_in, sockaddr_in6 and sockaddr_un.
const (
	afterFamily = 2
	ip4At       = 4
	ip6At       = 8
)

// ParseAddress reads a struct sockaddr that a program gave for this socket.
func (s *Socket) ParseAddress(raw []byte) (Address, error) {
	if len(raw) < afterFamily {
		return Address{}, unix.EINVAL
	}
	withPort := func(ip []byte) Address {
		addr, _ := netip.AddrFromSlice(ip)
		return Address{IP: netip.AddrPortFrom(addr, binary.BigEndian.Uint16(raw[afterFamily:]))}
	}
	switch family := int(binary.NativeEndian.Uint16(raw)); {
	case family != s.family:
		return Address{}, unix.EAFNOSUPPORT
	case family == unix.AF_INET && len(raw) >= unix.SizeofSockaddrInet4:
		return withPort(raw[ip4At:][:net.IPv4len]), nil
	case family == unix.AF_INET6 && len(raw) >= ip6At+net.IPv6len:
		return withPort(raw[ip6At:][:net.IPv6len]), nil
	case family == unix.AF_UNIX && len(raw) <= unix.SizeofSockaddrUnix:
		name := raw[afterFamily:]
		if len(name) > 0 && name[0] != 0 {
			name, _, _ = bytes.Cut(name, []byte{0})
		}
		return Address{Name: string(name)}, nil
	default:
		return Address{}, unix.EINVAL
	}
}

// encode returns a struct sockaddr of the socket's family.
func (s *Socket) encode(a Address) []byte {
	raw := binary.NativeEndian.AppendUint16(nil, uint16(s.family))
	if s.family == unix.AF_UNIX {
		if raw = append(raw, a.Name...); a.IsPath() {
			raw = append(raw, 0)
		}
		return raw
	}
	raw = binary.BigEndian.AppendUint16(raw, a.IP.Port())
	if s.family == unix.AF_INET {
		raw = append(raw, make([]byte, unix.SizeofSockaddrInet4-ip4At)...)
		copy(raw[ip4At:], a.IP.Addr().Unmap().AsSlice())
		return raw
	}
	ip := a.IP.Addr().As16()
	raw = append(raw, make([]byte, unix.SizeofSockaddrInet6-ip4At)...)
	copy(raw[ip6At:], ip[:])
	return raw
}

// slot is what sockets compete for: a port, an abstract name or a file.
type slot struct {
	port          uint16
	name          string
	device, inode uint64
}

func fileSlot(path string) (slot, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return slot{device: stat.Dev, inode: stat.Ino}, err
}

// covers reports whether a socket that is bound to an address gets the connections to ip.
func (s *Socket) covers(bound, ip netip.Addr) bool {
	switch bound, ip = bound.Unmap(), ip.Unmap(); bound {
	case ip:
		return true
	case netip.IPv4Unspecified():
		return ip.Is4()
	case netip.IPv6Unspecified():
		return ip.Is6() || s.options[v6Only] == 0
	default:
		return false
	}
}

// loopback returns the usual loopback address of ip's version.
func loopback(ip netip.Addr) netip.Addr {
	if ip.Unmap().Is4() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.IPv6Loopback()
}

// isLocal counts the machine's own addresses too, since its host name may resolve to one.
func isLocal(ip netip.Addr) bool {
	if ip = ip.Unmap(); ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	own, _ := net.InterfaceAddrs() // without them there is still loopback
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == ip
	})
}
