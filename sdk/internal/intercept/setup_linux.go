package intercept

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// version is what the namespace gets for IPv4 or for IPv6.
type version struct {
	own       netip.Addr // the source of its connections; with only loopback's, getaddrinfo finds no network
	loopback  netip.Prefix
	sink      netip.AddrPort
	routeType uint8
	addressAt uint32 // of the destination, in a packet's header
}

// SetUp adds the routes and the rules. It needs CAP_NET_ADMIN over the namespace, and refuses
// one that has an interface besides loopback.
func SetUp(open Sockets, scope Scope) error {
	routes, err := open.link(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("opening a netlink socket: %w", err)
	}
	defer routes.close()
	filter, err := open.link(unix.NETLINK_NETFILTER)
	if err != nil {
		return fmt.Errorf("the kernel lacks nftables: %w", err)
	}
	defer filter.close()
	if err := checkOnlyLoopback(routes); err != nil {
		return err
	}
	if scope.IPv6 {
		// An ordinary IPv6 route to loopback would be taken for "unreachable".
		ipv6 := version{netip.MustParseAddr("fd73:6278::1"), netip.PrefixFrom(netip.IPv6Loopback(), 128), sink6, unix.RTN_LOCAL, 24}
		_ = ipv6.setUp(routes, filter, scope) // the namespace may have no IPv6
	}
	return version{Own, netip.MustParsePrefix("127.0.0.0/8"), sink4, unix.RTN_UNICAST, 16}.setUp(routes, filter, scope)
}

// SetUpOther is [SetUp] for a namespace that is not this process's, and refuses one that is.
func SetUpOther(open Sockets, scope Scope) error {
	if err := checkOther(open); err != nil {
		return err
	}
	return SetUp(open, scope)
}

func checkOther(open Sockets) error {
	socket, err := open(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	namespace, err := unix.IoctlRetInt(socket, unix.SIOCGSKNS)
	if err != nil {
		return fmt.Errorf("administering the sandbox's network: %w", err)
	}
	defer func() { _ = unix.Close(namespace) }()
	var theirs, own unix.Stat_t
	if err := errors.Join(unix.Fstat(namespace, &theirs), unix.Stat("/proc/self/ns/net", &own)); err != nil {
		return err
	}
	if theirs.Ino == own.Ino {
		return errors.New("the sandbox has no network namespace of its own")
	}
	return nil
}

func checkOnlyLoopback(routes link) error {
	interfaces, err := routes.exchange(message(unix.RTM_GETLINK, netlink.Dump, unix.IfInfomsg{}, func(*netlink.AttributeEncoder) {}))
	if err != nil {
		return fmt.Errorf("listing the sandbox's interfaces: %w", err)
	}
	for _, m := range interfaces {
		var info unix.IfInfomsg
		if _, err := binary.Decode(m.Data, binary.NativeEndian, &info); err == nil && info.Flags&(unix.IFF_UP|unix.IFF_LOOPBACK) == unix.IFF_UP {
			return errors.New("the sandbox has a network interface besides loopback")
		}
	}
	return nil
}

// setUp adds the address last, since [IsSetUp] looks for it.
func (v version) setUp(routes, filter link, scope Scope) error {
	if err := replaceChain(filter, nftables.TableFamily(family(v.own)), "intercept", v.rules(scope)); err != nil {
		return fmt.Errorf("adding NAT rules, which needs nftables: %w", err)
	}
	const loopbackIndex, flags = 1, netlink.Acknowledge | netlink.Create | netlink.Replace
	route := unix.RtMsg{Family: family(v.own), Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_STATIC, Scope: unix.RT_SCOPE_UNIVERSE, Type: v.routeType}
	address := unix.IfAddrmsg{Family: family(v.own), Prefixlen: uint8(v.own.BitLen()), Flags: unix.IFA_F_NODAD, Index: loopbackIndex}
	for _, request := range []netlink.Message{
		message(unix.RTM_NEWROUTE, flags, route, func(e *netlink.AttributeEncoder) { e.Uint32(unix.RTA_OIF, loopbackIndex) }),
		message(unix.RTM_NEWADDR, flags, address, func(e *netlink.AttributeEncoder) { e.Bytes(unix.IFA_LOCAL, v.own.AsSlice()) }),
	} {
		if _, err := routes.exchange(request); err != nil {
			return fmt.Errorf("adding a route: %w", err)
		}
	}
	return nil
}

func replaceChain(filter link, family nftables.TableFamily, name string, rules [][]expr.Any) error {
	// The library cannot be given a socket, so it only encodes the batch.
	var batch []netlink.Message
	encoder, err := nftables.New(nftables.WithTestDial(func(requests []netlink.Message) ([]netlink.Message, error) {
		batch = append(batch, requests...)
		return nil, io.EOF
	}))
	if err != nil {
		return err
	}
	table := encoder.AddTable(&nftables.Table{Name: "sbx", Family: family})
	chain := encoder.AddChain(&nftables.Chain{Name: name, Table: table, Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest})
	encoder.FlushChain(chain)
	for _, rule := range rules {
		encoder.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
	}
	if err := encoder.Flush(); batch == nil { // otherwise it has only missed the answers
		return err
	}
	_, err = filter.exchange(batch...)
	return err
}

func equals(value ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value} }

func port(number uint16) []byte { return binary.BigEndian.AppendUint16(nil, number) }

func protocol(number byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals(number)}
}

func redirectTo(to netip.AddrPort) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: to.Addr().AsSlice()}, &expr.Immediate{Register: 2, Data: port(to.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(family(to.Addr())), RegAddrMin: 1, RegProtoMin: 2, Specified: true},
	}
}

func (v version) rules(scope Scope) [][]expr.Any {
	keep := func(prefix netip.Prefix) []expr.Any {
		fixed := prefix.Addr().AsSlice()[:prefix.Bits()/8]
		return []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: v.addressAt, Len: uint32(len(fixed))}, equals(fixed...),
			&expr.Verdict{Kind: expr.VerdictAccept},
		}
	}
	redirect := redirectTo(v.sink)
	udp := protocol(unix.IPPROTO_UDP)
	if !scope.AllUDP {
		udp = append(udp, &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}, equals(port(dnsPort)...))
	}
	return [][]expr.Any{
		keep(v.loopback),
		keep(netip.PrefixFrom(v.own, v.own.BitLen())),
		slices.Concat(protocol(unix.IPPROTO_TCP), redirect),
		slices.Concat(udp, redirect),
		{&expr.Verdict{Kind: expr.VerdictDrop}}, // the sender gets EPERM
	}
}
