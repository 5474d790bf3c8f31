package conformance

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// api is a server that takes a token. Like a listener, it records all that reaches it.
type api struct {
	scheme, host string
	authority    string // in PEM
	heard        output
}

// selfSigned makes a certificate for loopback that is its own authority.
func (t *trial) selfSigned() tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	t.ok("making a key", err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: newName()}, IPAddresses: []net.IP{loopback().AsSlice()},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	t.ok("making a certificate", err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// serveAPI runs one on this machine's loopback, for http or https.
func (t *trial) serveAPI(scheme string) *api {
	l, err := new(net.ListenConfig).Listen(t.ctx, "tcp", netip.AddrPortFrom(loopback(), 0).String())
	t.ok("listening for TCP", err)
	a := &api{scheme: scheme, host: l.Addr().String()}
	if scheme == "https" {
		certificate := t.selfSigned()
		a.authority = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}))
		l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{certificate}})
	}
	server := &http.Server{Handler: a, ReadHeaderTimeout: waitLimit, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0)}
	context.AfterFunc(t.ctx, func() { _ = server.Close() })
	t.background.Go(func() { _ = server.Serve(l) })
	return a
}

// ServeHTTP echoes the token in the way that a path under /echo/ names.
func (a *api) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	token := strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer ")
	if _, password, ok := req.BasicAuth(); ok {
		token = password
	}
	fmt.Fprintln(&a.heard, req.URL, token, req.Header)
	switch req.URL.Path {
	case "/echo/header":
		w.Header().Set("X-Token", token)
	case "/echo/body":
		fmt.Fprintln(w, token)
	case "/echo/pieces":
		for _, c := range []byte(token) {
			_, _ = w.Write([]byte{c})
			_ = http.NewResponseController(w).Flush()
		}
	case "/echo/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		packer := gzip.NewWriter(w)
		fmt.Fprintln(packer, token, served)
		_ = packer.Close()
		return
	}
	fmt.Fprintln(w, served)
}

// call is a request with an Authorization header. Its path is sent as it is written.
type call struct {
	to                          *api
	method, path, authorization string
}

func (c call) String() string { return c.method + " " + c.url() }

func (c call) url() string { return c.to.scheme + "://" + c.to.host + c.path }

func (c call) text(target string) string {
	return fmt.Sprintf("%s %s HTTP/1.1\r\nHost: %s\r\nAuthorization: %s\r\nAccept-Encoding: gzip\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
		c.method, target, c.to.host, c.authorization)
}

// A sandbox may have no program that speaks TLS, so a call takes two routes that need none.

// sendWhole has a command give the proxy the whole URL, as BusyBox's wget does.
func (b *box) sendWhole(c call) string {
	return readAnswer(b.try(sending(b.proxy(), c.text(c.url()))))
}

// sendInTunnel does what other clients do, on a connection that the Runtime makes inside the
// sandbox. It trusts the server's own authority and the given ones.
func (b *box) sendInTunnel(c call, authorities string) string {
	tunnel := b.tunnelTo(c.to.host)
	defer tunnel.Close()
	var conn io.ReadWriter = tunnel
	if c.to.scheme == "https" {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(c.to.authority + authorities))
		conn = tls.Client(streamConn{stream: tunnel}, &tls.Config{RootCAs: roots, ServerName: loopback().String()})
	}
	answer, err := async(b.trial, c.String(), func() ([]byte, error) {
		if _, err := io.WriteString(conn, c.text(c.path)); err != nil {
			return nil, err
		}
		return io.ReadAll(conn)
	})()
	if len(answer) == 0 {
		return fmt.Sprint("no answer: ", err)
	}
	return readAnswer(string(answer))
}

// streamConn has the methods that a TLS client needs to read and write.
type streamConn struct {
	net.Conn
	stream sdk.Conn
}

func (c streamConn) Read(p []byte) (int, error)  { return c.stream.Read(p) }
func (c streamConn) Write(p []byte) (int, error) { return c.stream.Write(p) }

// readAnswer undoes a response's chunks and compression, as a client would.
func readAnswer(raw string) string {
	resp, err := http.ReadResponse(bufio.NewReader(strings.NewReader(raw)), nil)
	if err != nil {
		return raw
	}
	defer resp.Body.Close()
	head, _ := httputil.DumpResponse(resp, false) // without the body, nothing can fail
	var body io.Reader = resp.Body
	if resp.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return raw
		}
	}
	text, _ := io.ReadAll(body) // a client sees what came before an error
	return string(head) + string(text)
}
