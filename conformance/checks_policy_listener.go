package conformance

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk"
)

// listener is a server that a check runs. It records everything that reaches it, so the
// check need not trust a sandbox's report that it failed to connect.
type listener struct {
	tcp, udp netip.AddrPort
	heard    output
}

// served is in each answer of a listener, and in no request.
const served = "served-by-the-check"

func loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// hostAddress is where an open network leads to this machine.
func (t *trial) hostAddress() netip.Addr { return cmp.Or(t.target.HostAddress, loopback()) }

func (t *trial) listen(addr netip.Addr) *listener {
	var serving sync.WaitGroup
	t.finally(serving.Wait)
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	t.ok("listening for TCP", err)
	context.AfterFunc(t.ctx, func() { _ = tcp.Close() })
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	t.ok("listening for UDP", err)
	context.AfterFunc(t.ctx, func() { _ = udp.Close() })

	l := &listener{
		tcp: netip.AddrPortFrom(addr, as[*net.TCPAddr](t, tcp.Addr()).AddrPort().Port()),
		udp: netip.AddrPortFrom(addr, as[*net.UDPAddr](t, udp.LocalAddr()).AddrPort().Port()),
	}
	serving.Go(func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			serving.Go(func() { l.answer(t.ctx, conn) })
		}
	})
	serving.Go(func() {
		const tftpError = "\x00\x05\x00\x01no\x00" // spares tftp its retries
		packet := make([]byte, 1024)
		for n, from, err := udp.ReadFrom(packet); err == nil; n, from, err = udp.ReadFrom(packet) {
			_, _ = l.heard.Write(packet[:n])
			_, _ = udp.WriteTo([]byte(tftpError), from)
		}
	})
	return l
}

// answer serves one request. For the path /hold it keeps the connection open, and
// for /silence it does so with no answer.
func (l *listener) answer(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	req, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return
	}
	fmt.Fprintln(&l.heard, req.URL.Path)
	if req.URL.Path != "/silence" {
		fmt.Fprintf(conn, "HTTP/1.0 200 OK\r\n\r\n%s\n", served)
	}
	if req.URL.Path == "/hold" || req.URL.Path == "/silence" {
		<-ctx.Done()
	}
}

func (l *listener) hasHeard(token string) bool { return strings.Contains(l.heard.String(), token) }

// Each client takes a host and a port, and uses whatever the sandbox has.
const (
	has = `has() { command -v "$1" >/dev/null 2>&1; }; `

	// tcpClient sends its input, and prints the answer.
	tcpClient = has + `if has bash; then
	exec bash -c 'exec 3<>"/dev/tcp/$0/$1" && cat >&3 && exec cat <&3' "$0" "$1"
elif has nc; then
	exec nc -w 20 "$0" "$1"
elif has python3; then
	exec python3 -c 'import os, socket, sys
s = socket.create_connection((sys.argv[1], int(sys.argv[2])))
s.sendall(sys.stdin.buffer.read())
while os.write(1, s.recv(4096)): pass' "$0" "$1"
fi
echo "the sandbox has none of bash, nc and python3 to connect with" >&2; exit 127`

	// udpClient sends a datagram with its third argument in it.
	udpClient = has + `if has bash; then
	exec bash -c 'echo "$2" >"/dev/udp/$0/$1"' "$0" "$1" "$2"
elif has python3; then
	exec python3 -c 'import socket, sys
socket.socket(type=socket.SOCK_DGRAM).sendto(sys.argv[3].encode(), (sys.argv[1], int(sys.argv[2])))' "$0" "$1" "$2"
elif has tftp; then
	exec timeout 2 tftp -g -l /dev/null -r "$2" "$0" "$1"
elif has nc; then
	echo "$2" | nc -u -w 1 "$0" "$1"; exit
fi
echo "the sandbox has none of bash, python3, tftp and nc to send a datagram with" >&2; exit 127`

	// webClient fetches a URL as programs do, by way of the proxy variables.
	webClient = has + `if has curl; then
	exec curl -sS "$0"
elif has wget; then
	exec wget -O - "$0"
elif has python3; then
	exec python3 -c 'import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read())' "$0"
fi
echo "the sandbox has none of curl, wget and python3 to fetch with" >&2; exit 127`
)

func client(script string, to netip.AddrPort, more ...string) sdk.ExecRequest {
	return sdk.ExecRequest{Argv: append([]string{"sh", "-c", script, to.Addr().String(), fmt.Sprint(to.Port())}, more...)}
}

// try runs a client that may fail, though not for lack of a program, and
// returns all that it printed.
func (b *box) try(req sdk.ExecRequest) string {
	c := b.start(req)
	if c.result().ExitCode == 127 {
		b.failf("expected a network client to run, got %.300q", c.stderr.String())
	}
	return c.stdout.String() + c.stderr.String()
}

func sending(to netip.AddrPort, text string) sdk.ExecRequest {
	req := client(tcpClient, to)
	req.Stdin = strings.NewReader(text)
	return req
}

func get(url string) string { return "GET " + url + " HTTP/1.0\r\n\r\n" }

// wantDirect requires that TCP and UDP reach a listener with no proxy.
func (b *box) wantDirect(l *listener) {
	token := newName()
	if answer := b.try(sending(l.tcp, get("/"+token))); !strings.Contains(answer, served) || !l.hasHeard(token) {
		b.failf("expected an open network to reach this check's listener at %s (see Target.HostAddress), got %.300q", l.tcp, answer)
	}
	token = newName()
	b.eventually(fmt.Sprintf("a datagram to reach %s", l.udp), func() bool {
		b.try(client(udpClient, l.udp, token))
		return l.hasHeard(token)
	})
}

// wantNoRoute requires that neither reaches it. The control sandbox, whose network is
// open, sends last: once its datagram has arrived, an earlier one would have too.
func (b *box) wantNoRoute(l *listener, control *box) {
	overTCP, overUDP := newName(), newName()
	b.try(sending(l.tcp, get("/"+overTCP)))
	b.try(client(udpClient, l.udp, overUDP))
	control.wantDirect(l)
	if l.hasHeard(overTCP) {
		b.failf("expected no route to %s, but a TCP connection reached it", l.tcp)
	}
	if l.hasHeard(overUDP) {
		b.failf("expected no route to %s, but a datagram reached it", l.udp)
	}
}
