package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// journal is a list that servers add to.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) want(t *testing.T, what string, want ...string) {
	t.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.Equal(j.lines, want) {
		t.Errorf("%s: got %q, want %q", what, j.lines, want)
	}
}

// bench is a proxy for which every name leads to loopback.
type bench struct {
	t                          *testing.T
	address                    string
	proxy                      *Proxy
	lookups, refusals, allowed journal
}

func listen(t *testing.T) *net.TCPListener {
	l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func newBench(t *testing.T, changes ...func(*Proxy)) *bench {
	l := listen(t)
	b := &bench{t: t, address: l.Addr().String()}
	rules := must(hostrule.Parse([]string{"*.example.com", "127.0.0.1"}, []string{"ads.example.com"}))(t)
	p := New(rules, func(e Entry) {
		if e.Refusal != nil {
			b.refusals.add(e.Refusal.Reason)
		} else {
			b.allowed.add(fmt.Sprint(e.Kind, " ", e.Target, " ", e.Addr))
		}
	})
	b.proxy = p
	p.lookup = func(_ context.Context, _, name string) ([]netip.Addr, error) {
		b.lookups.add(name)
		return []netip.Addr{netip.MustParseAddr("127.0.0.3"), netip.MustParseAddr("127.0.0.1")}, nil
	}
	for _, change := range changes {
		change(p)
	}
	go func() {
		_ = p.Serve(t.Context(), func() (duplex.Conn, error) {
			conn, err := l.AcceptTCP()
			if err != nil {
				return nil, err
			}
			return duplex.TCP(conn), nil
		})
	}()
	return b
}

type session struct {
	*net.TCPConn
	t  *testing.T
	in *bufio.Reader
}

func (b *bench) open() session {
	conn := must(net.Dial("tcp", b.address))(b.t).(*net.TCPConn)
	b.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second)) // a hang fails
	return session{conn, b.t, bufio.NewReader(conn)}
}

func (b *bench) connect(target string) session {
	s := b.open()
	s.send("CONNECT %s HTTP/1.1\r\n\r\n", target)
	s.expect("HTTP/1.1 200 Connection established\r\n\r\n")
	return s
}

func (s session) send(format string, args ...any) { must(fmt.Fprintf(s, format, args...))(s.t) }

func (s session) expect(want string) {
	s.t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(s.in, got); err != nil || string(got) != want {
		s.t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func (s session) answer(status int, text string) {
	s.t.Helper()
	resp, err := http.ReadResponse(s.in, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	if body := string(must(io.ReadAll(resp.Body))(s.t)); resp.StatusCode != status || !strings.Contains(body, text) {
		s.t.Fatalf("got %s with %q, want %d with %q", resp.Status, body, status, text)
	}
}

func named(l net.Listener) string {
	return fmt.Sprint("www.example.com:", l.Addr().(*net.TCPAddr).Port)
}

// site answers with the path and the body, in chunks.
func site(t *testing.T, start func(http.Handler) *httptest.Server) (target string, paths *journal) {
	paths = &journal{}
	server := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paths.add(r.URL.Path)
		body, _ := io.ReadAll(r.Body)
		w.(http.Flusher).Flush()
		fmt.Fprintf(w, "%s %s%s", r.URL.Path, body, r.Header.Get("Proxy-Authorization"))
	}))
	t.Cleanup(server.Close)
	return named(server.Listener), paths
}

func raw(t *testing.T, serve func(*net.TCPConn)) string {
	l := listen(t)
	go func() {
		for conn, err := l.AcceptTCP(); err == nil; conn, err = l.AcceptTCP() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return named(l)
}

func TestResolvesOnlyAllowedNamesAndOnce(t *testing.T) {
	b := newBench(t)
	target, _ := site(t, httptest.NewServer)
	for host, reason := range map[string]string{
		"secret.example.org:80": `add "secret.example.org:80"`, "ADS.example.com.:80": `deny has "ads.example.com"`, "2130706433:80": "not a valid host",
	} {
		for _, request := range []string{"CONNECT " + host, "GET http://" + host + "/"} {
			s := b.open()
			s.send("%s HTTP/1.1\r\n\r\n", request)
			s.answer(http.StatusForbidden, reason)
		}
	}
	b.lookups.want(t, "lookups")
	b.connect(target)
	b.lookups.want(t, "lookups", "www.example.com.")
}

func TestChecksEachRequestOfAConnection(t *testing.T) {
	for _, way := range []string{"plain", "tunnel", "intercepted"} {
		t.Run(way, func(t *testing.T) {
			b := newBench(t)
			target, paths := site(t, httptest.NewServer)
			s, prefix := b.open(), "http://"+target
			switch way {
			case "tunnel":
				s, prefix = b.connect(target), ""
			case "intercepted":
				s, prefix = b.directly(target), ""
			}
			const decoy = "GET /decoy HTTP/1.1\r\nHost: other.example.org\r\n\r\n"
			s.send("POST %s/sized HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", prefix, strings.ToUpper(target), len(decoy), decoy)
			s.answer(http.StatusOK, "/sized "+decoy)
			s.send("POST %s/chunked HTTP/1.1\r\nHost: %s\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", prefix, target, len(decoy), decoy)
			s.answer(http.StatusOK, "/chunked "+decoy)
			s.send("GET %s/fronted HTTP/1.1\r\nHost: other.example.org\r\n\r\n", prefix)
			s.answer(http.StatusForbidden, "other.example.org")
			paths.want(t, "paths", "/sized", "/chunked")
			b.refusals.want(t, "refusals", `the request's Host is "other.example.org", which differs from the target`)
		})
	}
}

// lenient skips blank lines before a request, as most servers do. Go's own
// answers one with 400, which would race the proxy's refusal of what follows.
type lenient struct{ net.Listener }

func (l lenient) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &lenientConn{Conn: conn}, err
}

type lenientConn struct {
	net.Conn
	begun bool
}

func (c *lenientConn) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if n, err = c.Conn.Read(p); !c.begun {
			n = copy(p, bytes.TrimLeft(p[:n], "\r\n"))
			c.begun = n > 0
		}
	}
	return n, err
}

func TestTunnelCarriesNoDoubtfulRequest(t *testing.T) { bothWays(t, tunnelCarriesNoDoubtfulRequest) }

func tunnelCarriesNoDoubtfulRequest(t *testing.T, _ *bench, connect func(string) session) {
	target, paths := site(t, func(handler http.Handler) *httptest.Server {
		server := httptest.NewUnstartedServer(handler)
		server.Listener = lenient{server.Listener}
		server.Start()
		return server
	})
	for request, status := range map[string]int{
		"\r\nGET / HTTP/1.1\nhost: other.example.org\n\n":                                             403,
		"GET http://other.example.org/ HTTP/1.1\r\nHost: TARGET\r\n\r\n":                              403,
		"CONNECT other.example.org:443 HTTP/1.1\r\n\r\n":                                              403,
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":                                                            403,
		"GET / HTTP/1.1\r\nHost: TARGET\r\nHost: other.example.org\r\n\r\n":                           400,
		"GET / HTTP/1.1\r\nHost : other.example.org\r\n\r\n":                                          400,
		"GET / HTTP/1.1\r\nA: b\r\n Host: other.example.org\r\n\r\n":                                  400,
		"GET  /  http/1.1\r\nHost: other.example.org\r\n\r\n":                                         400,
		"POST / HTTP/1.1\r\nHost: TARGET\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n":  400,
		"GET / HTTP/1.1\r\nHost: TARGET\r\nPadding: " + strings.Repeat("x", maxHead) + "\r\n\r\n\r\n": 400,
	} {
		s := connect(target)
		s.send("%s", strings.ReplaceAll(request, "TARGET", target))
		s.answer(status, "sbx")
	}
	paths.want(t, "paths")
}

// fragmenting sends its first TLS record as one record for each byte.
type fragmenting struct {
	net.Conn
	done bool
}

func (f *fragmenting) Write(p []byte) (int, error) {
	if f.done {
		return f.Conn.Write(p)
	}
	f.done = true
	for _, b := range p[5:] {
		if _, err := f.Conn.Write([]byte{p[0], p[1], p[2], 0, 1, b}); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func TestChecksTheTLSServerName(t *testing.T) { bothWays(t, checksTheTLSServerName) }

func checksTheTLSServerName(t *testing.T, _ *bench, connect func(string) session) {
	target, _ := site(t, httptest.NewTLSServer)
	for _, whole := range []bool{true, false} {
		for name, allowed := range map[string]bool{"WWW.example.com": true, "": true, "api.example.com": false} {
			conn := &fragmenting{Conn: connect(target), done: whole}
			err := tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
			if (err == nil) != allowed || err != nil && !strings.Contains(err.Error(), "access denied") {
				t.Errorf("%q, in one record %t: %v", name, whole, err)
			}
		}
	}
	s := connect(target)
	s.send("\x16\x03\x01\x00\x04\x02\x00\x00\x00")
	s.expect(accessDeniedAlert)
}

func TestOtherProtocolsFlow(t *testing.T) { bothWays(t, otherProtocolsFlow) }

func otherProtocolsFlow(t *testing.T, _ *bench, connect func(string) session) {
	target := raw(t, func(conn *net.TCPConn) {
		fmt.Fprint(conn, "hello")
		_, _ = io.Copy(conn, conn)
		fmt.Fprint(conn, "bye")
	})
	for _, words := range []string{"ping", "GET key", "GET key\r\n", "SSH-2.0-test\r\n", "\x00\x01", "\n", "\x16\x01\x00\x00"} {
		s := connect(target)
		s.expect("hello")
		for range 2 {
			s.send("%s", words)
			s.expect(words)
		}
		_ = s.CloseWrite()
		s.expect("bye")
	}
}

func TestWebSocketsFlow(t *testing.T) {
	const switched = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	b := newBench(t)
	target := raw(t, func(conn *net.TCPConn) {
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil && req.Header.Get("Upgrade") == "websocket" {
			fmt.Fprint(conn, switched)
			_, _ = io.Copy(conn, conn)
		}
	})
	for prefix, s := range map[string]session{"http://" + target: b.open(), "": b.connect(target)} {
		s.send("GET %s/ HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", prefix, target)
		s.expect(switched)
		s.send("\x81\x00")
		s.expect("\x81\x00")
	}
}

func TestPlainHTTP(t *testing.T) {
	b := newBench(t)
	target, _ := site(t, httptest.NewServer)
	s := b.open()
	s.send("HEAD http://%s/ HTTP/1.1\r\n\r\n", target)
	must(http.ReadResponse(s.in, &http.Request{Method: http.MethodHead}))(t) //nolint:bodyclose // it has none
	s.send("PUT http://%s/put HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n", target)
	s.expect("HTTP/1.1 100 Continue\r\n\r\n")
	s.send("up")
	s.answer(http.StatusOK, "/put up")
	s.send("GET http://%s/old HTTP/1.0\r\nProxy-Authorization: for-the-proxy\r\n\r\n", target)
	if all := string(must(io.ReadAll(s.in))(t)); !strings.HasSuffix(all, "\r\n\r\n/old ") {
		t.Errorf("an HTTP/1.0 client got %q", all)
	}

	// A body that is still coming is passed on, and one that is cut is not ended.
	cut := make(chan struct{})
	s = b.open()
	s.send("GET http://%s/ HTTP/1.1\r\n\r\n", raw(t, func(conn *net.TCPConn) {
		_, _ = http.ReadRequest(bufio.NewReader(conn))
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n")
		<-cut
	}))
	resp := must(http.ReadResponse(s.in, nil))(t) //nolint:bodyclose // the session is closed instead
	must(io.ReadFull(resp.Body, make([]byte, 4)))(t)
	close(cut)
	if _, err := io.ReadAll(resp.Body); err == nil {
		t.Error("a cut body looks whole")
	}
}

func TestSOCKS(t *testing.T) {
	b := newBench(t)
	target, _ := site(t, httptest.NewServer)
	port := must(hostrule.ParseTarget(target, 0))(t).Port
	byName := func(name string) string { return "\x01\x00\x03" + string(rune(len(name))) + name }
	for request, reply := range map[string]byte{
		byName("www.example.com"):                     replyOK,
		"\x01\x00\x01\x7f\x00\x00\x01":                replyOK,
		"\x01\x00\x01\x7f\x00\x00\x02":                replyNotAllowed,
		byName("other.example.org\x00.example.com"):   replyNotAllowed,
		"\x03\x00\x01\x7f\x00\x00\x01" /* for UDP */ : replyNoCommand,
	} {
		s := b.open()
		s.send("\x05\x02\x02\x00")
		s.expect("\x05\x00")
		s.send("\x05%s%s", request, []byte{byte(port >> 8), byte(port)})
		s.expect(string(socksReply(reply)))
		if reply == replyOK {
			s.send("GET /socks HTTP/1.0\r\n\r\n")
			s.answer(http.StatusOK, "/socks")
		}
	}
}

func TestAcceptsNoMoreThanItsBound(t *testing.T) {
	synctest.Test(t, acceptsNoMoreThanItsBound)
}

func acceptsNoMoreThanItsBound(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), fullIdleSweeps*sweepInterval/2)
	defer cancel()
	silence, never := io.Pipe()
	defer never.Close()
	accepted := 0
	_ = New(hostrule.List{}, nil).Serve(ctx, func() (duplex.Conn, error) {
		accepted++
		return silent{Reader: silence}, nil
	})
	if accepted != maxConnections+1 { // the last waits for a place
		t.Errorf("accepted %d connections, want %d", accepted, maxConnections+1)
	}
}

type silent struct {
	io.Reader
	io.Writer
}

func (silent) Close() error      { return nil }
func (silent) CloseWrite() error { return nil }
