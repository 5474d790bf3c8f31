package proxy

import (
	"context"
	"errors"
	"net/netip"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/parent"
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
		refusal := u.check(rules)
		if refusal == nil {
			continue
		}
		u.revoke(refusal)
		if u.Socket != nil {
			_ = u.Socket.SetLinger(0) // drops what is not yet sent
		}
		_ = u.hangUp()
	}
}

// upstream is a connection to a server, which lasts only while the rules allow it.
type upstream struct {
	parent.Conn // zero while it is being dialled

	proxy  *Proxy
	target hostrule.Target
	addr   netip.Addr
	byName bool // as in a route

	allowed context.Context // its cause is the refusal of later rules
	revoke  context.CancelCauseFunc
}

func (u *upstream) check(rules hostrule.List) *hostrule.Refusal {
	if refusal := rules.CheckResolved(u.target, u.addr); refusal != nil || !u.byName {
		return refusal
	}
	return rules.CheckUnresolved(u.target)
}

// openUpstream has connect reach a target at an address, unless the rules refuse that
// before it has finished. Every connection to a server is made through it.
func (p *Proxy) openUpstream(ctx context.Context, r route, addr netip.Addr, connect func(context.Context) (parent.Conn, error)) (*upstream, error) {
	u := &upstream{proxy: p, target: r.target, addr: addr, byName: r.byName}
	u.allowed, u.revoke = context.WithCancelCause(context.Background())
	p.mu.Lock()
	p.upstreams[u] = struct{}{}
	p.mu.Unlock()
	// From here on SetRules sees it, so no change is missed.
	if refusal := u.check(p.Rules()); refusal != nil {
		u.forget()
		return nil, refusal
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(u.allowed, cancel)()
	conn, err := connect(ctx)
	p.mu.Lock()
	u.Conn = conn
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
	return u.hangUp()
}

// hangUp closes the socket beneath any TLS, whose own Close would mark the data as complete.
func (u *upstream) hangUp() error {
	switch {
	case u.Socket != nil:
		return u.Socket.Close()
	case u.Conn.Conn != nil:
		return u.Conn.Close()
	default:
		return nil
	}
}

// stream is the connection as a tunnel uses it.
func (u *upstream) stream() duplex.Conn {
	inner := u.Conn.Conn.(duplex.Conn)
	switch {
	case u.Socket == nil:
		return inner
	case u.Conn.Conn == u.Socket:
		return duplex.TCP(u.Socket)
	default:
		return layered{inner, duplex.TCP(u.Socket)}
	}
}

// layered is TLS over a socket.
type layered struct {
	duplex.Conn
	socket duplex.Conn
}

func (l layered) Close() error { return l.socket.Close() }

func (l layered) CloseWrite() error { return errors.Join(l.Conn.CloseWrite(), l.socket.CloseWrite()) }
