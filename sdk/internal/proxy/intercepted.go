package proxy

import (
	"context"
	"net/netip"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

// serveIntercepted carries the connection of a program that knows of no proxy. If it is refused, or
// the server does not answer, it is reset.
func (p *Proxy) serveIntercepted(ctx context.Context, c *client, to netip.AddrPort) {
	if to == intercept.Resolver {
		p.serveDNS(ctx, c)
		return
	}
	target, err := p.targetOf(to.String(), 0)
	var server *upstream
	if err == nil {
		c.target.Store(&target)
		server, err = p.dial(ctx, target)
	}
	if p.logRefusal(err) == nil {
		p.tunnel(ctx, c, server, target, nil)
	}
}

// targetOf reads what a client asks for. An address that the gateway gave out means its name, also
// to a client of the proxy that does its own lookups.
func (p *Proxy) targetOf(text string, defaultPort uint16) (hostrule.Target, error) {
	target, err := parseTarget(text, defaultPort)
	if host, found := p.names.hostAt(target.Host.Addr()); found {
		target.Host = host
	} else if target.Host.Addr() == intercept.Gateway {
		return parseTarget(hostrule.HostName, target.Port)
	}
	return target, err
}
