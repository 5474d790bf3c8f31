package pairnet

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

type state int

const (
	fresh state = iota
	listening
	connected
)

const closed = -1

// Socket is what the network knows of one socket. Its methods fail as the system calls do.
type Socket struct {
	network      *Network
	family, kind int
	inode        uint64
	lastSeen     string // a link in /proc that led to it

	// near is a copy of the process's own end, and far is the other. Both are closed once the
	// two processes of a connection have them.
	near, far int

	state       state
	local, peer Address
	file        string // where a path in local leads
	slot        slot
	options     map[Option]int32
	backlog     []*Socket
}

// handOver gives the near end to a process, and from then on knows the socket by its inode.
func (s *Socket) handOver(nonblocking bool, give Handoff) error {
	var stat unix.Stat_t
	if err := unix.Fstat(s.near, &stat); err != nil {
		return err
	}
	if err := unix.SetNonblock(s.near, nonblocking); err != nil {
		return err
	}
	if s.family != unix.AF_UNIX {
		const tcpBuffer = 2 << 20 // about what loopback takes before a writer blocks; the kernel may allow less
		_ = unix.SetsockoptInt(s.near, unix.SOL_SOCKET, unix.SO_SNDBUF, tcpBuffer)
	}
	if err := give(s.near); err != nil {
		return err
	}
	s.inode, s.network.sockets[stat.Ino] = stat.Ino, s
	return nil
}

// release gives up the socket's slot and descriptors, and the connections that it has not accepted.
func (s *Socket) release() {
	n := s.network
	if n.bound[s.slot] = slices.DeleteFunc(n.bound[s.slot], func(other *Socket) bool { return other == s }); len(n.bound[s.slot]) == 0 {
		delete(n.bound, s.slot)
	}
	for _, fd := range []int{s.near, s.far} {
		if fd != closed {
			_ = unix.Close(fd)
		}
	}
	for _, waiting := range s.backlog {
		waiting.release()
	}
	delete(n.pending, s)
	s.near, s.far, s.slot, s.backlog = closed, closed, slot{}, nil
}

func (s *Socket) take(at slot) {
	s.slot, s.network.bound[at] = at, append(s.network.bound[at], s)
}

// ExpectFile says that the kernel is about to bind the socket to a path, and where that leads.
func (s *Socket) ExpectFile(to Address, file string) {
	if s.state == fresh && !s.isBound() {
		s.local, s.file = to, file
	}
}

func (s *Socket) isBound() bool {
	if s.file == "" {
		return s.slot != slot{}
	}
	name, _ := unix.Getsockname(s.near)
	own, _ := name.(*unix.SockaddrUnix)
	return own != nil && own.Name == s.local.Name
}

// Bind is bind(2), for any address but a path.
func (s *Socket) Bind(to Address) error {
	switch {
	case s.state != fresh || s.isBound():
		return unix.EINVAL
	case s.family != unix.AF_UNIX && !isLocal(to.IP.Addr()):
		return unix.EADDRNOTAVAIL
	case s.family == unix.AF_UNIX && to.Name == "":
		to.Name = s.network.freeName(s.inode)
	case s.family != unix.AF_UNIX && to.IP.Port() == 0:
		port, err := s.network.freePort()
		if err != nil {
			return err
		}
		to.IP = netip.AddrPortFrom(to.IP.Addr(), port)
	}
	at := slot{port: to.IP.Port(), name: to.Name}
	if s.isTaken(at, to.IP.Addr()) {
		return unix.EADDRINUSE
	}
	s.local, s.file = to, ""
	s.take(at)
	return nil
}

func (s *Socket) isTaken(at slot, ip netip.Addr) bool {
	return nil != s.network.findBound(at, func(other *Socket) bool {
		switch theirs := other.local.IP.Addr(); {
		case other == s:
			return false
		case s.family == unix.AF_UNIX:
			return true
		case s.options[reusePort] != 0 && other.options[reusePort] != 0, other.state != listening && s.reusesAddress() && other.reusesAddress():
			return false
		default:
			return s.covers(ip, theirs) || other.covers(theirs, ip)
		}
	})
}

// Listen is listen(2). The backlog is bounded only by this process's descriptors.
func (s *Socket) Listen() error {
	var err error
	switch {
	case s.state == listening:
		return nil
	case s.state == connected, s.family == unix.AF_UNIX && !s.isBound():
		return unix.EINVAL
	case s.file != "":
		if at, err := fileSlot(s.file); err == nil { // if the file is gone, nothing can connect
			s.take(at)
		}
	case !s.isBound() && s.family == unix.AF_INET:
		err = s.Bind(Address{IP: netip.AddrPortFrom(netip.IPv4Unspecified(), 0)})
	case !s.isBound():
		err = s.Bind(Address{IP: netip.AddrPortFrom(netip.IPv6Unspecified(), 0)})
	case s.isTaken(s.slot, s.local.IP.Addr()):
		err = unix.EADDRINUSE
	}
	if err == nil {
		s.state = listening
	}
	return err
}

// Connect is connect(2), and never has to wait. If the address is a path, file is where it leads.
func (s *Socket) Connect(to Address, file string) error {
	if s.state != fresh {
		return unix.EISCONN
	}
	listener, err := s.findListener(to, file)
	if err != nil {
		return err
	}
	if s.far == closed { // by another thread, while the listener was looked for
		return unix.EBADF
	}
	from := s.local
	if s.family == unix.AF_UNIX {
		to = listener.local
	} else if from.IP, to.IP, err = s.endpoints(to.IP); err != nil {
		return err
	}
	if err := listener.enqueue(&Socket{
		network: s.network, family: listener.family, kind: s.kind, near: s.far, far: closed,
		state: connected, local: to, peer: from, options: maps.Clone(listener.options),
	}); err != nil {
		return err
	}
	s.state, s.local, s.peer, s.far = connected, from, to, closed
	s.release()
	return nil
}

func (s *Socket) findListener(to Address, file string) (listener *Socket, err error) {
	at, ip := slot{port: to.IP.Port(), name: to.Name}, to.IP.Addr()
	switch {
	case to.IsPath():
		if at, err = fileSlot(file); err != nil {
			return nil, err
		}
	case s.family == unix.AF_UNIX:
	case !isLocal(ip):
		return nil, unix.ENETUNREACH
	case ip.Unmap().IsUnspecified():
		ip = loopback(ip)
	}
	listener = s.network.findBound(at, func(other *Socket) bool {
		return other.covers(other.local.IP.Addr(), ip) && other.isListening()
	})
	switch {
	case listener == nil:
		return nil, unix.ECONNREFUSED
	case listener.kind != s.kind:
		return nil, unix.EPROTOTYPE
	}
	listener.yield()
	return listener, nil
}

// isListening is false after shutdown(2), with which programs wake a thread that is in accept.
func (s *Socket) isListening() bool {
	if s.state != listening {
		return false
	}
	polled := []unix.PollFd{{Fd: int32(s.near), Events: unix.POLLRDHUP}}
	_, _ = unix.Poll(polled, 0) // on failure it reports nothing
	return polled[0].Revents == 0
}

// yield lets the other listeners that share the port go first.
func (s *Socket) yield() {
	sharing := s.network.bound[s.slot]
	copy(sharing[slices.Index(sharing, s):], sharing[slices.Index(sharing, s)+1:])
	sharing[len(sharing)-1] = s
}

// endpoints fills in what a TCP client has left to the kernel.
func (s *Socket) endpoints(wanted netip.AddrPort) (from, to netip.AddrPort, err error) {
	source, port, target := s.local.IP.Addr().Unmap(), s.local.IP.Port(), wanted.Addr().Unmap()
	if target.IsUnspecified() {
		target = loopback(target)
	}
	if !source.IsValid() || source.IsUnspecified() || source.Is4() != target.Is4() {
		if source = target; target.IsLoopback() {
			source = loopback(target)
		}
	}
	if port == 0 {
		port, err = s.network.freePort()
	}
	return netip.AddrPortFrom(source, port), netip.AddrPortFrom(target, wanted.Port()), err
}

// enqueue adds a connection to the backlog. While that has any, the listener has a byte to read,
// so that poll and epoll wake its process.
func (s *Socket) enqueue(accepted *Socket) error {
	if len(s.backlog) == 0 {
		if err := unix.Send(s.far, []byte{0}, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL); err != nil {
			return unix.ECONNREFUSED
		}
	}
	s.backlog, s.network.pending[s] = append(s.backlog, accepted), true
	return nil
}

// Accept is accept(2), but fails with EAGAIN instead of waiting. It calls give with the new socket
// and its peer's struct sockaddr, and keeps the connection if that fails.
func (s *Socket) Accept(nonblocking bool, give func(fd int, peer []byte) error) error {
	switch {
	case !s.isListening():
		return unix.EINVAL
	case len(s.backlog) == 0:
		return unix.EAGAIN
	}
	next := s.backlog[0]
	if err := next.handOver(nonblocking, func(fd int) error { return give(fd, next.encode(next.peer)) }); err != nil {
		return err
	}
	next.release()
	if s.backlog = s.backlog[1:]; len(s.backlog) == 0 {
		delete(s.network.pending, s)
		_, _, _ = unix.Recvfrom(s.near, make([]byte, 1), unix.MSG_DONTWAIT) // its process may have read the byte
	}
	return nil
}

// Patience says whether accept(2) waits for a connection, and for how long if there is a limit.
func (s *Socket) Patience() (waits bool, limit time.Duration) {
	flags, err := unix.FcntlInt(uintptr(s.near), unix.F_GETFL, 0)
	if timeout, err := unix.GetsockoptTimeval(s.near, unix.SOL_SOCKET, unix.SO_RCVTIMEO); err == nil {
		limit = time.Duration(timeout.Nano())
	}
	return err == nil && flags&unix.O_NONBLOCK == 0, limit
}

// Name is getsockname(2), and returns a struct sockaddr.
func (s *Socket) Name() ([]byte, error) { return s.encode(s.local), nil }

// PeerName is getpeername(2), and returns a struct sockaddr.
func (s *Socket) PeerName() ([]byte, error) {
	if s.state != connected {
		return nil, unix.ENOTCONN
	}
	return s.encode(s.peer), nil
}
