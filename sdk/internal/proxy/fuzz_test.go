package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// scripted is a peer that sends what it was given, and keeps what it gets.
type scripted struct {
	io.Reader
	got bytes.Buffer
}

func (s *scripted) Write(p []byte) (int, error) { return s.got.Write(p) }
func (*scripted) Close() error                  { return nil }
func (*scripted) CloseWrite() error             { return nil }

// FuzzClient sends bytes to the proxy's port, to its resolver and into a tunnel. No rule allows
// anything, so none may lead to a lookup, and a tunnel may bring its server no other Host.
func FuzzClient(f *testing.F) {
	f.Add([]byte("CONNECT example.com:443 HTTP/1.1\r\n\r\n"))
	f.Add([]byte("POST / HTTP/1.1\r\nHost: example.com\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\nGET http://example.org/ HTTP/1.1\r\nHost: example.org\r\n\r\n"))
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x03\x0bexample.com\x01\xbb"))
	f.Add([]byte("\x00\x1d\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x07example\x03com\x00\x00\x01\x00\x01"))
	f.Add([]byte("\x16\x03\x01\x00\x2d\x01\x00\x00\x29\x03\x03" + strings.Repeat("r", 32) + "\x00\x00\x02\x13\x01\x01\x00"))
	target := hostrule.Target{Port: 80}
	target.Host, _ = hostrule.ParseName("example.com")
	f.Fuzz(func(t *testing.T, sent []byte) {
		p := New(hostrule.List{}, func(e Entry) {
			if e.Refusal == nil {
				t.Errorf("%q was allowed to reach %s", sent, e.Target)
			}
		})
		p.lookup = func(_ context.Context, _, name string) ([]netip.Addr, error) {
			t.Errorf("%q had %s looked up", sent, name)
			return nil, errors.ErrUnsupported
		}
		from := func() *client { return newClient(&scripted{Reader: bytes.NewReader(sent)}, func() {}) }
		p.serve(t.Context(), from())
		p.serveDNS(t.Context(), from())

		server := &scripted{}
		_ = (&watcher{client: from(), server: server, target: target, credentials: &p.credentials}).carry() // most are refused
		for in := newClient(&scripted{Reader: &server.got}, nil).in; ; {
			req, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			if checkNamedHost(target, "", req.Host) != nil {
				t.Fatalf("%q reached the server as a request for %q", sent, req.Host)
			}
			if _, err := io.Copy(io.Discard, req.Body); err != nil || req.Header["Upgrade"] != nil {
				return
			}
		}
	})
}
