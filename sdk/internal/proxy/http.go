package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// newTransport returns a transport that can only reach what dial allows. It
// may reuse connections, since SetRules closes those that are no longer allowed.
func (p *Proxy) newTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			target, err := parseTarget(address, 0)
			if err != nil {
				return nil, err
			}
			conn, err := p.dialThrough(ctx, target, p.parents.ForHTTP(target))
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
		DialTLSContext:         p.dialTLS,
		DisableCompression:     true,
		MaxIdleConns:           32,
		MaxIdleConnsPerHost:    16,
		IdleConnTimeout:        handshakeTimeout,
		MaxResponseHeaderBytes: 4 * maxHead,
	}
}

func (p *Proxy) serveHTTP(ctx context.Context, c *client) {
	for limit := handshakeTimeout; ; limit = idleTimeout {
		stop := c.within(limit)
		c.awaitInput()
		head, err := peekLines(c.in)
		stop()
		if errors.Is(err, io.EOF) {
			c.finish(nil)
			return
		}
		var req request
		if err == nil {
			req, err = parseRequest(head, c.in)
		}
		var again bool
		switch {
		case err != nil:
		case req.Method == http.MethodConnect:
			err = p.connect(ctx, c, req)
		default:
			again, err = p.forward(ctx, c, req)
		}
		if err != nil {
			c.finish(failureResponse(p.logRefusal(err)))
		}
		if !again {
			return
		}
	}
}

// connect returns an error only if the client has had no answer yet.
func (p *Proxy) connect(ctx context.Context, c *client, req request) error {
	target, err := p.targetOf(req.RequestURI, 0)
	if err != nil {
		return err
	}
	c.target.Store(&target)
	// The Host of a CONNECT is not forwarded, and some clients name the proxy in it.
	server, err := p.dial(ctx, target)
	if err != nil {
		return err
	}
	p.tunnel(ctx, c, server, target, []byte("HTTP/1.1 200 Connection established\r\n\r\n"))
	return nil
}

func (p *Proxy) targetOfURL(r request) (hostrule.Target, error) {
	switch r.URL.Scheme {
	case "http":
		return p.targetOf(r.URL.Host, 80)
	case "https":
		return p.targetOf(r.URL.Host, 443)
	default:
		return hostrule.Target{}, malformed("this is a proxy, which takes CONNECT or a whole http or https URL")
	}
}

// forward carries one request, and says whether the connection can take
// another. It returns an error only if the client has had no answer yet.
func (p *Proxy) forward(ctx context.Context, c *client, req request) (again bool, err error) {
	if c.origin != "" {
		req.URL.Scheme, req.URL.Host = "http", c.origin
	}
	target, err := p.targetOfURL(req)
	if err != nil {
		return false, err
	}
	if checkNamedHost(target, "", req.URL.Host) != nil { // it is an address that stands for the target
		req.URL.Host, req.Host = target.String(), target.String()
	}
	if refusal := p.Rules().Check(target); refusal != nil {
		return false, refusal
	}
	if err := req.checkHost(target); err != nil {
		return false, err
	}
	if strings.EqualFold(req.Header.Get("Expect"), "100-continue") {
		req.Header.Del("Expect")
		_, _ = io.WriteString(c, "HTTP/1.1 100 Continue\r\n\r\n") // if it is broken, so is the body
	}

	c.target.Store(&target)
	out := req.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if got.Reused { // dial logs a new one
			p.Record(Entry{Kind: Connection, Target: target.String()})
		}
	}}))
	out.RequestURI, out.URL.Host, out.URL.User, out.Close = "", target.String(), nil, false
	dropHopHeaders(out.Header)
	if strings.EqualFold(req.Header.Get("Upgrade"), "websocket") {
		out.Header.Set("Connection", "Upgrade")
		out.Header.Set("Upgrade", "websocket")
	}
	if out.Header["User-Agent"] == nil {
		out.Header.Set("User-Agent", "") // or net/http adds its own
	}
	body := &requestBody{Reader: req.Body, left: req.ContentLength, client: c}
	if req.Body == http.NoBody {
		body.end()
	} else {
		out.Body = body
	}

	resp, err := p.roundTrip(out, target)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	if server, switched := resp.Body.(io.ReadWriteCloser); switched && resp.StatusCode == http.StatusSwitchingProtocols {
		if out.Header["Upgrade"] == nil || !body.complete.Load() {
			return false, errors.New("the server switched protocols unasked")
		}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		joinUpgraded(c, resp, server)
		return false, nil
	}
	// The transport may still be reading a body that the server did not wait for.
	return relay(c, req, resp, body.complete.Load()), nil
}

// relay sends a response on, and says whether the connection stays open.
func relay(c *client, req request, resp *http.Response, reusable bool) bool {
	dropHopHeaders(resp.Header)
	resp.ProtoMajor, resp.ProtoMinor, resp.TransferEncoding = 1, 1, nil
	if resp.ContentLength < 0 && resp.Body != http.NoBody && req.ProtoAtLeast(1, 1) {
		resp.TransferEncoding = []string{"chunked"}
	}
	resp.Close = !reusable || req.Close || !req.ProtoAtLeast(1, 1)

	out := bufio.NewWriterSize(c, 32<<10)
	if resp.Body != http.NoBody {
		resp.Body = flushBeforeRead{resp.Body, out}
	}
	// Hiding ReadFrom keeps the body from being read into the buffer that it flushes.
	if resp.Write(struct{ io.Writer }{out}) != nil || out.Flush() != nil {
		return false
	}
	if resp.Close {
		c.finish(nil)
	}
	return !resp.Close
}

// joinUpgraded carries a WebSocket, which does not use half-closed connections.
func joinUpgraded(c *client, resp *http.Response, server io.ReadWriteCloser) {
	var head strings.Builder
	head.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = resp.Header.Write(&head) // a Builder takes everything
	head.WriteString("\r\n")
	go func() {
		c.awaitInput()
		_, _ = io.Copy(server, c.in) // either way, the client is done
		_ = server.Close()
	}()
	if _, err := io.Copy(c, io.MultiReader(strings.NewReader(head.String()), server)); err == nil {
		c.finish(nil)
	}
}

// dropHopHeaders removes the headers that concern only one connection.
func dropHopHeaders(header http.Header) {
	for name := range strings.SplitSeq(strings.Join(header["Connection"], ","), ",") {
		header.Del(strings.TrimSpace(name))
	}
	for _, name := range []string{"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate", "Te", "Upgrade"} {
		header.Del(name)
	}
}

// requestBody notes when all of a body has left the client's connection.
type requestBody struct {
	io.Reader
	client   *client
	left     int64 // negative if the length is unknown
	complete atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.complete.Load() {
		return 0, io.EOF
	}
	n, err := b.Reader.Read(p)
	if b.left -= int64(n); b.left == 0 || errors.Is(err, io.EOF) {
		b.end()
	}
	return n, err
}

func (b *requestBody) end() {
	b.client.watch()
	b.complete.Store(true)
}

// Close leaves the rest unread, which net/http's own body would wait for.
func (*requestBody) Close() error { return nil }

// flushBeforeRead passes on what has arrived before it waits for more.
type flushBeforeRead struct {
	io.ReadCloser
	out *bufio.Writer
}

func (r flushBeforeRead) Read(p []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, err
	}
	return r.ReadCloser.Read(p)
}
