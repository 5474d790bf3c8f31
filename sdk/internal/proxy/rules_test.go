package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/parent"
)

// refusing returns ways to change the bench's rules so that they refuse only this target.
func refusing(t *testing.T, target, other string) map[string]hostrule.List {
	address := func(target string) string { return strings.Replace(target, "www.example.com", "127.0.0.1", 1) }
	return map[string]hostrule.List{
		"its name is dropped":    must(hostrule.Parse([]string{other, "127.0.0.1"}, nil))(t),
		"its name is denied":     must(hostrule.Parse([]string{"*.example.com", "127.0.0.1"}, []string{target}))(t),
		"its address is dropped": must(hostrule.Parse([]string{"*.example.com", address(other)}, nil))(t),
		"its address is denied":  must(hostrule.Parse([]string{"*.example.com", "127.0.0.1"}, []string{address(target)}))(t),
	}
}

func TestNewRulesCutOnlyTheTunnelsThatTheyRefuse(t *testing.T) {
	ended := make(chan error)
	cut := raw(t, func(conn *net.TCPConn) {
		_, err := io.Copy(conn, conn)
		ended <- err
	})
	kept := raw(t, func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) })
	for how, rules := range refusing(t, cut, kept) {
		t.Run(how, func(t *testing.T) {
			bothWays(t, func(t *testing.T, b *bench, connect func(string) session) {
				loser, keeper := connect(cut), connect(kept)
				for _, s := range []session{loser, keeper} {
					s.send("\x00before")
					s.expect("\x00before")
				}
				b.proxy.SetRules(rules)
				if _, err := io.ReadAll(loser.in); !errors.Is(err, syscall.ECONNRESET) {
					t.Errorf("the client got %v, want a reset", err)
				}
				if err := <-ended; !errors.Is(err, syscall.ECONNRESET) {
					t.Errorf("the server got %v, want a reset", err)
				}
				keeper.send("after")
				keeper.expect("after")
			})
		})
	}
}

func TestNewRulesCloseOnlyTheIdleConnectionsThatTheyRefuse(t *testing.T) {
	// Each answer says how many its connection has had.
	counting := func(conn *net.TCPConn) {
		in := bufio.NewReader(conn)
		for n := 1; ; n++ {
			if _, err := http.ReadRequest(in); err != nil {
				return
			}
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n%d", n)
		}
	}
	cut, kept := raw(t, counting), raw(t, counting)
	for how, rules := range refusing(t, cut, kept) {
		t.Run(how, func(t *testing.T) {
			b := newBench(t)
			s := b.open()
			get := func(target string, status int, text string) {
				s.send("GET http://%s/ HTTP/1.1\r\n\r\n", target)
				s.answer(status, text)
			}
			get(cut, http.StatusOK, "1")
			get(kept, http.StatusOK, "1")
			get(cut, http.StatusOK, "2")
			b.proxy.SetRules(rules)
			get(kept, http.StatusOK, "2")
			get(cut, http.StatusForbidden, "sbx refused")
		})
	}
}

func TestNewRulesStopADialInProgress(t *testing.T) {
	p := newBench(t).proxy
	l := listen(t)
	target, addr := must(hostrule.ParseTarget(named(l), 0))(t), netip.MustParseAddr("127.0.0.1")
	for how, connect := range map[string]func(context.Context) (*net.TCPConn, error){
		"it hangs": func(ctx context.Context) (*net.TCPConn, error) {
			<-ctx.Done()
			return new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr, target.Port))
		},
		"it succeeds": func(context.Context) (*net.TCPConn, error) { return net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr)) },
	} {
		before := p.Rules()
		_, err := p.openUpstream(t.Context(), route{target: target}, addr, func(ctx context.Context) (parent.Conn, error) {
			p.SetRules(hostrule.List{})
			socket, err := connect(ctx)
			if err != nil {
				return parent.Conn{}, err
			}
			return parent.Conn{Conn: socket, Socket: socket}, nil
		})
		if _, refused := errors.AsType[*hostrule.Refusal](err); !refused || len(p.upstreams) > 0 {
			t.Errorf("if %s, got %v with %d connections left", how, err, len(p.upstreams))
		}
		p.SetRules(before)
	}
}

func TestLogsWhatItAllowsEvenIfNobodyAnswers(t *testing.T) {
	b := newBench(t)
	target, _ := site(t, httptest.NewServer)
	b.connect(target)
	closed := listen(t)
	_ = closed.Close()
	s := b.open()
	s.send("GET http://%s/ HTTP/1.1\r\n\r\n", named(closed))
	s.answer(http.StatusBadGateway, "could not connect")
	b.proxy.Record(Entry{Kind: Lookup, Target: "\x1b[2J" + strings.Repeat("x", 1000)})
	b.allowed.want(t, "allowed", "connection "+target+" 127.0.0.1", "connection "+named(closed)+" 127.0.0.1",
		"lookup ?[2J"+strings.Repeat("x", maxTarget-4)+" invalid IP")
}
