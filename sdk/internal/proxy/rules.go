package proxy

import (
	"context"
	"net"
	"net/netip"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// Rules returns the rules now in force.
func (p *Proxy) Rules() hostrule.List { return *p.rules.Load() }

// SetRules replaces the rules. When it returns, each connection to a server that they
// refuse has been reset, whether it was in use or idle. The others are not touched.
func (p *Proxy) SetRules(rules hostrule.List) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules.Store(&rules)
	for u := range p.upstreams {
		refusal := rules.CheckResolved(u.target, u.addr)
		if refusal == nil {
			continue
		}
		u.revoke(refusal)
		if u.TCPConn != nil {
			_ = u.SetLinger(0) // drops what is not yet sent
			_ = u.TCPConn.Close()
		}
	}
}

// upstream is a connection to a server, which lasts only while the rules allow it.
type upstream struct {
	*net.TCPConn // nil while it is being dialled

	proxy  *Proxy
	target hostrule.Target
	addr   netip.Addr

	allowed context.Context // its cause is the refusal of later rules
	revoke  context.CancelCauseFunc
}

// openUpstream has connect reach a target at an address, unless the rules refuse that
// before it has finished. Every connection to a server is made through it.
func (p *Proxy) openUpstream(ctx context.Context, target hostrule.Target, addr netip.Addr, connect func(context.Context) (*net.TCPConn, error)) (*upstream, error) {
	u := &upstream{proxy: p, target: target, addr: addr}
	u.allowed, u.revoke = context.WithCancelCause(context.Background())
	p.mu.Lock()
	p.upstreams[u] = struct{}{}
	p.mu.Unlock()
	// From here on SetRules sees it, so no change is missed.
	if refusal := p.Rules().CheckResolved(target, addr); refusal != nil {
		u.forget()
		return nil, refusal
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(u.allowed, cancel)()
	conn, err := connect(ctx)
	p.mu.Lock()
	u.TCPConn = conn
	p.mu.Unlock()
	if refusal := context.Cause(u.allowed); refusal != nil {
		err = refusal
	}
	if err != nil {
		_ = u.Close()
		return nil, err
	}
	return u, nil
}

func (u *upstream) forget() {
	u.proxy.mu.Lock()
	defer u.proxy.mu.Unlock()
	delete(u.proxy.upstreams, u)
}

func (u *upstream) Close() error {
	defer u.forget()
	if u.TCPConn == nil {
		return nil
	}
	return u.TCPConn.Close()
}
