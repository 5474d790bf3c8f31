package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/parent"
)

// UseParents sends connections through a machine's own proxies. Call it before Serve.
func (p *Proxy) UseParents(parents parent.Set) { p.parents = parents }

// Trust sets the authorities, in PEM, that count beside this machine's where the proxy
// itself speaks TLS.
func (p *Proxy) Trust(authorities string) {
	p.roots.Store(new(sync.OnceValue(func() *x509.CertPool {
		if authorities == "" {
			return nil
		}
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM([]byte(authorities))
		return roots
	})))
}

func (p *Proxy) trusted() *x509.CertPool { return (*p.roots.Load())() }

// connectThrough has a route's parent open a tunnel to the target, or to one of its addresses.
func (p *Proxy) connectThrough(ctx context.Context, r route, addr netip.Addr) (parent.Conn, error) {
	if !r.byName {
		return r.parent.Connect(ctx, p.trusted(), netip.AddrPortFrom(addr.Unmap(), r.target.Port).String())
	}
	conn, err := r.parent.Connect(ctx, p.trusted(), r.target.String())
	if refused, ok := errors.AsType[*parent.StatusError](err); ok && r.target.Port == parent.HTTPPort &&
		(refused.Status < http.StatusInternalServerError || refused.Status == http.StatusNotImplemented) {
		return p.imitateServer(r.target)
	}
	return conn, err
}

// imitateServer is for a parent that opens no tunnel to port 80, as most do not. It returns a
// connection whose requests are sent on one by one, as if a client had given them to the proxy.
func (p *Proxy) imitateServer(target hostrule.Target) (parent.Conn, error) {
	near, far, err := socketPair()
	if err != nil {
		return parent.Conn{}, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := newClient(far, cancel)
	c.origin = target.String()
	go func() {
		defer cancel()
		defer far.Close()
		p.serveHTTP(ctx, c)
	}()
	return parent.Conn{Conn: cancellingConn{near, cancel}}, nil
}

// cancellingConn ends the work behind it when it is closed.
type cancellingConn struct {
	*net.UnixConn
	cancel func()
}

func (c cancellingConn) Close() error {
	c.cancel()
	return c.UnixConn.Close()
}

// socketPair is a pipe that, unlike net.Pipe, can be half closed.
func socketPair() (near, far *net.UnixConn, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	open := func(fd int) *net.UnixConn {
		file := os.NewFile(uintptr(fd), "socket")
		defer file.Close()
		conn, failure := net.FileConn(file)
		err = errors.Join(err, failure)
		end, _ := conn.(*net.UnixConn)
		if failure == nil && err != nil {
			_ = end.Close()
		}
		return end
	}
	if near, far = open(fds[0]), open(fds[1]); err != nil && near != nil {
		_ = near.Close()
	}
	return near, far, err
}

// routeKey is how a request tells its transport's dialler the route that was chosen for it.
type routeKey struct{}

// roundTrip sends a request that was given to the proxy whole.
func (p *Proxy) roundTrip(req *http.Request, target hostrule.Target) (*http.Response, error) {
	if req.URL.Scheme == "https" && p.credentials.Binds(target) {
		resp, err := p.credentials.RoundTrip(target, req, p.transport.RoundTrip)
		return resp, refuseUnverified(target, err)
	}
	if err := p.credentials.CheckPlain(target, req); err != nil {
		return nil, err
	}
	through := p.parents.ForHTTP(target)
	if through == nil || !through.SpeaksHTTP() || req.URL.Scheme != "http" {
		return p.transport.RoundTrip(req)
	}
	r, err := p.route(req.Context(), target, through)
	switch {
	case err != nil:
		return nil, err
	case r.parent == nil, !r.byName && target.Host.Name() != "":
		// A parent takes the host from the URL, so only a tunnel can have it use a checked address.
		return p.transport.RoundTrip(req)
	default:
		return through.Send(p.toParent, req.WithContext(context.WithValue(req.Context(), routeKey{}, r)))
	}
}

// dialParent connects to the parent of a request's route, for requests to that one target.
func (p *Proxy) dialParent(ctx context.Context, _, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	r := ctx.Value(routeKey{}).(route)
	server, err := p.openUpstream(ctx, r, r.addrs[0], func(ctx context.Context) (parent.Conn, error) { return r.parent.Dial(ctx, p.trusted()) })
	if p.logDial(r.target, r.addrs[0], err); err != nil {
		return nil, err
	}
	return server, nil
}

// dialTLS serves a client that leaves the TLS of an https URL to the proxy.
func (p *Proxy) dialTLS(ctx context.Context, _, address string) (net.Conn, error) {
	target, err := parseTarget(address, 0)
	if err != nil {
		return nil, err
	}
	server, err := p.dial(ctx, target)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Client(server, &tls.Config{ServerName: target.Host.String(), RootCAs: p.trusted()})
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = server.Close()
		return nil, err
	}
	return secure, nil
}
