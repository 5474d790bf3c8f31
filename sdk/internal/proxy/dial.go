package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const (
	dialTimeout    = 30 * time.Second
	minDialTimeout = 3 * time.Second // for one of a name's addresses
)

// dial connects to a target, and logs it if the rules allow it. A refusal is the caller's to log.
func (p *Proxy) dial(ctx context.Context, target hostrule.Target) (*upstream, error) {
	server, addr, err := p.dialAddresses(ctx, target)
	if _, refused := errors.AsType[*hostrule.Refusal](err); !refused {
		p.Record(Entry{Kind: Connection, Target: target.String(), Addr: addr})
	}
	return server, err
}

// dialAddresses connects to an address that the rules allow, and never to a name: the
// name could resolve differently the second time. It returns the address that answered,
// or else the first that it tried.
func (p *Proxy) dialAddresses(ctx context.Context, target hostrule.Target) (*upstream, netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs, err := p.addresses(ctx, target)
	if err != nil {
		return nil, netip.Addr{}, err
	}
	dialer := net.Dialer{Timeout: max(minDialTimeout, dialTimeout/time.Duration(len(addrs)))}
	var first error
	for _, addr := range addrs {
		server, err := p.openUpstream(ctx, target, addr, func(ctx context.Context) (*net.TCPConn, error) {
			return dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr.Unmap(), target.Port))
		})
		if err == nil {
			return server, addr, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, addrs[0], first
}

// addresses returns those of a target that pass, of which there is at least one.
func (p *Proxy) addresses(ctx context.Context, target hostrule.Target) ([]netip.Addr, error) {
	if refusal := p.Rules().Check(target); refusal != nil {
		return nil, refusal
	}
	name := target.Host.Name()
	if name == "" {
		return []netip.Addr{target.Host.Addr()}, nil
	}
	if strings.Contains(name, ".") {
		name += "." // or a search domain could make it a name that no rule allows
	}
	resolved, err := p.lookup(ctx, "ip", name)
	if err != nil || len(resolved) == 0 {
		// The resolver's own error would tell the sandbox about this machine's network.
		return nil, fmt.Errorf("the name %s does not resolve", target.Host)
	}
	var passed []netip.Addr
	var shown *hostrule.Refusal // of several, an IPv4 address's
	for _, addr := range resolved {
		if refusal := p.Rules().CheckResolved(target, addr); refusal == nil {
			passed = append(passed, addr)
		} else if shown == nil || addr.Unmap().Is4() {
			shown = refusal
		}
	}
	if passed == nil {
		return nil, shown
	}
	return passed, nil
}
