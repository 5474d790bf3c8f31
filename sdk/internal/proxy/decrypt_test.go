package proxy

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"strings"
	"testing"

	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcgzip "google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/sbx-provisioner/sbx/sdk/internal/credential"
)

const (
	realKey     = "key-Zr8/Qw3+the-real-value-0123456789"
	placeholder = "key-placeholder-0123456789abcdef"
)

var stars = strings.Repeat("*", len(realKey))

// bound is a server over TLS whose host has a credential.
type bound struct {
	*bench
	server    *httptest.Server
	target    string
	connect   func(target string) session
	authority credential.Authority
	binding   credential.Binding
	keys      journal // the Authorization of each request that arrived
}

func newBound(b *bench, connect func(string) session, serverHTTP2 bool, handler http.HandlerFunc) *bound {
	x := &bound{bench: b, connect: connect, binding: credential.Binding{Name: "KEY", Placeholder: placeholder, Hosts: []string{"www.example.com"}}}
	x.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x.keys.add(r.Header.Get("Authorization"))
		handler(w, r)
	}))
	x.server.EnableHTTP2, x.server.Config.ErrorLog = serverHTTP2, log.New(io.Discard, "", 0)
	x.server.StartTLS()
	b.t.Cleanup(x.server.Close)
	x.target = named(x.server.Listener)
	x.authority = must(credential.ParseAuthority(must(credential.NewAuthority("test"))(b.t)))(b.t)
	b.proxy.Trust(pemOf(x.server))
	x.set(realKey)
	return x
}

func plainlyBound(t *testing.T, handler http.HandlerFunc) *bound {
	b := newBench(t)
	return newBound(b, b.connect, true, handler)
}

func (x *bound) set(value string) {
	if err := x.proxy.SetCredentials(x.authority, []credential.Binding{x.binding}, map[string]string{"KEY": value}); err != nil {
		x.t.Fatal(err)
	}
}

// trust has the gateway's authority and not the server's.
func (x *bound) trust() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(x.authority.Certificate()))
	return &tls.Config{RootCAs: roots, ServerName: "www.example.com"}
}

func (x *bound) client(http2 bool) *http.Client {
	transport := &http.Transport{
		DialContext:     func(_ context.Context, _, target string) (net.Conn, error) { return x.connect(target).TCPConn, nil },
		TLSClientConfig: x.trust(), ForceAttemptHTTP2: http2,
	}
	x.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func (x *bound) request(method, path string, body io.Reader) *http.Request {
	req := must(http.NewRequestWithContext(x.t.Context(), method, "https://"+x.target+path, body))(x.t)
	req.Header.Set("Authorization", "Bearer "+placeholder)
	return req
}

// raw sends a request's head as it is written, with HOST and KEY filled in.
func (x *bound) raw(head string) session {
	secure := tls.Client(x.connect(x.target).TCPConn, x.trust())
	head = strings.NewReplacer("HOST", x.target, "KEY", placeholder, "\n", "\r\n").Replace(head + "\n\n")
	must(io.WriteString(secure, head))(x.t)
	return session{t: x.t, in: bufio.NewReader(secure)}
}

func TestCredentialInEveryVersionOfHTTP(t *testing.T) {
	bothWays(t, func(t *testing.T, b *bench, connect func(string) session) {
		for _, versions := range []struct{ client2, server2 bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
			x := newBound(b, connect, versions.server2, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				w.Header().Set("Trailer", "Last")
				fmt.Fprintf(w, "%d %s %s %s", r.ProtoMajor, r.URL.RequestURI(), body, r.Trailer.Get("Sum"))
				w.Header().Set("Last", r.Header.Get("Authorization"))
			})
			req := x.request(http.MethodPost, "/a%2Fb?x=1;y", io.MultiReader(strings.NewReader(placeholder)))
			req.Trailer = http.Header{"Sum": {"7"}}
			resp := must(x.client(versions.client2).Do(req))(t) //nolint:bodyclose // it is closed below, which must hides
			got := fmt.Sprintln(resp.ProtoMajor, string(must(io.ReadAll(resp.Body))(t)), resp.Trailer.Get("Last"), resp.Body.Close())
			major := map[bool]int{false: 1, true: 2}
			if want := fmt.Sprintln(major[versions.client2], major[versions.server2], "/a%2Fb?x=1;y", placeholder, 7, "Bearer", stars, nil); got != want {
				t.Errorf("with %+v, got %q, want %q", versions, got, want)
			}
			x.keys.want(t, "the keys", "Bearer "+realKey)
		}
	})
}

func TestCredentialInsideBasic(t *testing.T) {
	x := plainlyBound(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) })
	basic := func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
	var want []string
	for _, pair := range []string{"%s:", "a:%s", "ab:%s", "abc:%s"} {
		x.raw("GET / HTTP/1.1\nHost: HOST\nAuthorization: "+basic(fmt.Sprintf(pair, placeholder))).answer(http.StatusOK, stars)
		want = append(want, basic(fmt.Sprintf(pair, realKey)))
	}
	x.keys.want(t, "the keys", want...)
}

func TestCredentialOutsideItsBindingIsRefused(t *testing.T) {
	x := plainlyBound(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") })
	x.binding.Methods, x.binding.Paths = []string{"POST"}, []string{"/v1/*"}
	x.set(realKey)
	const rest = " HTTP/1.1\nHost: HOST\nAuthorization: Bearer KEY"
	refused := map[string]string{
		"GET /v1/a" + rest:                                  `is not for the method "GET"`,
		"post /v1/a" + rest:                                 `is not for the method "post"`,
		"FETCH /v1/a" + rest:                                `is not for the method "FETCH"`,
		"POST /v2/a" + rest:                                 `is not for the path "/v2/a"`,
		"POST /V1/a" + rest:                                 "is not for the path",
		"POST /admin?/v1/a" + rest:                          "is not for the path",
		"POST /v1/../admin" + rest:                          "ambiguous",
		"POST /v1/%2e%2E/admin" + rest:                      "ambiguous",
		"POST /v1/..;x/admin" + rest:                        "ambiguous",
		"POST /v1/..%2fadmin" + rest:                        "ambiguous",
		"POST /v1/%252e%252e/admin" + rest:                  "ambiguous",
		"POST /v1/..%5cadmin" + rest:                        "ambiguous",
		"POST /v1%2Fa" + rest:                               "ambiguous",
		"POST /v1//a" + rest:                                "ambiguous",
		"POST /v1/a%00" + rest:                              "ambiguous",
		"POST /v1/%c0%ae%c0%ae/admin" + rest:                "ambiguous",
		"POST /v1/a?_method=DELETE" + rest:                  "overrides",
		"POST /v1/a" + rest + "\nX-HTTP-Method-Override: X": "overrides",
		"POST /v1/a?b;_method=DELETE" + rest:                "overrides",
		"POST /v1/a" + rest + "\nX_HTTP_Method_Override: X": "overrides",
		"POST /v1/a" + rest + "\nx_api_key: somebody-elses": "another key",
		"POST /v1/a" + rest + "\nx-api-key: somebody-elses": "another key",
		"POST /v1/a" + rest + "\nAuthorization: Bearer its": "another key",
		"POST /v1/a?key=KEY HTTP/1.1\nHost: HOST":           "only in headers",
		"POST https://other.example.com/v1/a" + rest:        "differs from the target",
		"CONNECT HOST HTTP/1.1\nHost: HOST":                 "a tunnel",

		"POST /v1/a HTTP/1.1\nHost: other.example.com\nAuthorization: Bearer KEY": "differs from the target",
	}
	for head, reason := range refused {
		x.raw(head).answer(http.StatusForbidden, reason)
	}
	if logged := x.refusals.lines; len(logged) != len(refused) || strings.Contains(fmt.Sprint(logged), realKey) {
		t.Errorf("for %d refusals, the log has %q", len(refused), logged)
	}
	x.keys.want(t, "the keys")

	x.raw("POST /v1/a/b?c=../d"+strings.Replace(rest, "HOST", strings.Replace(x.target, "www.example.com", "WWW.Example.com.", 1), 1)).answer(http.StatusOK, "served")
	x.raw("DELETE /admin HTTP/1.1\nHost: HOST").answer(http.StatusOK, "served")
	x.keys.want(t, "the keys", "Bearer "+realKey, "")

	x.binding.Methods = nil
	x.set(realKey)
	x.raw("TRACE /v1/a"+rest).answer(http.StatusForbidden, "is not for the method")
}

func TestOneFramingOfARequestReachesABoundHost(t *testing.T) {
	x := plainlyBound(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.Path, " ", r.Header["Content-Length"])
	})
	x.binding.Paths = []string{"/v1/*"}
	x.set(realKey)
	s := x.raw("POST /v1/a HTTP/1.1\nHost: HOST\nContent-Length: 200\nTransfer-Encoding: chunked\n\n0\n\nGET /admin HTTP/1.1\nHost: HOST\nAuthorization: KEY")
	s.answer(http.StatusOK, "/v1/a []")
	if resp, err := http.ReadResponse(s.in, nil); err == nil && errors.Join(resp.Body.Close()) == nil && resp.StatusCode != http.StatusForbidden {
		t.Errorf("the second request got %s", resp.Status)
	}
	x.keys.want(t, "the keys", "")
}

func TestCredentialGoesOnlyOverVerifiedTLS(t *testing.T) {
	x := plainlyBound(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) })
	const head = "GET %s/ HTTP/1.1\r\nHost: %s\r\nAuthorization: " + placeholder + "\r\n\r\n"
	plain, paths := site(t, httptest.NewServer)
	for prefix, s := range map[string]session{"http://" + plain: x.open(), "": x.connect(plain)} {
		s.send(head, prefix, plain)
		s.answer(http.StatusForbidden, "only over TLS")
	}
	paths.want(t, "the paths")

	x.proxy.Trust("")
	x.raw("GET / HTTP/1.1\nHost: HOST\nAuthorization: KEY").answer(http.StatusForbidden, "its certificate is not trusted")
	x.keys.want(t, "the keys")

	// A client may leave its TLS to the proxy.
	x.proxy.Trust(pemOf(x.server))
	s := x.open()
	s.send(head, "https://"+x.target, x.target)
	s.answer(http.StatusOK, stars)
	x.keys.want(t, "the keys", realKey)
}

func TestOnlyBoundHostsAreDecrypted(t *testing.T) {
	x := plainlyBound(t, func(http.ResponseWriter, *http.Request) {})
	roots := x509.NewCertPool()
	roots.AddCert(x.server.Certificate())
	other := strings.Replace(x.target, "www", "api", 1)
	secure := tls.Client(x.connect(other).TCPConn, &tls.Config{RootCAs: roots, ServerName: "api.example.com"})
	must(fmt.Fprintf(secure, "GET / HTTP/1.1\r\nHost: %s\r\nAuthorization: %s\r\n\r\n", other, placeholder))(t)
	session{t: t, in: bufio.NewReader(secure)}.answer(http.StatusOK, "")
	x.keys.want(t, "the keys", placeholder)

	// As ssh does, on another port of the bound host.
	s := x.connect(raw(t, func(conn *net.TCPConn) { _, _ = io.Copy(conn, io.MultiReader(strings.NewReader("hello\n"), conn)) }))
	s.expect("hello\n")
	s.send("\x00again")
	s.expect("\x00again")

	// Another credential's host is decrypted, and does not get this one.
	second := credential.Binding{Name: "OTHER", Placeholder: strings.Repeat("o", 20), Hosts: []string{"www.example.com"}}
	x.binding.Hosts = []string{"api.example.com"}
	if err := x.proxy.SetCredentials(x.authority, []credential.Binding{x.binding, second}, map[string]string{"KEY": realKey, "OTHER": "the-other-value"}); err != nil {
		t.Fatal(err)
	}
	x.raw("GET / HTTP/1.1\nHost: HOST\nAuthorization: KEY").answer(http.StatusForbidden, "credential KEY is not for this host")
}

func TestEchoedValueIsRemoved(t *testing.T) {
	for name, c := range map[string]struct {
		serve func(w http.ResponseWriter, key string)
		want  string
	}{
		"header": {func(w http.ResponseWriter, key string) { w.Header().Set("Location", "/?"+key) }, "Location: /?" + stars},
		"early hints": {func(w http.ResponseWriter, key string) {
			w.Header().Set("Link", key)
			w.WriteHeader(http.StatusEarlyHints)
		}, "103 " + stars},
		"pieces": {func(w http.ResponseWriter, key string) {
			for _, r := range "<" + key + ">" {
				fmt.Fprintf(w, "%c", r)
				w.(http.Flusher).Flush()
			}
		}, "<" + stars + ">"},
		"gzip": {func(w http.ResponseWriter, key string) {
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			defer packed.Close()
			fmt.Fprint(packed, "<", key, ">")
		}, "<" + stars + ">"},
		"brotli": {func(w http.ResponseWriter, key string) {
			w.Header().Set("Content-Encoding", "br")
			fmt.Fprint(w, key)
		}, "502 Bad Gateway"},
		"broken off": {func(w http.ResponseWriter, key string) {
			fmt.Fprint(w, "<", key[:len(key)-1])
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}, "unexpected EOF"},
		"not HTTP": {func(w http.ResponseWriter, key string) {
			if conn, _, err := w.(http.Hijacker).Hijack(); err == nil {
				fmt.Fprint(conn, key, "\r\n\r\n")
				_ = conn.Close()
			}
		}, stars},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			x := newBound(b, b.connect, false, func(w http.ResponseWriter, r *http.Request) {
				c.serve(w, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
			})
			var seen strings.Builder
			req := x.request(http.MethodGet, "/", nil)
			req.Header.Set("Accept-Encoding", "br, gzip")
			resp := must(x.client(false).Transport.RoundTrip(req.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{ //nolint:bodyclose // it is closed below, which must hides
				Got1xxResponse: func(code int, header textproto.MIMEHeader) error {
					_, err := fmt.Fprintln(&seen, code, header.Get("Link"))
					return err
				},
			}))))(t)
			defer resp.Body.Close()
			seen.Write(must(httputil.DumpResponse(resp, false))(t))
			_, err := io.Copy(&seen, resp.Body)
			if got := fmt.Sprint(seen.String(), err); !strings.Contains(got, c.want) || strings.Contains(got, realKey[:12]) {
				t.Errorf("got %q, want %q and no part of the key", got, c.want)
			}
		})
	}
}

// events sends a line for each that the request's body has, as it comes.
func events(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header().Set("Content-Type", "text/event-stream")
	w.(http.Flusher).Flush()
	for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
		fmt.Fprintf(w, "data: %s\n\n", lines.Text())
	}
}

func TestStreamLastsThroughRotationAndEndsWithItsBinding(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		x := plainlyBound(t, events)
		body, send := io.Pipe()
		resp := must(x.client(http2).Do(x.request(http.MethodPost, "/v1/events", body)))(t) //nolint:bodyclose // it is closed below, which must hides
		s := session{t: t, in: bufio.NewReader(resp.Body)}
		must(fmt.Fprintln(send, "key"))(t)
		s.expect("data: key\n\n")

		const rotated = "the-second-value"
		x.set(rotated)
		must(fmt.Fprintln(send, realKey, rotated))(t)
		s.expect("data: " + stars + " " + stars[:len(rotated)] + "\n\n")
		x.raw("GET / HTTP/1.1\nHost: HOST\nAuthorization: KEY").answer(http.StatusOK, "")
		x.keys.want(t, "the keys", "Bearer "+realKey, rotated)

		x.binding.Paths = []string{"/v2/*"}
		x.set(rotated)
		_ = send.Close()
		if rest, err := io.ReadAll(s.in); err == nil {
			t.Errorf("the stream ended well, with %q", rest)
		}
		_ = resp.Body.Close()
	}
}

func TestLostValueIsRefused(t *testing.T) {
	x := plainlyBound(t, events)
	if err := x.proxy.SetCredentials(x.authority, []credential.Binding{x.binding}, nil); err != nil {
		t.Fatal(err)
	}
	x.raw("GET / HTTP/1.1\nHost: HOST\nAuthorization: KEY").answer(http.StatusForbidden, "sbx start")
	x.keys.want(t, "the keys")
}

func TestWebSocketThroughABoundHost(t *testing.T) {
	x := plainlyBound(t, websocket.Handler(func(conn *websocket.Conn) {
		for text := ""; websocket.Message.Receive(conn, &text) == nil; {
			_ = websocket.Message.Send(conn, conn.Request().Header.Get("Authorization")+conn.Request().Header.Get("Sec-WebSocket-Extensions")+text)
		}
	}).ServeHTTP)
	config := must(websocket.NewConfig("wss://"+x.target, "https://example.com"))(t)
	config.Header = http.Header{"Authorization": {placeholder}, "Sec-Websocket-Extensions": {"permessage-deflate"}}
	conn := must(websocket.NewClient(config, tls.Client(x.connect(x.target).TCPConn, x.trust())))(t)
	// The first ends as the key begins.
	for _, sent := range []string{realKey[:5], strings.Repeat("long ", 20_000)} {
		var got string
		if err := errors.Join(websocket.Message.Send(conn, sent), websocket.Message.Receive(conn, &got)); err != nil || got != stars+sent {
			t.Fatalf("got %.60q and %v", got, err)
		}
	}
	x.keys.want(t, "the keys", realKey)

	if err := x.proxy.SetCredentials(credential.Authority{}, nil, nil); err != nil {
		t.Fatal(err)
	}
	if err := websocket.Message.Receive(conn, new(string)); !errors.Is(err, io.EOF) {
		t.Errorf("once the credential is gone, got %v", err)
	}
}

func TestGRPCThroughABoundHost(t *testing.T) {
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		key := metadata.ValueFromIncomingContext(stream.Context(), "authorization")[0]
		for m := new(wrapperspb.StringValue); stream.RecvMsg(m) == nil; {
			if err := stream.SendMsg(wrapperspb.String(key + m.GetValue())); err != nil {
				return err
			}
		}
		return status.Error(codes.NotFound, key)
	}))
	x := plainlyBound(t, server.ServeHTTP)
	conn := must(grpc.NewClient("passthrough:///"+x.target, grpc.WithAuthority(x.target), grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: x.trust().RootCAs})),
		grpc.WithContextDialer(func(_ context.Context, target string) (net.Conn, error) { return x.connect(target).TCPConn, nil })))(t)
	defer conn.Close()
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", placeholder)
	for _, c := range []struct {
		messages []string
		options  []grpc.CallOption
	}{
		{nil, nil}, // the response is only trailers
		{[]string{realKey[:5], strings.Repeat("long ", 20_000)}, nil},
		{[]string{"packed"}, []grpc.CallOption{grpc.UseCompressor(grpcgzip.Name)}},
	} {
		stream := must(conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test.Echo/Chat", c.options...))(t)
		got := new(wrapperspb.StringValue)
		for _, sent := range c.messages {
			if err := errors.Join(stream.SendMsg(wrapperspb.String(sent)), stream.RecvMsg(got)); err != nil || got.GetValue() != stars+sent {
				t.Fatalf("got %.60q and %v", got.GetValue(), err)
			}
		}
		_ = stream.CloseSend() // always nil
		if end := status.Convert(stream.RecvMsg(got)); end.Code() != codes.NotFound || end.Message() != stars {
			t.Errorf("the call ended with %v", end)
		}
	}
	x.keys.want(t, "the keys", realKey, realKey, realKey)
}
