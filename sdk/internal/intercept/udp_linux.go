package intercept

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// maxFlows bounds the sockets that a sandbox's UDP takes on the host. The idlest makes room.
	maxFlows = 1024

	// flowTimeout is how long the kernel keeps the NAT entry of an idle flow.
	flowTimeout = 2 * time.Minute
)

// RelayUDP sends each datagram on from this process, to where route says, and the answers back.
func (l *Listener) RelayUDP(route func(netip.AddrPort) netip.AddrPort) error {
	conntrack, err := l.open.link(unix.NETLINK_NETFILTER)
	if err != nil {
		return fmt.Errorf("opening a netlink socket: %w", err)
	}
	r := &relay{ctx: l.ctx, conntrack: conntrack, route: route, flows: map[flowKey]*flow{}}
	var receiving sync.WaitGroup
	for _, socket := range l.udp {
		receiving.Go(func() { receive(socket, func(datagram []byte, from netip.AddrPort) { r.send(socket, datagram, from) }) })
	}
	go func() {
		receiving.Wait()
		conntrack.close()
	}()
	return nil
}

type relay struct {
	ctx   context.Context
	route func(netip.AddrPort) netip.AddrPort

	mu        sync.Mutex
	conntrack link
	flows     map[flowKey]*flow
}

type flowKey struct{ from, to netip.AddrPort }

type flow struct {
	*net.UDPConn
	used    time.Time
	queries [2][]byte // the last, since a resolver sends two at once
}

// send drops what it cannot send, as a router does.
func (r *relay) send(sink *net.UDPConn, datagram []byte, from netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Asked each time, since a port that has been closed may come back with another destination.
	to, err := r.conntrack.destinationOf(from)
	if err != nil || to.Addr().IsLoopback() {
		return
	}
	key := flowKey{from, to}
	if r.flows[key] == nil {
		socket, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(r.route(to)))
		if err != nil {
			key.failQueries(sink, err, key.query(datagram))
			return
		}
		r.makeRoom()
		r.flows[key] = &flow{UDPConn: socket}
		go r.answer(sink, key, r.flows[key])
	}
	f := r.flows[key]
	f.touch()
	f.queries = [2][]byte{f.queries[1], key.query(datagram)}
	_, err = f.Write(datagram)
	key.failQueries(sink, err, f.queries[:]...)
}

// The layout of a DNS message.
const (
	dnsHeaderSize, maxQuerySize = 12, 512
	dnsResponse, dnsFailure     = 0x80, 2
)

// query returns a copy of a datagram that could be a DNS query, or nil.
func (k flowKey) query(datagram []byte) []byte {
	if k.to.Port() != dnsPort || len(datagram) < dnsHeaderSize || len(datagram) > maxQuerySize {
		return nil
	}
	return slices.Clone(datagram)
}

// failQueries answers for a name server that the kernel says is out of reach. The client gets
// no ICMP error, and would wait for each of its timeouts.
func (k flowKey) failQueries(sink *net.UDPConn, err error, queries ...[]byte) {
	if _, fromKernel := errors.AsType[unix.Errno](err); !fromKernel {
		return
	}
	for _, reply := range queries {
		if reply != nil {
			reply[2], reply[3] = reply[2]|dnsResponse, dnsFailure
			_, _ = sink.WriteToUDPAddrPort(reply, k.from)
		}
	}
}

func (f *flow) touch() {
	f.used = time.Now()
	_ = f.SetReadDeadline(f.used.Add(flowTimeout)) // if it is closed, its reader finds out
}

func (r *relay) makeRoom() {
	if len(r.flows) < maxFlows {
		return
	}
	var idlest flowKey
	for key, f := range r.flows {
		if other := r.flows[idlest]; other == nil || f.used.Before(other.used) {
			idlest = key
		}
	}
	_ = r.flows[idlest].Close()
	delete(r.flows, idlest)
}

func (r *relay) answer(sink *net.UDPConn, key flowKey, f *flow) {
	defer context.AfterFunc(r.ctx, func() { _ = f.Close() })()
	defer f.Close()
	buffer := make([]byte, math.MaxUint16)
	for ended := false; !ended; {
		n, err := f.Read(buffer)
		r.mu.Lock()
		key.failQueries(sink, err, f.queries[:]...)
		if ended = err != nil; !ended {
			f.touch()
			_, _ = sink.WriteToUDPAddrPort(buffer[:n], key.from)
		} else if r.flows[key] == f {
			delete(r.flows, key)
		}
		r.mu.Unlock()
	}
}

// The numbers of linux/netfilter/nfnetlink_conntrack.h.
const (
	getEntry = unix.NFNL_SUBSYS_CTNETLINK<<8 | 1

	originalTuple, replyTuple             = 1, 2
	tupleIP, tupleProtocol                = 1, 2
	sourceIPv4, sourceIPv6                = 1, 3 // each destination's is one more
	protocolNumber, sourcePort, otherPort = 1, 2, 3
)

// destinationOf finds what a datagram that reached the sink was for. NAT keeps the flows of one
// socket apart by giving each a source port of its own.
func (l link) destinationOf(from netip.AddrPort) (netip.AddrPort, error) {
	sink, source := sink6, uint16(sourceIPv6)
	if from.Addr().Is4() {
		sink, source = sink4, sourceIPv4
	}
	answers, err := l.exchange(message(getEntry, 0, unix.Nfgenmsg{Nfgen_family: family(from.Addr())}, func(e *netlink.AttributeEncoder) {
		e.Nested(replyTuple, func(e *netlink.AttributeEncoder) error {
			e.Nested(tupleIP, func(e *netlink.AttributeEncoder) error {
				e.Bytes(source, sink.Addr().AsSlice())
				e.Bytes(source+1, from.Addr().AsSlice())
				return nil
			})
			e.Nested(tupleProtocol, func(e *netlink.AttributeEncoder) error {
				e.ByteOrder = binary.BigEndian
				e.Uint8(protocolNumber, unix.IPPROTO_UDP)
				e.Uint16(sourcePort, sink.Port())
				e.Uint16(otherPort, from.Port())
				return nil
			})
			return nil
		})
	}))
	const headerSize = 4
	if err != nil || len(answers) != 1 || len(answers[0].Data) < headerSize {
		return netip.AddrPort{}, errors.Join(unix.ENOENT, err)
	}
	original := attribute(answers[0].Data[headerSize:], originalTuple)
	addr, found := netip.AddrFromSlice(attribute(attribute(original, tupleIP), source+1))
	port := attribute(attribute(original, tupleProtocol), otherPort)
	if !found || len(port) != 2 {
		return netip.AddrPort{}, unix.EBADMSG
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port)), nil
}

// attribute returns nil if there is none of that kind.
func attribute(encoded []byte, kind uint16) []byte {
	attributes, _ := netlink.UnmarshalAttributes(encoded)
	for _, a := range attributes {
		if a.Type&^netlink.Nested == kind {
			return a.Data
		}
	}
	return nil
}
