package conformance

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// heldConn is an open connection to a server that echoes.
type heldConn struct {
	io.ReadWriteCloser
	what string
	kept bool // by the update
}

// echoes reports whether the connection still carries both ways.
func (t *trial) echoes(c heldConn) bool {
	word := "\x00" + newName() // not the start of an HTTP request
	answer, _ := async(t, "an echo through "+c.what, func() ([]byte, error) {
		if _, err := io.WriteString(c, word); err != nil {
			return nil, err
		}
		return io.ReadAll(io.LimitReader(c, int64(len(word))))
	})()
	return string(answer) == word
}

// echoServer runs one on this machine's loopback.
func (t *trial) echoServer() string {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback(), 0)))
	t.ok("listening for TCP", err)
	context.AfterFunc(t.ctx, func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			context.AfterFunc(t.ctx, func() { _ = conn.Close() })
			go func() { _, _ = io.Copy(conn, conn) }()
		}
	}()
	return l.Addr().String()
}

func (b *box) dialInside(port uint16) sdk.Conn {
	conn, err := b.rt.Dial(b.ctx, sdk.DialRequest{Port: port})
	b.ok("Dial", err)
	return conn
}

// tunnelTo returns a connection through the proxy, after its answer to CONNECT.
func (b *box) tunnelTo(target string) sdk.Conn {
	conn := b.dialInside(b.proxy().Port())
	_, err := async(b.trial, "CONNECT", func() (head string, err error) {
		_, err = fmt.Fprintf(conn, "CONNECT %s HTTP/1.0\r\n\r\n", target)
		for next := make([]byte, 1); err == nil && !strings.HasSuffix(head, "\r\n\r\n"); head += string(next) {
			_, err = io.ReadFull(conn, next)
		}
		return head, err
	})()
	b.ok("CONNECT", err)
	return conn
}

// reloadIfDeclared checks no refusal, since no request asks for this capability. One
// sandbox has two of each thing that its backend offers, and the update removes the second.
func reloadIfDeclared(t *trial) {
	has := func(c sdk.Capability) bool { return t.host.Support(c).Available }
	if !has(sdk.CapNetworkReload) {
		return
	}
	t.need(sdk.CapDial)
	ports := []sdk.Port{{Name: "a", Port: t.freePort()}, {Name: "b", Port: t.freePort()}}
	echoOn := func(b *box, ports []sdk.Port) {
		for _, port := range ports {
			b.serve(port.Port, func(conn sdk.Conn) { _, _ = io.Copy(conn, conn) })
		}
	}
	var hosts []string
	var links []sdk.Link
	if has(sdk.CapNetworkAllowlist) {
		hosts = []string{t.echoServer(), t.echoServer()}
	}
	if has(sdk.CapLinks) {
		target := t.createUnder(exposing(t.tightest(), ports...))
		echoOn(target, ports)
		for _, port := range ports {
			links = append(links, sdk.Link{Name: port.Name, Port: t.freePort(), Sandbox: target.ref.ID, To: port.Name})
		}
	}
	if ports = []sdk.Port{{Name: "c", Port: t.freePort()}, {Name: "d", Port: t.freePort()}}; !has(sdk.CapPorts) {
		ports = nil
	}
	first := func(n int) specOption {
		return func(s *sdk.Spec) {
			exposing(t.tightest(), ports[:min(n, len(ports))]...)(s)
			if s.Links = links[:min(n, len(links))]; hosts != nil {
				allowing(hosts[:n])(s)
			}
		}
	}
	specs := t.specs(first(2), first(1))
	b := t.createFrom(specs[0])
	echoOn(b, ports)

	var held []heldConn
	hold := func(conn io.ReadWriteCloser, what string, i int) {
		context.AfterFunc(t.ctx, func() { _ = conn.Close() })
		c := heldConn{conn, what, i == 0}
		equal(t, "whether "+what+" echoes", t.echoes(c), true)
		held = append(held, c)
	}
	for i, host := range hosts {
		hold(b.tunnelTo(host), "the tunnel to "+host, i)
	}
	for i, link := range links {
		hold(b.dialInside(link.Port), "the link "+link.Name, i)
	}
	for i, port := range ports {
		conn, err := new(net.Dialer).DialContext(t.ctx, "tcp", b.info.Ports[port.Name].Address)
		t.ok("connecting to the port "+port.Name, err)
		hold(conn, "the port "+port.Name, i)
	}
	// The second update widens, which must close nothing either.
	for _, spec := range []sdk.Spec{specs[1], specs[0]} {
		b = b.update(spec)
		for _, c := range held {
			equal(t, "whether "+c.what+" echoes after the update", t.echoes(c), c.kept)
		}
	}
}
