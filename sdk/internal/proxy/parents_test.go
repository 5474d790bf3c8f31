package proxy

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/parent"
)

const login = "me:open?sesame>>"

var token = base64.StdEncoding.EncodeToString([]byte(login))

// chain is a proxy behind a stand-in for a parent, which connects to nothing: it answers as
// each server would. Like most, it opens no tunnel to port 80.
type chain struct {
	*bench
	server *httptest.Server
	asked  journal
	denied atomic.Int32
}

func (c *chain) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.asked.add(r.Method + " " + r.RequestURI)
	quoted := url.QueryEscape(r.Header.Get("Proxy-Authorization"))
	switch {
	case r.Header.Get("Proxy-Authorization") != "Basic "+token:
		w.Header().Set("Proxy-Authenticate", "Basic")
		http.Error(w, quoted, http.StatusProxyAuthRequired)
	case r.URL.Path == "/quoting":
		http.Error(w, quoted, http.StatusServiceUnavailable)
	case r.URL.Path == "/quoting.gz":
		w.WriteHeader(http.StatusServiceUnavailable)
		page := gzip.NewWriter(w)
		fmt.Fprint(page, strings.Repeat(quoted, 20))
		_ = page.Close()
	case r.URL.Path == "/missing":
		http.Error(w, "the server's own page", http.StatusNotFound)
	case r.Method != http.MethodConnect:
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "served %s%s", r.URL.Path, body)
	case r.URL.Port() == "80", r.URL.Port() == "25":
		http.Error(w, quoted, http.StatusForbidden)
	default:
		conn, buffered, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nhello\n") // in one packet
		sent, _ := io.ReadAll(buffered)
		fmt.Fprintf(conn, "got %s", sent)
	}
}

func (c *chain) lookup(_ context.Context, _, name string) (addrs []netip.Addr, _ error) {
	c.lookups.add(name)
	for _, text := range map[string][]string{
		"public.example.com.": {"192.0.2.1"}, "private.example.com.": {"10.0.0.1"},
		"mixed.example.com.": {"10.0.0.1", "192.0.2.2"}, "www.example.com.": {"127.0.0.1"},
	}[name] {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	if addrs == nil {
		return nil, &net.DNSError{IsNotFound: true}
	}
	return addrs, nil
}

func newChain(t *testing.T, start func(http.Handler) *httptest.Server, user string) *chain {
	c := &chain{}
	c.server = start(c)
	t.Cleanup(c.server.Close)
	c.bench = newBench(t, func(p *Proxy) {
		p.lookup = c.lookup
		p.UseParents(parentsAt(strings.Replace(c.server.URL, "://", "://"+user, 1), func() { c.denied.Add(1) }))
	})
	return c
}

func parentsAt(address string, onDenied func()) parent.Set {
	env := parent.Environment(func(name string) string {
		return map[string]string{"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": "direct.example.com"}[name]
	})
	return env.Settings().Open(env, onDenied)
}

func (c *chain) ask(line string, status int, text string) {
	c.t.Helper()
	s := c.open()
	s.send("%s HTTP/1.1\r\n\r\n", line)
	s.answer(status, text)
}

func (c *chain) deny(rules ...string) {
	c.proxy.SetRules(must(hostrule.Parse([]string{"*.example.com"}, rules))(c.t))
}

func (s session) converse() {
	s.t.Helper()
	s.expect("hello\n")
	s.send("\x00ping")
	_ = s.CloseWrite()
	s.expect("got \x00ping")
}

func TestTunnelsThroughAParent(t *testing.T) {
	c := newChain(t, httptest.NewServer, login+"@")
	for _, target := range []string{"public.example.com:22", "unknown.example.com:5432", "mixed.example.com:443"} {
		c.connect(target).converse()
	}
	c.ask("CONNECT public.example.com:25", http.StatusBadGateway, "HTTPS_PROXY answered 403 Forbidden\n")
	c.asked.want(t, "asked", "CONNECT public.example.com:22", "CONNECT unknown.example.com:5432", "CONNECT 192.0.2.2:443", "CONNECT public.example.com:25")
}

func TestDirectConnectionsGoThroughAParentWhoseRefusalIsLogged(t *testing.T) {
	c := newChain(t, httptest.NewServer, login+"@")
	c.directly("unknown.example.com:5432").converse()
	web := c.directly("unknown.example.com:80")
	web.send("GET /page HTTP/1.1\r\nHost: unknown.example.com\r\n\r\n")
	web.answer(http.StatusOK, "served /page")
	c.refusals.want(t, "refusals")
	c.directly("unknown.example.com:25").wantReset()
	c.refusals.want(t, "refusals",
		"the rules allow it, but the proxy in sbx's HTTPS_PROXY answered 403 Forbidden; if this machine reaches it directly, add it to sbx's NO_PROXY")
}

func TestAParentHearsNothingOfWhatIsRefusedOrLocal(t *testing.T) {
	c := newChain(t, httptest.NewServer, login+"@")
	for _, form := range []string{"CONNECT %s:443", "GET http://%s/"} {
		c.ask(fmt.Sprintf(form, "example.org"), http.StatusForbidden, "no rule")
		c.ask(fmt.Sprintf(form, "ads.example.com"), http.StatusForbidden, "network.deny")
		c.ask(fmt.Sprintf(form, "private.example.com"), http.StatusForbidden, "a private address")
		c.ask(fmt.Sprintf(form, "direct.example.com"), http.StatusBadGateway, "does not resolve")
	}
	local, _ := site(t, httptest.NewServer)
	c.connect(local)
	c.ask("GET http://"+local+"/here", http.StatusOK, "/here")
	c.asked.want(t, "asked")
}

func TestADeniedRangeHoldsBehindAParent(t *testing.T) {
	c := newChain(t, httptest.NewServer, login+"@")
	byName, otherPort := c.connect("public.example.com:443"), c.connect("public.example.com:22")
	byName.expect("hello\n")
	c.deny("198.51.100.0/24:443", "198.51.100.0/24:80")
	if rest, err := io.ReadAll(byName.in); err == nil {
		t.Errorf("a tunnel whose address only the parent knows outlasted the rule, and ended with %q", rest)
	}
	otherPort.converse()

	c.connect("public.example.com:443").converse()
	c.ask("CONNECT unknown.example.com:443", http.StatusForbidden, "only the parent proxy knows its address")
	c.ask("GET http://unknown.example.com/", http.StatusForbidden, "only the parent proxy knows its address")
	c.ask("GET http://public.example.com/", http.StatusBadGateway, "answered 403")
	c.deny("192.0.2.0/24")
	c.ask("CONNECT public.example.com:443", http.StatusForbidden, "it resolves to 192.0.2.1")
	c.asked.want(t, "asked", "CONNECT public.example.com:443", "CONNECT public.example.com:22", "CONNECT 192.0.2.1:443", "CONNECT 192.0.2.1:80")
}

func TestPlainHTTPNeedsNoTunnelFromAParent(t *testing.T) {
	c := newChain(t, httptest.NewServer, login+"@")
	c.ask("GET http://unknown.example.com/a%2Fb?q=1", http.StatusOK, "served /a/b")
	c.ask("GET http://public.example.com:8080", http.StatusOK, "served /")
	c.ask("GET http://public.example.com/missing", http.StatusNotFound, "the server's own page")

	s := c.connect("unknown.example.com:80")
	s.send("POST /one HTTP/1.1\r\nHost: unknown.example.com\r\nContent-Length: 2\r\n\r\n+1")
	s.answer(http.StatusOK, "served /one+1")
	s.send("GET //example.org/two HTTP/1.1\r\nHost: unknown.example.com\r\n\r\n")
	s.answer(http.StatusOK, "served //example.org/two")
	s.send("GET /three HTTP/1.1\r\nHost: example.org\r\n\r\n")
	s.answer(http.StatusForbidden, "differs from the target")
	c.asked.want(t, "asked", "GET http://unknown.example.com/a%2Fb?q=1", "GET http://public.example.com:8080/", "GET http://public.example.com/missing",
		"CONNECT unknown.example.com:80", "POST http://unknown.example.com/one", "GET http://unknown.example.com//example.org/two")
}

func TestAParentsPasswordStaysOutside(t *testing.T) {
	for user, requests := range map[string]map[string]string{
		login + "@": {
			"GET http://public.example.com/quoting": "withheld", "GET http://public.example.com/quoting.gz": "withheld",
			"TRACE http://public.example.com/": "is not sent", "CONNECT public.example.com:25": "answered 403",
		},
		"me:sesame@": {"GET http://public.example.com/": "refused its user name", "CONNECT public.example.com:443": "refused its user name"},
		"":           {"GET http://public.example.com/": "wants a user name", "CONNECT public.example.com:80": "wants a user name"},
	} {
		c := newChain(t, httptest.NewServer, user)
		for line, want := range requests {
			s := c.open()
			s.send("%s HTTP/1.1\r\n\r\n", line)
			answer := string(must(io.ReadAll(s.in))(t))
			if !strings.HasPrefix(answer, "HTTP/1.1 502") || !strings.Contains(answer, want) {
				t.Errorf("%s as %q: got %q, want a 502 with %q", line, user, answer, want)
			}
			for _, hidden := range []string{"sesame", token[:4], "Authenticate", "127.0.0.1"} {
				if strings.Contains(answer, hidden) {
					t.Errorf("%s as %q: %q is in %q", line, user, hidden, answer)
				}
			}
		}
		if denied := c.denied.Load() > 0; denied == (user == login+"@") {
			t.Errorf("as %q, denied is %t", user, denied)
		}
	}
}

func pemOf(server *httptest.Server) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func TestAnHTTPSParentNeedsATrustedAuthority(t *testing.T) {
	c := newChain(t, httptest.NewTLSServer, login+"@")
	c.ask("CONNECT public.example.com:443", http.StatusBadGateway, "network.ca_files")
	c.ask("GET http://public.example.com/", http.StatusBadGateway, "network.ca_files")
	c.asked.want(t, "asked")
	c.proxy.Trust(pemOf(c.server))
	c.connect("public.example.com:443").converse()
	c.ask("GET http://public.example.com/", http.StatusOK, "served /")
}

func TestAWholeHTTPSRequestUsesTheAuthorities(t *testing.T) {
	var server *httptest.Server
	target, _ := site(t, func(h http.Handler) *httptest.Server {
		server = httptest.NewTLSServer(h)
		return server
	})
	c := chain{bench: newBench(t)}
	c.ask("GET https://"+target+"/page", http.StatusBadGateway, "unknown authority")
	c.proxy.Trust(pemOf(server))
	c.ask("GET https://"+target+"/page", http.StatusOK, "/page")
}

func TestGoesThroughASOCKSParent(t *testing.T) {
	outer := newBench(t)
	c := &chain{}
	c.bench = newBench(t, func(p *Proxy) {
		p.lookup = c.lookup
		p.UseParents(parentsAt("socks5://"+outer.address, nil))
	})
	target, _ := site(t, httptest.NewServer)
	c.ask("GET http://un"+target+"/page", http.StatusOK, "/page")
	outer.lookups.want(t, "the parent's lookups", "unwww.example.com.")
}

func TestAParentThatIsDownIsNotBypassed(t *testing.T) {
	c := newChain(t, httptest.NewServer, login+"@")
	c.server.Close()
	c.ask("CONNECT unknown.example.com:443", http.StatusBadGateway, "HTTPS_PROXY cannot be reached: connection refused\n")
	c.ask("GET http://unknown.example.com/", http.StatusBadGateway, "HTTP_PROXY cannot be reached: connection refused\n")

	garbled := raw(t, func(conn *net.TCPConn) {
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprint(conn, req.Header.Get("Proxy-Authorization"), "\r\n\r\n")
		}
	})
	for address, want := range map[string][2]string{
		login + "@" + strings.Replace(garbled, "www.example.com", "127.0.0.1", 1): {"does not speak HTTP\n", "did not answer\n"},
		"ftp://" + login + "@127.0.0.1":                                           {"is not a proxy's URL", "is not a proxy's URL"},
	} {
		c := &chain{}
		c.bench = newBench(t, func(p *Proxy) {
			p.lookup = c.lookup
			p.UseParents(parentsAt(address, nil))
		})
		c.ask("CONNECT unknown.example.com:443", http.StatusBadGateway, want[0])
		c.ask("GET http://unknown.example.com/", http.StatusBadGateway, want[1])
	}
}

func TestANameExistsIfAParentWouldBeAsked(t *testing.T) {
	c := newChain(t, httptest.NewServer, "")
	for name, want := range map[string]bool{"unknown.example.com": true, "direct.example.com": false} {
		if got := c.proxy.resolves(t.Context(), must(hostrule.ParseName(name))(t)); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestASlowResolverDelaysOnlyTheFirstConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slow = 10 * time.Second
		var delay atomic.Int64
		p := New(must(hostrule.Parse([]string{"example.com"}, nil))(t), nil)
		p.UseParents(parentsAt("127.0.0.1:1", nil))
		p.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
			<-time.After(time.Duration(delay.Load()))
			return []netip.Addr{netip.MustParseAddr("10.0.0.1")}, nil
		}
		target := must(hostrule.ParseTarget("example.com:443", 0))(t)
		want := func(when string, wait time.Duration, refused bool) {
			began := time.Now()
			if _, err := p.route(t.Context(), target, p.parents.ForTCP(target)); time.Since(began) != wait || (err != nil) != refused {
				t.Errorf("%s: got %v after %v", when, err, time.Since(began))
			}
		}
		delay.Store(int64(slow))
		want("at first", briefLookup, false)
		want("while the resolver is silent", 0, false)
		<-time.After(slow)
		delay.Store(int64(time.Second))
		want("after its late answer", 0, true)
		<-time.After(slow)
		want("once it is quick again", time.Second, true)
	})
}
