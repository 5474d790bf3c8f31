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
