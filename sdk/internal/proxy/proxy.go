// Package proxy carries the connections that an allowlist permits, for clients
// that it does not trust. One port speaks HTTP, CONNECT and SOCKS5.
package proxy

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/credential"
	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
	"github.com/sbx-provisioner/sbx/sdk/internal/parent"
)

const (
	maxHead = 64 << 10 // bytes of a request's line and headers

	handshakeTimeout = 30 * time.Second
	idleTimeout      = 2 * time.Minute // between two plain HTTP requests

	// lingerTimeout is how long a client may go on sending after its answer.
	lingerTimeout = 2 * time.Second
)

// Proxy enforces an allowlist.
type Proxy struct {
	log       func(Entry)
	transport *http.Transport
	limiter   *limiter
	names     nameTable
	hostName  string

	lookup func(ctx context.Context, network, name string) ([]netip.Addr, error)

	parents  parent.Set
	toParent *http.Transport // for the requests that a parent makes
	roots    atomic.Pointer[func() *x509.CertPool]
	slow     slowNames

	credentials credential.Set
	authority   atomic.Pointer[credential.Authority]

	rules     atomic.Pointer[hostrule.List]
	mu        sync.Mutex
	upstreams map[*upstream]struct{}
}

// New returns a proxy that passes its decisions to log, which must not block.
func New(rules hostrule.List, log func(Entry)) *Proxy {
	p := &Proxy{log: log, limiter: newLimiter(maxConnections, sweepInterval), lookup: net.DefaultResolver.LookupNetIP, upstreams: map[*upstream]struct{}{}}
	p.rules.Store(&rules)
	p.transport = p.newTransport()
	p.toParent = p.transport.Clone()
	p.toParent.DialContext = p.dialParent
	p.Trust("")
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
	if intercepted, ok := c.Conn.(intercept.Conn); ok {
		p.serveIntercepted(ctx, c, intercepted.To)
		return
	}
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
