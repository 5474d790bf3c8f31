package intercept

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// SetUpRedirects replaces the namespace's redirects. Connections that are open stay so. It needs
// CAP_NET_ADMIN over the namespace, which may have other interfaces.
func SetUpRedirects(open Sockets, redirects []Redirect) error {
	filter, err := open.link(unix.NETLINK_NETFILTER)
	if err != nil {
		return fmt.Errorf("the kernel lacks nftables: %w", err)
	}
	defer filter.close()
	const addressAt, portAt = 16, 2 // of the destination, in the IPv4 and TCP headers
	field := func(base expr.PayloadBase, offset uint32, value []byte) []expr.Any {
		return []expr.Any{&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: uint32(len(value))}, equals(value...)}
	}
	var rules [][]expr.Any
	for _, r := range redirects {
		rules = append(rules, slices.Concat(
			protocol(unix.IPPROTO_TCP),
			field(expr.PayloadBaseNetworkHeader, addressAt, r.From.Addr().AsSlice()),
			field(expr.PayloadBaseTransportHeader, portAt, port(r.From.Port())),
			redirectTo(r.To),
		))
	}
	if err := replaceChain(filter, nftables.TableFamilyIPv4, "redirect", rules); err != nil {
		return fmt.Errorf("adding NAT rules, which needs nftables: %w", err)
	}
	return nil
}

// SetUpOtherRedirects is [SetUpRedirects] for a namespace that is not this process's, and refuses one that is.
func SetUpOtherRedirects(open Sockets, redirects []Redirect) error {
	if err := checkOther(open); err != nil {
		return err
	}
	return SetUpRedirects(open, redirects)
}
