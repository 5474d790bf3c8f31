// Package proxy carries the connections that an allowlist permits, for clients
// that it does not trust. One port speaks HTTP, CONNECT and SOCKS5.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const (
	maxHead = 64 << 10 // bytes of a request's line and headers

	handshakeTimeout = 30 * time.Second
	idleTimeout      = 2 * time.Minute // between two plain HTTP requests
	dialTimeout      = 30 * time.Second
	minDialTimeout   = 3 * time.Second // for one of a name's addresses

	// lingerTimeout is how long a client may go on sending after its answer.
	lingerTimeout = 2 * time.Second
)

// Proxy enforces one allowlist for its whole life.
type Proxy struct {
	rules     hostrule.List
	refused   func(*hostrule.Refusal)
	transport *http.Transport
	limiter   *limiter

	lookup func(ctx context.Context, network, name string) ([]netip.Addr, error)
}

// New returns a proxy that calls refused before a client hears of a refusal.
func New(rules hostrule.List, refused func(*hostrule.Refusal)) *Proxy {
	p := &Proxy{rules: rules, refused: refused, limiter: newLimiter(maxConnections, sweepInterval), lookup: net.DefaultResolver.LookupNetIP}
	p.transport = p.newTransport()
	return p
}

// Serve carries connections until accept fails, and returns that error.
func (p *Proxy) Serve(ctx context.Context, accept func() (duplex.Conn, error)) error {
	for ctx.Err() == nil {
		conn, err := accept()
		if err != nil {
			return err
		}
		serving, cancel := context.WithCancel(ctx)
		c := newClient(conn, cancel)
		if err := p.limiter.admit(ctx, c); err != nil {
			cancel()
			return errors.Join(err, conn.Close())
		}
		go func() {
			defer p.limiter.leave(c)
			defer cancel()
			defer conn.Close()
			p.serve(serving, c)
		}()
	}
	return context.Cause(ctx)
}

func (p *Proxy) serve(ctx context.Context, c *client) {
	stop := c.within(handshakeTimeout)
	first, err := c.in.Peek(1)
	stop()
	switch {
	case err != nil:
	case first[0] == socksVersion:
		p.serveSOCKS(ctx, c)
	default:
		p.serveHTTP(ctx, c)
	}
}

// logRefusal logs err if it is a refusal, and returns it.
func (p *Proxy) logRefusal(err error) error {
	if refusal, ok := errors.AsType[*hostrule.Refusal](err); ok {
		p.refused(refusal)
	}
	return err
}

// parseTarget refuses what has no canonical spelling.
func parseTarget(text string, defaultPort uint16) (hostrule.Target, error) {
	target, err := hostrule.ParseTarget(text, defaultPort)
	if err != nil {
		return target, &hostrule.Refusal{Target: quote(text), Reason: "it is not a valid host and port: " + printable(err.Error())}
	}
	return target, nil
}

// quote makes a client's text safe to store and to show.
func quote(text string) string { return fmt.Sprintf("%+.80q", text) }

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, text)
}

// dial connects to an address that the rules allow, and never to a name: the
// name could resolve differently the second time.
func (p *Proxy) dial(ctx context.Context, target hostrule.Target) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs, err := p.addresses(ctx, target)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: max(minDialTimeout, dialTimeout/time.Duration(len(addrs)))}
	var first error
	for _, addr := range addrs {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr.Unmap(), target.Port))
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

// addresses returns those of a target that pass, of which there is at least one.
func (p *Proxy) addresses(ctx context.Context, target hostrule.Target) ([]netip.Addr, error) {
	if refusal := p.rules.Check(target); refusal != nil {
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
		if refusal := p.rules.CheckResolved(target, addr); refusal == nil {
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
