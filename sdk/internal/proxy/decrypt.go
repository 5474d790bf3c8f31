package proxy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/credential"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const (
	// maxStreams bounds the requests that one HTTP/2 connection has under way.
	maxStreams = 100

	// unusedLife is less than servers wait for a handshake.
	unusedLife = 2 * time.Second
)

// SetCredentials replaces the credentials, whose values are given by name, and the authority that
// signs for their hosts. One with no value is refused wherever it is used.
func (p *Proxy) SetCredentials(authority credential.Authority, bindings []credential.Binding, values map[string]string) error {
	if len(bindings) > 0 { // a handshake may have begun under the last ones
		p.authority.Store(&authority)
	}
	return p.credentials.Replace(bindings, values)
}

// mayBeHTTP is false for a client that names only other protocols.
func (h hello) mayBeHTTP() bool {
	return len(h.SupportedProtos) == 0 || slices.ContainsFunc(h.SupportedProtos, func(name string) bool { return name == "h2" || strings.HasPrefix(name, "http/") })
}

// decrypter answers one client in the name of a bound host, and makes each of its requests anew.
// The two sides choose their versions of HTTP separately.
type decrypter struct {
	proxy  *Proxy
	target hostrule.Target
	name   string // by which the client knows the server

	unused    chan *upstream // the connection that was made for the tunnel
	transport *http.Transport
}

// decrypt serves a client that has sent a hello for a bound target, until it leaves.
func (p *Proxy) decrypt(ctx context.Context, c *client, server *upstream, h hello) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := &decrypter{proxy: p, target: server.target, name: strings.TrimSuffix(cmp.Or(h.ServerName, server.target.Host.String()), "."), unused: make(chan *upstream, 1)}
	d.unused <- server
	defer time.AfterFunc(unusedLife, func() {
		if d.take() != nil {
			_ = server.Close()
		}
	}).Stop()
	d.transport = p.newTransport()
	d.transport.DialContext, d.transport.DialTLSContext, d.transport.ForceAttemptHTTP2 = d.dial, nil, true
	d.transport.TLSClientConfig, d.transport.TLSHandshakeTimeout = &tls.Config{ServerName: d.name, RootCAs: p.trusted()}, handshakeTimeout
	defer d.transport.CloseIdleConnections()

	// net/http needs deadlines, which a client's connection may not have.
	near, far := net.Pipe()
	context.AfterFunc(ctx, func() { _ = near.Close() })
	go func() {
		defer cancel()
		_, _ = io.Copy(near, io.MultiReader(bytes.NewReader(h.raw), c.in)) // either way, the client is done
	}()
	front := &http.Server{
		Handler: d, BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0),
		ReadHeaderTimeout: handshakeTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHead, DisableGeneralOptionsHandler: true,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams}, TLSConfig: &tls.Config{GetCertificate: d.certificate},
	}
	_ = front.ServeTLS(&oneConn{conn: far}, "", "") // it returns at once, and serves the connection on
	if _, err := io.Copy(c, near); err == nil && c.CloseWrite() == nil {
		defer c.within(lingerTimeout)()
		<-ctx.Done()
	}
}

func (d *decrypter) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	leaf, err := d.proxy.authority.Load().Issue(strings.ToLower(d.name))
	return &leaf, err
}

// take returns the tunnel's connection to its first caller.
func (d *decrypter) take() *upstream {
	select {
	case server := <-d.unused:
		return server
	default:
		return nil
	}
}

func (d *decrypter) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if server := d.take(); server != nil {
		return server, nil
	}
	server, err := d.proxy.dial(ctx, d.target)
	if err != nil {
		return nil, err
	}
	return server, nil
}

func (d *decrypter) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if err := checkNamedHost(d.target, "the request's Host", req.Host); err != nil {
		d.fail(w, req, err)
		return
	}
	if req.Method == http.MethodConnect {
		d.fail(w, req, &hostrule.Refusal{Target: d.target.String(), Reason: "a tunnel through a credential's host would hide its requests"})
		return
	}
	if !strings.EqualFold(req.Header.Get("Upgrade"), "websocket") {
		req.Header.Del("Upgrade")
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	w.Header()["Content-Type"] = nil                     // or net/http guesses one
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.User, r.Out.URL.RawQuery = "https", d.target.String(), nil, r.In.URL.RawQuery
			r.Out.Trailer = r.In.Trailer // it is filled in when the body ends
		},
		Transport: d, FlushInterval: -1, ErrorHandler: d.fail, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0),
	}).ServeHTTP(w, req)
}

func (d *decrypter) RoundTrip(req *http.Request) (*http.Response, error) {
	return d.proxy.credentials.RoundTrip(d.target, req, d.transport.RoundTrip)
}

func (d *decrypter) fail(w http.ResponseWriter, _ *http.Request, err error) {
	status, _, body := describeFailure(d.proxy.logRefusal(refuseUnverified(d.target, err)))
	http.Error(w, strings.TrimSpace(body), status)
}

// refuseUnverified makes a refusal of a certificate that the gateway does not trust, so that it is logged.
func refuseUnverified(target hostrule.Target, err error) error {
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &hostrule.Refusal{Target: target.String(), Reason: "its certificate is not trusted (" + printable(failure.Err.Error()) + "); a private authority goes in network.ca_files"}
	}
	return err
}

// oneConn is a listener that has one connection.
type oneConn struct {
	once sync.Once
	conn net.Conn
}

func (l *oneConn) Accept() (conn net.Conn, err error) {
	err = net.ErrClosed
	l.once.Do(func() { conn, err = l.conn, nil })
	return conn, err
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
