// Package pairnet gives a sandbox that has no network namespace a loopback of its own, made of
// socket pairs. A new socket is one end of a pair. To connect it, the network hands the other end
// to whoever accepts. Addresses and listeners exist only in its tables.
//
// No real connection is ever made, and the kernel lets neither end of a pair connect or listen.
// So a socket cannot reach the host or be reached from it, whatever the tables say.
package pairnet

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// firstSweep is how many sockets there may be before closed ones are looked for.
	firstSweep = 256

	// spareFiles is how many descriptors sockets leave to the rest of this process.
	spareFiles = 256
)

// Network holds one sandbox's sockets. It is for one goroutine.
type Network struct {
	sockets map[uint64]*Socket // by inode
	bound   map[slot][]*Socket
	pending map[*Socket]bool // listeners with connections to accept

	nextSweep int
	nextPort  uint16
	maxFD     int
}

// New returns an empty network.
func New() *Network {
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // the resource exists
	return &Network{
		sockets: map[uint64]*Socket{}, bound: map[slot][]*Socket{}, pending: map[*Socket]bool{},
		nextSweep: firstSweep, maxFD: int(min(files.Cur, 1<<20)) - spareFiles,
	}
}

// Handoff installs a copy of a descriptor in the process that asked for a socket.
type Handoff func(fd int) error

// Open is socket(2), for a TCP socket or a Unix one with connections.
func (n *Network) Open(family, kind int, nonblocking bool, give Handoff) error {
	if len(n.sockets) >= n.nextSweep {
		n.sweep()
	}
	pair, err := n.newPair(kind)
	if err != nil {
		n.sweep()
		if pair, err = n.newPair(kind); err != nil {
			return err
		}
	}
	s := &Socket{network: n, family: family, kind: kind, near: pair[0], far: pair[1]}
	if err := s.handOver(nonblocking, give); err != nil {
		s.release()
		return err
	}
	return nil
}

func (n *Network) newPair(kind int) ([2]int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err == nil && pair[1] > n.maxFD {
		_, _, err = unix.Close(pair[0]), unix.Close(pair[1]), unix.ENFILE
	}
	return pair, err
}

// Find returns the socket that a link in /proc/PID/fd leads to, or nil if it is not the network's.
func (n *Network) Find(link string) *Socket {
	inode, err := socketInode(link)
	s := n.sockets[inode]
	if err != nil || s == nil {
		return nil
	}
	s.lastSeen = link
	return s
}

// socketInode returns zero for a file that is not a socket.
func socketInode(link string) (inode uint64, err error) {
	target, err := os.Readlink(link)
	_, _ = fmt.Sscanf(target, "socket:[%d]", &inode)
	return inode, err
}

// HasPending reports whether a connection waits to be accepted. While one does, call
// [Network.ResetOrphans] from time to time.
func (n *Network) HasPending() bool { return len(n.pending) > 0 }

// ResetOrphans ends the connections whose listener was closed before it accepted them.
func (n *Network) ResetOrphans() {
	for listener := range n.pending {
		listener.isOpen()
	}
}

// isOpen reports whether a process still has the socket. The kernel cannot say: until a socket is
// connected, the network keeps a copy of it.
func (s *Socket) isOpen() bool {
	if inode, _ := socketInode(s.lastSeen); inode != s.inode && s.network.sockets[s.inode] == s {
		s.network.sweep()
	}
	return s.network.sockets[s.inode] == s
}

// sweep forgets the sockets that no other process has.
func (n *Network) sweep() {
	open := map[*Socket]bool{}
	// One pass could miss a socket that moves from a parent to its new child.
	for range 2 {
		n.visitOpen(func(s *Socket, link string) { open[s], s.lastSeen = true, link })
	}
	for inode, s := range n.sockets {
		if !open[s] {
			delete(n.sockets, inode)
			s.release()
		}
	}
	n.nextSweep = max(firstSweep, 2*len(n.sockets))
}

func (n *Network) visitOpen(visit func(s *Socket, link string)) {
	for _, process := range names("/proc") {
		if pid, err := strconv.Atoi(process); err != nil || pid == os.Getpid() {
			continue
		}
		dir := filepath.Join("/proc", process, "fd")
		for _, fd := range names(dir) {
			inode, err := socketInode(dir + "/" + fd)
			if os.IsPermission(err) {
				break // not a process of the sandbox
			}
			if s := n.sockets[inode]; s != nil {
				visit(s, dir+"/"+fd)
			}
		}
	}
}

// names lists as much of a folder as can be read.
func names(dir string) []string {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	found, _ := file.Readdirnames(-1)
	return found
}

// findBound returns the first socket in a slot that matches and is still open.
func (n *Network) findBound(at slot, matches func(*Socket) bool) *Socket {
	for _, s := range slices.Clone(n.bound[at]) { // isOpen may remove some
		if matches(s) && s.isOpen() {
			return s
		}
	}
	return nil
}

// freeName returns an abstract name of five digits, as Linux picks them. There are more names than descriptors.
func (n *Network) freeName(first uint64) string {
	for number := first; ; number++ {
		if name := fmt.Sprintf("\x00%05x", number%(1<<20)); n.bound[slot{name: name}] == nil {
			return name
		}
	}
}

// freePort returns a port of Linux's ephemeral range to which nothing is bound.
func (n *Network) freePort() (uint16, error) {
	const first, count = 32768, 28232
	for range count {
		n.nextPort = (n.nextPort + 1) % count
		if port := first + n.nextPort; n.bound[slot{port: port}] == nil {
			return port, nil
		}
	}
	return 0, unix.EADDRNOTAVAIL
}
