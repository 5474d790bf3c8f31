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
	target, err := p.targetAt(to)
	var server *upstream
	if err == nil {
		c.target.Store(&target)
		server, err = p.dial(ctx, target)
	}
	if p.logRefusal(err) == nil {
		p.tunnel(ctx, c, server, target, nil)
	}
}

func (p *Proxy) targetAt(to netip.AddrPort) (hostrule.Target, error) {
	if host, found := p.names.hostAt(to.Addr()); found {
		return hostrule.Target{Host: host, Port: to.Port()}, nil
	}
	if to.Addr() == intercept.Gateway {
		return parseTarget(hostrule.HostName, to.Port())
	}
	return parseTarget(to.String(), 0)
}
