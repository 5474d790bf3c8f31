package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/parent"
)

const (
	dialTimeout    = 30 * time.Second
	minDialTimeout = 3 * time.Second // for one of a name's addresses
)

// route is how the rules let a target be reached.
type route struct {
	target hostrule.Target
	parent *parent.Proxy // nil to connect directly

	// addrs have passed the rules. There is at least one.
	addrs []netip.Addr

	// byName says that the parent is given the name, and picks the address. Then the one
	// in addrs is only what this machine found, and zero if it found none.
	byName bool
}

// dial connects to a target, and logs it if the rules allow it. A refusal is the caller's to log.
func (p *Proxy) dial(ctx context.Context, target hostrule.Target) (*upstream, error) {
	return p.dialThrough(ctx, target, p.parents.ForTCP(target))
}

// dialThrough is dial with a given parent, which may be nil.
func (p *Proxy) dialThrough(ctx context.Context, target hostrule.Target, through *parent.Proxy) (*upstream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	r, err := p.route(ctx, target, through)
	if err != nil {
		p.logDial(target, netip.Addr{}, err)
		return nil, err
	}
	server, addr, err := p.follow(ctx, r)
	p.logDial(target, addr, err)
	return server, err
}

func (p *Proxy) logDial(target hostrule.Target, addr netip.Addr, err error) {
	if _, refused := errors.AsType[*hostrule.Refusal](err); !refused {
		p.Record(Entry{Kind: Connection, Target: target.String(), Addr: addr})
	}
	// Only an HTTP client of the proxy can be told, so others would have a reset and no cause.
	if answer, ok := errors.AsType[*parent.StatusError](err); ok && answer.Status < http.StatusInternalServerError {
		reason := fmt.Sprintf("the rules allow it, but %v; if this machine reaches it directly, add it to sbx's NO_PROXY", answer)
		_ = p.logRefusal(&hostrule.Refusal{Target: target.String(), Reason: reason})
	}
}

// follow returns the address that answered, or else the first that it tried. It never
// dials a name itself, which could resolve differently the second time.
func (p *Proxy) follow(ctx context.Context, r route) (*upstream, netip.Addr, error) {
	var first error
	for _, addr := range r.addrs {
		server, err := p.openUpstream(ctx, r, addr, func(ctx context.Context) (parent.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, max(minDialTimeout, dialTimeout/time.Duration(len(r.addrs))))
			defer cancel()
			if r.parent != nil {
				return p.connectThrough(ctx, r, addr)
			}
			socket, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr.Unmap(), r.target.Port))
			if err != nil {
				return parent.Conn{}, err
			}
			return parent.Conn{Conn: socket, Socket: socket}, nil
		})
		if err == nil {
			return server, addr, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, r.addrs[0], first
}

// route judges a target, and then the addresses that this machine finds for it.
func (p *Proxy) route(ctx context.Context, target hostrule.Target, through *parent.Proxy) (route, error) {
	rules, r := p.Rules(), route{target: target, parent: through}
	if refusal := rules.Check(target); refusal != nil {
		return route{}, refusal
	}
	name := target.Host.Name()
	if name == "" {
		return r.at([]netip.Addr{target.Host.Addr()}), nil
	}
	lookup := func(ctx context.Context) []netip.Addr {
		// The resolver's own error would tell the sandbox about this machine's network.
		addrs, _ := p.lookup(ctx, "ip", Absolute(name))
		return addrs
	}
	unseen := rules.CheckUnresolved(target)
	var resolved []netip.Addr
	if through != nil && unseen == nil {
		resolved = p.slow.lookup(ctx, name, lookup)
	} else {
		resolved = lookup(ctx)
	}
	switch {
	case len(resolved) > 0:
	case through == nil:
		return route{}, fmt.Errorf("the name %s does not resolve", target.Host)
	case unseen != nil:
		return route{}, unseen
	default:
		resolved = []netip.Addr{{}}
	}

	var passed []netip.Addr
	var shown *hostrule.Refusal // of several, an IPv4 address's
	for _, addr := range resolved {
		if refusal := rules.CheckResolved(target, addr); refusal == nil {
			passed = append(passed, addr)
		} else if shown == nil || addr.Unmap().Is4() {
			shown = refusal
		}
	}
	if passed == nil {
		return route{}, shown
	}
	// Many parents filter by name, so they get it unless it matters which address they pick.
	if r = r.at(passed); r.parent != nil && unseen == nil && shown == nil {
		r.addrs, r.byName = passed[:1], true
	}
	return r, nil
}

// at sets a route's addresses. Those that mean this machine would mean another to a parent.
func (r route) at(addrs []netip.Addr) route {
	isLocal := func(a netip.Addr) bool { return a.IsLoopback() || a.Unmap().IsUnspecified() || a.IsLinkLocalUnicast() }
	if r.addrs = addrs; slices.ContainsFunc(addrs, isLocal) {
		r.parent = nil
	}
	return r
}

// resolves is false only if this machine's resolver says that an allowed name does not
// exist, and no parent would be asked for it.
func (p *Proxy) resolves(ctx context.Context, host hostrule.Host) bool {
	if p.parents.Serves(host.Name()) {
		return true
	}
	_, err := p.lookup(ctx, "ip", Absolute(host.Name()))
	failure, _ := errors.AsType[*net.DNSError](err)
	return failure == nil || !failure.IsNotFound
}

// Absolute keeps a search domain from making a name into one that no rule allows.
func Absolute(name string) string {
	if strings.Contains(name, ".") {
		return name + "."
	}
	return name
}
