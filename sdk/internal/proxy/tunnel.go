package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/credential"
	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// The numbers of TLS records.
const (
	firstRecordType = 20
	lastRecordType  = 23
	tlsMajorVersion = 3

	accessDeniedAlert = "\x15\x03\x03\x00\x02\x02\x31"
)

// tunnel joins a client to a server. The server's bytes flow at once, since in
// many protocols it speaks first. The client's are watched, since one address
// may serve many sites besides the one that is allowed.
func (p *Proxy) tunnel(ctx context.Context, c *client, socket *upstream, target hostrule.Target, greeting []byte) {
	server := socket.stream()
	defer socket.Close()
	defer context.AfterFunc(socket.allowed, func() { _ = c.Close() })()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if _, err := c.Write(greeting); err != nil {
		return
	}
	var cut atomic.Bool
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		err := errors.Join(duplex.Copy(c, server))
		switch {
		case cut.Load():
		case err == nil:
			_ = c.CloseWrite() // if it is broken, its reader finds out
		default:
			_ = c.Close()
		}
	}()

	w := watcher{client: c, server: server, target: target, credentials: &p.credentials}
	err := w.carry()
	if w.toDecrypt != nil {
		// The deadline takes the connection back from the copy above.
		cut.Store(true)
		_ = socket.SetReadDeadline(time.Now()) // if it is broken, the first request finds out
		<-answered
		_ = socket.SetReadDeadline(time.Time{})
		p.decrypt(ctx, c, socket, *w.toDecrypt)
		return
	}
	_, refused := errors.AsType[*hostrule.Refusal](p.logRefusal(err))
	failure, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil:
		_ = server.CloseWrite() // if it is broken, its reader finds out
		<-answered
	case refused || errors.Is(err, errMalformed):
		cut.Store(true)
		_ = server.Close()
		<-answered
		if w.encrypted {
			c.finish([]byte(accessDeniedAlert))
		} else {
			c.finish(failureResponse(err))
		}
	case failure != nil && failure.Op != "read":
		<-answered // a server that has stopped reading may still have sent a reply
	}
}

// watcher carries a tunnel's bytes from the client to the server.
type watcher struct {
	*client
	server      duplex.Conn
	target      hostrule.Target
	credentials *credential.Set
	encrypted   bool
	toDecrypt   *hello
}

// hello is the first message of TLS, and its bytes.
type hello struct {
	*tls.ClientHelloInfo
	raw []byte
}

// carry returns nil once the client has sent all that it had, or a hello that is for the gateway.
func (w *watcher) carry() error {
	var err error
	if w.encrypted = w.startsTLS(); w.encrypted {
		err = w.carryHello()
	} else {
		err = w.carryRequests()
	}
	if errors.Is(err, io.EOF) || w.toDecrypt != nil {
		return nil // any bytes that were held back are dropped
	}
	if err == nil {
		_, err = io.CopyN(w.server, w.in, int64(w.in.Buffered()))
	}
	if err == nil {
		err = errors.Join(duplex.Copy(w.server, w.client))
	}
	return err
}

// startsTLS counts any kind of record, since servers let some precede a hello.
func (w *watcher) startsTLS() bool {
	if first, err := w.in.Peek(1); err != nil || first[0] < firstRecordType || first[0] > lastRecordType {
		return false
	}
	defer w.within(handshakeTimeout)()
	start, err := w.in.Peek(2)
	return err == nil && start[1] == tlsMajorVersion
}

// carryHello buffers a ClientHello, which may span several records, and forwards it only
// if it names no other server, and no credential is bound to this one.
func (w *watcher) carryHello() error {
	var held bytes.Buffer
	var info *tls.ClientHelloInfo
	stop := w.within(handshakeTimeout)
	_ = tls.Server(readOnlyConn{in: io.TeeReader(io.LimitReader(w.in, 2*maxHead), &held)}, &tls.Config{
		GetConfigForClient: func(parsed *tls.ClientHelloInfo) (*tls.Config, error) {
			info = parsed
			return nil, io.EOF
		},
	}).Handshake() // it always fails, and info says how far it came
	stop()
	if info == nil {
		return &hostrule.Refusal{Target: w.target.String(), Reason: "the TLS handshake cannot be read, so its server name is unknown"}
	}
	if err := checkNamedHost(w.target, "the TLS server name", info.ServerName); err != nil {
		return err
	}
	if h := (hello{info, held.Bytes()}); h.mayBeHTTP() && w.credentials.Binds(w.target) {
		w.toDecrypt = &h
		return nil
	}
	_, err := w.server.Write(held.Bytes())
	return err
}

// readOnlyConn lets crypto/tls parse a hello, and drops its answer.
type readOnlyConn struct {
	net.Conn
	in io.Reader
}

func (c readOnlyConn) Read(p []byte) (int, error) { return c.in.Read(p) }
func (readOnlyConn) Write(p []byte) (int, error)  { return len(p), nil }
