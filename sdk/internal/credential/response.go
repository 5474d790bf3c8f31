package credential

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const pieceSize = 32 << 10

// RoundTrip has send carry a request to a bound target over verified TLS, with values in place of
// placeholders. It returns a response that has no value in it, or a [hostrule.Refusal]. It fails on
// a response that it cannot search.
func (s *Set) RoundTrip(target hostrule.Target, req *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	req, done, err := s.admit(target, req)
	if err != nil {
		return nil, err
	}
	askForPlainText(req.Header)
	resp, err := send(req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		// This runs before the caller's own hook, which may pass the headers on.
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			s.masker.maskHeader(http.Header(header))
			return nil
		},
	})))
	if err == nil {
		body := resp.Body
		// Cancelling a request does not close the WebSocket that it has become.
		context.AfterFunc(req.Context(), func() { _ = body.Close() })
		err = s.masker.maskResponse(req, resp, done)
	}
	if err != nil {
		done()
		// net/http quotes what a server sent in place of HTTP.
		if masked := s.masker.maskText(err.Error()); masked != err.Error() {
			err = errors.New(masked)
		}
		return nil, err
	}
	return resp, nil
}

// askForPlainText leaves a request only the compression that can be undone here.
func askForPlainText(header http.Header) {
	accepted := "identity"
	if strings.Contains(header.Get("Accept-Encoding"), "gzip") && header["Range"] == nil {
		accepted = "gzip"
	}
	header.Set("Accept-Encoding", accepted)
	for _, name := range []string{"Sec-Websocket-Extensions", "Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		header.Del(name)
	}
}

// maskResponse calls done when the body is closed.
func (m *masker) maskResponse(req *http.Request, resp *http.Response, done func()) error {
	resp.Status = m.maskText(resp.Status)
	m.maskHeader(resp.Header)
	m.maskHeader(resp.Trailer)
	body := resp.Body
	if server, switched := body.(io.ReadWriteCloser); switched && resp.StatusCode == http.StatusSwitchingProtocols {
		if !strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") || resp.Header["Sec-Websocket-Extensions"] != nil {
			return errors.New("the server switched to a protocol in which a credential cannot be hidden")
		}
		resp.Body = struct {
			*maskedBody
			io.Writer
		}{&maskedBody{next: until(req.Context(), m.webSocketFrames(bufio.NewReader(server))), done: done}, server}
		return nil
	}
	if body == http.NoBody || req.Method == http.MethodHead || resp.StatusCode == http.StatusNotModified {
		resp.Body = http.NoBody
		done()
		return nil
	}

	var plain io.Reader = body
	switch strings.ToLower(strings.Join(resp.Header["Content-Encoding"], ",")) {
	case "", "identity":
	case "gzip", "x-gzip":
		plain = &gunzipper{from: body}
		resp.Header.Del("Content-Encoding")
		unsetLength(resp)
	default:
		return fmt.Errorf("the response is encoded as %+.40q, which was not asked for, so a credential cannot be hidden in it", resp.Header.Get("Content-Encoding"))
	}
	next := m.pieces(plain)
	if hasEnvelopes(resp.Header.Get("Content-Type")) {
		next = m.envelopes(plain)
		unsetLength(resp)
	}
	if len(resp.Trailer) > 0 {
		unsetLength(resp) // or HTTP/1.1 has no place for them
	}
	resp.Body = &maskedBody{next: until(req.Context(), next), end: func() { m.maskHeader(resp.Trailer) }, done: done}
	return nil
}

// until passes on nothing that is read once ctx has ended.
func until(ctx context.Context, next func() ([]byte, error)) func() ([]byte, error) {
	return func() ([]byte, error) {
		piece, err := next()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return piece, err
	}
}

func unsetLength(resp *http.Response) {
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
}

// pieces masks a body as it arrives. If it breaks off, what was held back is dropped.
func (m *masker) pieces(body io.Reader) func() ([]byte, error) {
	text, buffer := stream{masker: m}, make([]byte, pieceSize)
	return func() ([]byte, error) {
		n, err := body.Read(buffer)
		return text.next(buffer[:n], errors.Is(err, io.EOF)), err
	}
}

// maskedBody is what next returns, up to its first error.
type maskedBody struct {
	next func() ([]byte, error)
	end  func() // if set, it is called before that error is returned
	done func()

	left []byte
	err  error
}

func (r *maskedBody) Close() error {
	r.done()
	return nil
}

func (r *maskedBody) Read(p []byte) (int, error) {
	for len(r.left) == 0 && r.err == nil {
		if r.left, r.err = r.next(); r.err != nil && r.end != nil {
			r.end()
		}
	}
	if len(r.left) == 0 {
		return 0, r.err
	}
	n := copy(p, r.left)
	r.left = r.left[n:]
	return n, nil
}

// gunzipper reads nothing until it is read, so that a response's headers do not wait for its body.
type gunzipper struct {
	from  io.Reader
	plain *gzip.Reader
}

func (g *gunzipper) Read(p []byte) (_ int, err error) {
	if g.plain == nil {
		if g.plain, err = gzip.NewReader(g.from); err != nil {
			return 0, err
		}
	}
	return g.plain.Read(p)
}
