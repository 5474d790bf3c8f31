//go:build !linux

package intercept

import (
	"errors"
	"net"
	"net/netip"
)

// Local opens no socket, since only Linux has network namespaces.
func Local(int, int, int) (int, error) { return -1, errors.ErrUnsupported }

// SetUp needs Linux.
func SetUp(Sockets, Scope) error { return errors.ErrUnsupported }

// SetUpOther needs Linux.
func SetUpOther(Sockets, Scope) error { return errors.ErrUnsupported }

// SetUpRedirects needs Linux.
func SetUpRedirects(Sockets, []Redirect) error { return errors.ErrUnsupported }

// SetUpOtherRedirects needs Linux.
func SetUpOtherRedirects(Sockets, []Redirect) error { return errors.ErrUnsupported }

// RelayUDP needs Linux.
func (*Listener) RelayUDP(func(netip.AddrPort) netip.AddrPort) error { return errors.ErrUnsupported }

func originalDestination(*net.TCPConn, netip.Addr) (netip.AddrPort, error) {
	return netip.AddrPort{}, errors.ErrUnsupported
}
