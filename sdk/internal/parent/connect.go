package parent

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	socks "golang.org/x/net/proxy"
)

// HTTPPort is the one port whose connections can be taken for plain HTTP before they speak.
const HTTPPort = 80

const maxHead = 64 << 10

// Proxy is one parent proxy.
type Proxy struct {
	variable        string // that names it
	scheme, address string // the address is empty if the variable cannot be read
	user            *url.Userinfo
	onDenied        func()
}

// Conn is a connection to a proxy, or through it.
type Conn struct {
	net.Conn // the socket, or TLS over it

	Socket *net.TCPConn
}

// StatusError is a proxy's refusal of a CONNECT.
type StatusError struct {
	Status   int
	variable string
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the proxy in sbx's %s answered %d %s", e.variable, e.Status, http.StatusText(e.Status)))
}

// SpeaksHTTP reports whether the proxy takes whole requests, and not only tunnels.
func (p *Proxy) SpeaksHTTP() bool { return strings.HasPrefix(p.scheme, "http") }

// Dial connects to the proxy itself. An https one must have a certificate from roots.
func (p *Proxy) Dial(ctx context.Context, roots *x509.CertPool) (Conn, error) {
	if p.address == "" {
		return Conn{}, errUnreadable(p.variable)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.address)
	if err != nil {
		return Conn{}, p.failure("cannot be reached", err)
	}
	socket := conn.(*net.TCPConn)
	if p.scheme != "https" {
		return Conn{socket, socket}, nil
	}
	host, _, _ := net.SplitHostPort(p.address) // parse has joined them
	secure := tls.Client(socket, &tls.Config{ServerName: host, RootCAs: roots})
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		return Conn{}, p.failure("failed its TLS handshake", err)
	}
	return Conn{secure, socket}, nil
}

// Connect opens a tunnel to a host:port.
func (p *Proxy) Connect(ctx context.Context, roots *x509.CertPool, address string) (Conn, error) {
	conn, err := p.Dial(ctx, roots)
	if err != nil {
		return Conn{}, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Socket.Close() })
	if p.SpeaksHTTP() {
		err = p.askByHTTP(conn, address)
	} else {
		err = p.askBySOCKS(conn, address)
	}
	if !stop() {
		err = p.failure("did not answer", ctx.Err())
	}
	if err != nil {
		_ = conn.Socket.Close()
		return Conn{}, err
	}
	return conn, nil
}

func (p *Proxy) askByHTTP(conn Conn, address string) error {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{"User-Agent": {"sbx"}}}
	p.authorize(req)
	if err := req.Write(conn); err != nil {
		return p.failure("did not answer", err)
	}
	head, err := readHead(conn)
	if err != nil {
		return p.failure("did not answer", err)
	}
	resp, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), req) //nolint:bodyclose // it has only the head to read
	switch {
	case err != nil:
		return p.failure("does not speak HTTP", nil)
	case resp.StatusCode/100 == 2:
		return nil
	// Some proxies answer a wrong password as a server would.
	case resp.StatusCode == http.StatusProxyAuthRequired, resp.StatusCode == http.StatusUnauthorized:
		return p.denied()
	default:
		return &StatusError{Status: resp.StatusCode, variable: p.variable}
	}
}

// readHead reads a byte at a time, since what follows may already be the server's.
func readHead(in io.Reader) ([]byte, error) {
	var head []byte
	for b := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); head = append(head, b[0]) {
		if len(head) == maxHead {
			return nil, bufio.ErrTooLong
		}
		if _, err := io.ReadFull(in, b); err != nil {
			return nil, err
		}
	}
	return head, nil
}

func (p *Proxy) askBySOCKS(conn Conn, address string) error {
	var auth *socks.Auth
	if p.user != nil {
		auth = &socks.Auth{User: p.user.Username()}
		auth.Password, _ = p.user.Password()
	}
	dialer, err := socks.SOCKS5("tcp", p.address, auth, dialled{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", address)
	}
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "authentication"): // the library's errors have no types
		return p.denied()
	default:
		return p.failure("did not make the connection", err)
	}
}

// dialled is a dialer whose connection is already made.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }

func (p *Proxy) authorize(req *http.Request) {
	if token := p.token(); token != "" {
		req.Header.Set("Proxy-Authorization", "Basic "+token)
	}
}

func (p *Proxy) denied() error {
	p.onDenied()
	what := "refused its user name and password"
	if p.user == nil {
		what = "wants a user name and password"
	}
	return fmt.Errorf("the proxy in sbx's %s %s; put them in that variable, and run `sbx apply`", p.variable, what)
}

// failure keeps only the kind of a cause, whose text would describe this machine's network.
func (p *Proxy) failure(what string, cause error) error {
	_, unresolved := errors.AsType[*net.DNSError](cause)
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](cause)
	_, invalid := errors.AsType[*tls.CertificateVerificationError](cause)
	switch errno, isErrno := errors.AsType[syscall.Errno](cause); {
	case unresolved:
		what += ": its name does not resolve"
	case untrusted:
		what += ": its certificate is from an unknown authority; add that to network.ca_files"
	case invalid:
		what += ": its certificate has expired, or is not valid for its name"
	case errors.Is(cause, context.DeadlineExceeded):
		what += " in time"
	case isErrno:
		what += ": " + errno.Error()
	}
	return failureError(fmt.Sprintf("the proxy in sbx's %s %s", p.variable, what))
}

type failureError string

func (e failureError) Error() string { return string(e) }
