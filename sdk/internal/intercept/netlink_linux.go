package intercept

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Local opens a socket in this process's own namespace.
func Local(family, kind, protocol int) (int, error) {
	return unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
}

// link is a netlink socket. The libraries open their own, and this one may come from another
// process. Since each request names its address, the kernel checks only the sender's
// capabilities, and the owner of a user namespace has them all there.
type link int

func (open Sockets) link(protocol int) (link, error) {
	fd, err := open(unix.AF_NETLINK, unix.SOCK_RAW, protocol)
	return link(fd), err
}

func (l link) close() { _ = unix.Close(int(l)) }

// exchange sends requests together, and returns the answers or the first error.
func (l link) exchange(requests ...netlink.Message) (answers []syscall.NetlinkMessage, failure error) {
	var batch []byte
	for _, m := range requests {
		m.Header.Length = uint32((unix.NLMSG_HDRLEN + len(m.Data) + 3) &^ 3)
		m.Header.Flags |= netlink.Request
		encoded, err := m.MarshalBinary()
		if err != nil {
			return nil, err
		}
		batch = append(batch, encoded...)
	}
	if err := unix.Sendto(int(l), batch, unix.MSG_DONTWAIT, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	for { // the kernel has answered by now
		buffer := make([]byte, 32<<10)
		n, _, err := unix.Recvfrom(int(l), buffer, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			return answers, failure
		}
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			if m.Header.Type != unix.NLMSG_ERROR || len(m.Data) < 4 {
				answers = append(answers, m)
			} else if code := int32(binary.NativeEndian.Uint32(m.Data)); code != 0 && failure == nil {
				failure = unix.Errno(-code)
			}
		}
	}
}

// message has a fixed header, and then attributes.
func message[Header any](kind uint16, flags netlink.HeaderFlags, header Header, attributes func(*netlink.AttributeEncoder)) netlink.Message {
	encoder := netlink.NewAttributeEncoder()
	attributes(encoder)
	rest, _ := encoder.Encode()                                // they are far below the limit on their size
	data, _ := binary.Append(nil, binary.NativeEndian, header) // its size is fixed
	return netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(kind), Flags: flags}, Data: append(data, rest...)}
}

func family(addr netip.Addr) uint8 {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// originalDestination asks the kernel what a redirected connection was for. Any option whose value
// is large enough can carry the struct sockaddr.
func originalDestination(socket *net.TCPConn, sink netip.Addr) (to netip.AddrPort, failure error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return to, err
	}
	err = raw.Control(func(fd uintptr) {
		if sink.Is4() {
			var value *unix.IPv6Mreq
			if value, failure = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); failure == nil {
				to = netip.AddrPortFrom(netip.AddrFrom4([4]byte(value.Multiaddr[4:])), binary.BigEndian.Uint16(value.Multiaddr[2:]))
			}
			return
		}
		var value *unix.IPv6MTUInfo
		if value, failure = unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST); failure == nil {
			to = netip.AddrPortFrom(netip.AddrFrom16(value.Addr.Addr), binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, value.Addr.Port)))
		}
	})
	return to, errors.Join(err, failure)
}
