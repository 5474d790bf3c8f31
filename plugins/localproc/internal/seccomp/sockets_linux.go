package seccomp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/pairnet"
)

// Where the kernel's own sockets would reach the host, commands get [pairnet]'s. The filter alone
// decides which kind a command gets, from arguments that are not in memory. So the calls below
// guard nothing, and those on any other socket are left to the kernel.

const socketTypeMask = 0xf

func socketRules(sandbox Sandbox) []rule {
	ofType := func(kind uint32) test { return is(1, kind).masked(socketTypeMask) }
	rules := []rule{
		allow.when(unix.SYS_SOCKET, is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)), // to list interfaces, as /proc/net does
	}
	if sandbox.UnixSockets {
		rules = append(rules, allow.when(unix.SYS_SOCKET, is(0, unix.AF_UNIX)), allow.when(unix.SYS_SOCKETPAIR, is(0, unix.AF_UNIX)))
	} else {
		for _, kind := range []uint32{unix.SOCK_STREAM, unix.SOCK_SEQPACKET} { // a pair for datagrams could send to any socket
			rules = append(rules, notify.when(unix.SYS_SOCKET, is(0, unix.AF_UNIX), ofType(kind)), allow.when(unix.SYS_SOCKETPAIR, is(0, unix.AF_UNIX), ofType(kind)))
		}
	}
	for _, family := range []uint32{unix.AF_INET, unix.AF_INET6} {
		if sandbox.OpenNetwork {
			rules = append(rules, allow.when(unix.SYS_SOCKET, is(0, family)))
			continue
		}
		for _, protocol := range []uint32{0, unix.IPPROTO_TCP} {
			rules = append(rules, notify.when(unix.SYS_SOCKET, is(0, family), ofType(unix.SOCK_STREAM), is(2, protocol)))
		}
	}
	rules = append(rules, forbid.always(unix.SYS_SOCKET, unix.SYS_SOCKETPAIR)...)
	if sandbox.OpenNetwork && sandbox.UnixSockets {
		return rules
	}

	rules = append(rules, notify.always(unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_CONNECT, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME)...)
	rules = append(rules, notify.when(unix.SYS_GETSOCKOPT, is(1, unix.SOL_SOCKET), is(2, unix.SO_ACCEPTCONN)))
	if sandbox.OpenNetwork {
		return rules
	}
	for _, number := range []uint32{unix.SYS_GETSOCKOPT, unix.SYS_SETSOCKOPT} {
		rules = append(rules, notify.when(number, isNot(1, unix.SOL_SOCKET)))
		for _, name := range []uint32{unix.SO_REUSEPORT, unix.SO_DOMAIN, unix.SO_PROTOCOL} {
			rules = append(rules, notify.when(number, is(2, name)))
		}
	}
	return rules
}

// sockets translates system calls to and from a network.
type sockets struct {
	network   *pairnet.Network
	acceptors []acceptor
}

// acceptor is an accept that waits for a connection.
type acceptor struct {
	call
	listener *pairnet.Socket
	deadline time.Time
}

// errWaiting leaves a call to be answered later.
var errWaiting = errors.New("waiting")

func newSockets() *sockets { return &sockets{network: pairnet.New()} }

func (s *sockets) handlers() map[uint32]handler {
	handlers := map[uint32]handler{unix.SYS_SOCKET: s.open}
	for number, handle := range map[uint32]func(call, *pairnet.Socket) error{
		unix.SYS_BIND:        bind,
		unix.SYS_LISTEN:      func(_ call, socket *pairnet.Socket) error { return socket.Listen() },
		unix.SYS_CONNECT:     s.connect,
		unix.SYS_ACCEPT:      s.accept,
		unix.SYS_ACCEPT4:     s.accept,
		unix.SYS_GETSOCKNAME: getName((*pairnet.Socket).Name),
		unix.SYS_GETPEERNAME: getName((*pairnet.Socket).PeerName),
		unix.SYS_SETSOCKOPT:  setOption,
		unix.SYS_GETSOCKOPT:  getOption,
	} {
		handlers[number] = func(c call) error {
			if socket := s.network.Find(c.file(0)); socket != nil {
				return handle(c, socket)
			}
			return errKernel
		}
	}
	return handlers
}

func (s *sockets) open(c call) error {
	// An undumpable process hides its descriptors, so its socket would be of no use.
	if _, err := os.Readlink(c.path("cwd")); err != nil {
		return unix.EPERM
	}
	flags := c.arguments[1]
	return s.network.Open(c.int(0), int(flags&socketTypeMask), flags&unix.SOCK_NONBLOCK != 0, func(fd int) error { return c.answerWithFile(fd, flags) })
}

// address reads the second and third argument. If that is a path, file is where it leads.
func (c call) address(socket *pairnet.Socket) (address pairnet.Address, file string, err error) {
	const sockaddrStorage = 128
	if c.int(2) < 0 || c.int(2) > sockaddrStorage {
		return address, "", unix.EINVAL
	}
	raw, err := c.read(c.arguments[1], c.int(2))
	if err == nil {
		address, err = socket.ParseAddress(raw)
	}
	if address.IsPath() {
		cwd, _ := os.Readlink(c.path("cwd")) // the caller may leave it before it listens
		file = c.resolve(cwd, address.Name)
	}
	return address, file, err
}

func bind(c call, socket *pairnet.Socket) error {
	address, file, err := c.address(socket)
	switch {
	case err != nil:
		return err
	case address.IsPath(): // the kernel makes the file, under Landlock and with the caller's umask
		socket.ExpectFile(address, file)
		return errKernel
	default:
		return socket.Bind(address)
	}
}

func (s *sockets) connect(c call, socket *pairnet.Socket) error {
	address, file, err := c.address(socket)
	if err == nil {
		err = socket.Connect(address, file)
	}
	if err == nil {
		s.retry(func(acceptor) error { return errWaiting })
	}
	return err
}

func (s *sockets) accept(c call, listener *pairnet.Socket) error {
	if c.number == unix.SYS_ACCEPT {
		c.arguments[3] = 0 // accept4's flags
	}
	a := acceptor{call: c, listener: listener}
	err := a.try()
	if !errors.Is(err, unix.EAGAIN) {
		return err
	}
	waits, limit := listener.Patience()
	if !waits {
		return err
	}
	if limit > 0 {
		a.deadline = time.Now().Add(limit)
	}
	s.acceptors = append(s.acceptors, a)
	return errWaiting
}

func (a acceptor) try() error {
	flags := a.arguments[3]
	return a.listener.Accept(flags&unix.SOCK_NONBLOCK != 0, func(fd int, peer []byte) error {
		if a.arguments[1] != 0 {
			if err := a.writeResult(1, peer); err != nil {
				return err
			}
		}
		return a.answerWithFile(fd, flags)
	})
}

// retry tries each accept again. For one that still has no connection, otherwise decides.
func (s *sockets) retry(otherwise func(acceptor) error) {
	s.acceptors = slices.DeleteFunc(s.acceptors, func(a acceptor) bool {
		err := a.try()
		if errors.Is(err, unix.EAGAIN) {
			err = otherwise(a)
		}
		if errors.Is(err, errWaiting) {
			return false
		}
		a.answer(err)
		return true
	})
}

func (s *sockets) needPatrol() bool { return len(s.acceptors) > 0 || s.network.HasPending() }

func (s *sockets) patrol() {
	s.network.ResetOrphans()
	s.retry(func(a acceptor) error {
		switch {
		case !a.deadline.IsZero() && time.Now().After(a.deadline):
			return unix.EAGAIN
		case a.isInterrupted():
			return errRestart
		default:
			return cmp.Or(a.checkPending(), errWaiting)
		}
	})
}

func getName(get func(*pairnet.Socket) ([]byte, error)) func(call, *pairnet.Socket) error {
	return func(c call, socket *pairnet.Socket) error {
		name, err := get(socket)
		if err != nil {
			return err
		}
		return c.writeResult(1, name)
	}
}

func (c call) option() pairnet.Option {
	return pairnet.Option{Level: int32(c.int(1)), Name: int32(c.int(2))}
}

func setOption(c call, socket *pairnet.Socket) error {
	var value [4]byte // a few options take one byte
	raw, err := c.read(c.arguments[3], min(max(c.int(4), 0), len(value)))
	if err != nil {
		return err
	}
	copy(value[:], raw)
	return socket.SetOption(c.option(), int32(binary.NativeEndian.Uint32(value[:])))
}

func getOption(c call, socket *pairnet.Socket) error {
	value, err := socket.Option(c.option())
	if err != nil {
		return err
	}
	return c.writeResult(3, binary.NativeEndian.AppendUint32(nil, uint32(value)))
}

// writeResult fills a buffer whose size the next argument points to, and stores the result's size there.
func (c call) writeResult(buffer int, result []byte) error {
	size, err := c.read(c.arguments[buffer+1], 4)
	if err != nil || len(size) < 4 {
		return unix.EFAULT
	}
	room := int(int32(binary.NativeEndian.Uint32(size)))
	if room < 0 {
		return unix.EINVAL
	}
	if err := c.write(c.arguments[buffer], result[:min(room, len(result))]); err != nil {
		return err
	}
	return c.write(c.arguments[buffer+1], binary.NativeEndian.AppendUint32(nil, uint32(len(result))))
}
