package intercept

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
)

// Where the rules send traffic.
var (
	sink4 = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 128}), Port)
	sink6 = netip.AddrPortFrom(netip.IPv6Loopback(), Port)
)

// Listener receives what the rules redirect.
type Listener struct {
	ctx   context.Context
	conns chan Conn
	udp   []*net.UDPConn
	open  Sockets
}

// Listen opens the ports, which last with their connections until ctx ends. Call either
// [Listener.AcceptLookups] or [Listener.RelayUDP] next.
func Listen(ctx context.Context, open Sockets) (*Listener, error) {
	l := &Listener{ctx: ctx, conns: make(chan Conn), open: open}
	if err := l.listen(sink4); err != nil {
		return nil, fmt.Errorf("opening port %d in the sandbox: %w", Port, err)
	}
	_ = l.listen(sink6) // the sandbox may have no IPv6
	return l, nil
}

func (l *Listener) listen(at netip.AddrPort) error {
	accept, err := l.open.listenTCP(l.ctx, at)
	if err != nil {
		return err
	}
	udp, err := l.open.listenUDP(l.ctx, at)
	if err != nil {
		return err
	}
	l.udp = append(l.udp, udp)
	go func() {
		for {
			socket, err := accept()
			if err != nil {
				return
			}
			conn := closeWith(l.ctx, socket)
			// A program that dials the sink itself must not get to the host's loopback.
			if to, err := originalDestination(socket, at.Addr()); err == nil && !to.Addr().IsLoopback() {
				l.offer(Conn{conn, to})
			} else {
				_ = conn.Close()
			}
		}
	}()
	return nil
}

func (l *Listener) offer(conn Conn) {
	select {
	case l.conns <- conn:
	case <-l.ctx.Done():
		_ = conn.Close()
	}
}

// Accept returns the next [Conn].
func (l *Listener) Accept() (duplex.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

// AcceptLookups takes each datagram for a DNS query, and passes it to [Listener.Accept].
func (l *Listener) AcceptLookups() {
	for _, socket := range l.udp {
		go receive(socket, func(datagram []byte, from netip.AddrPort) {
			framed := append(binary.BigEndian.AppendUint16(nil, uint16(len(datagram))), datagram...)
			l.offer(Conn{&lookup{Reader: bytes.NewReader(framed), query: framed[2:], socket: socket, client: from}, Resolver})
		})
	}
}

// receive returns once the socket is closed.
func receive(socket *net.UDPConn, handle func(datagram []byte, from netip.AddrPort)) {
	buffer := make([]byte, math.MaxUint16)
	for {
		switch n, from, err := socket.ReadFromUDPAddrPort(buffer); {
		case err == nil:
			handle(buffer[:n], from)
		case errors.Is(err, net.ErrClosed):
			return
		}
	}
}

// maxAnswer is the size of datagram that resolvers agree to read. Go's drops the rest.
const maxAnswer = 1232

// lookup is one query, and sends the answer that is written to it.
type lookup struct {
	io.Reader
	query  []byte
	socket *net.UDPConn
	client netip.AddrPort
	answer []byte
}

func (q *lookup) Write(p []byte) (int, error) {
	q.answer = append(q.answer, p...)
	if len(q.answer) < 2 || len(q.answer) < 2+int(binary.BigEndian.Uint16(q.answer)) {
		return len(p), nil
	}
	answer := q.answer[2:]
	if len(answer) > maxAnswer { // the client is to ask again over TCP
		const idAndFlags, truncated = 4, 0x02
		answer = append(answer[:idAndFlags], q.query[min(idAndFlags, len(q.query)):]...)
		answer[2] |= truncated
	}
	_, err := q.socket.WriteToUDPAddrPort(answer, q.client)
	q.answer = nil
	return len(p), err
}

func (*lookup) CloseWrite() error { return nil }
func (*lookup) Close() error      { return nil }
