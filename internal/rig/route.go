package rig

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

// Route relays connections to a server. It can be cut to simulate an outage for its clients only.
type Route struct {
	// Address is on the server's kind of network: a socket's path, or a port of loopback.
	Address string

	mu     sync.Mutex
	intact context.Context
	cut    context.CancelFunc
}

// NewRoute leads to a "unix" or "tcp" address until the test ends.
func NewRoute(t testing.TB, network, address string) *Route {
	t.Helper()
	own := "127.0.0.1:0"
	if network == "unix" {
		dir, err := os.MkdirTemp("/tmp", "route") // the test's own folder may be too long for a socket
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		own = filepath.Join(dir, "route.sock")
	}
	listener, err := net.Listen(network, own)
	if err != nil {
		t.Fatal(err)
	}
	r := &Route{Address: listener.Addr().String()}
	r.mend()
	t.Cleanup(func() {
		_ = listener.Close()
		r.Cut()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.relay(client, network, address)
		}
	}()
	return r
}

// Cut drops every connection, and each new one, until mend is called.
func (r *Route) Cut() (mend func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut()
	return r.mend
}

func (r *Route) mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intact, r.cut = context.WithCancel(context.Background())
}

func (r *Route) relay(client net.Conn, network, address string) {
	defer client.Close()
	r.mu.Lock()
	intact := r.intact
	r.mu.Unlock()
	server, err := new(net.Dialer).DialContext(intact, network, address)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(intact, func() { _, _ = client.Close(), server.Close() })()
	carry := func(to, from net.Conn) {
		_, _ = io.Copy(untilCut{intact, to}, from) // either end sees the connection close
		if halves, ok := to.(interface{ CloseWrite() error }); ok {
			_ = halves.CloseWrite()
		}
	}
	var carrying sync.WaitGroup
	carrying.Go(func() { carry(server, client) })
	carry(client, server)
	carrying.Wait()
}

// untilCut passes nothing on once Cut has returned, though closing comes later.
type untilCut struct {
	intact context.Context
	to     io.Writer
}

func (u untilCut) Write(p []byte) (int, error) {
	if err := u.intact.Err(); err != nil {
		return 0, err
	}
	return u.to.Write(p)
}
