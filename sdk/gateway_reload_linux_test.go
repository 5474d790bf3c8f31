package sdk_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// stallFile, in the home, makes an Update remove it and then wait to be killed.
const stallFile = "stall"

type stallingPlugin struct{ sdk.Plugin }

type updatable interface {
	sdk.Backend
	sdk.Reviewer
	sdk.Stopper
	sdk.Updater
}

type stallingBackend struct {
	updatable
	home string
}

func (p stallingPlugin) Configure(ctx context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	b, err := p.Plugin.Configure(ctx, req)
	if err != nil {
		return nil, err
	}
	return stallingBackend{b.(updatable), req.Home}, nil
}

func (b stallingBackend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	if os.Remove(filepath.Join(b.home, stallFile)) == nil {
		<-ctx.Done()
	}
	return b.updatable.Update(ctx, req)
}

func echoOutside(t *testing.T) string {
	l := listenOutside(t)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return l.Addr().String()
}

func expects(conn io.ReadWriter, send, want string) bool {
	_, _ = io.WriteString(conn, send) // if it is broken, so is the answer
	got, _ := io.ReadAll(io.LimitReader(conn, int64(len(want))))
	return string(got) == want
}

func echoes(conn io.ReadWriter) bool { return expects(conn, "\x00ping", "\x00ping") }

// tunnel returns nil if the proxy does not carry it.
func (g *gated) tunnel(target string) sdk.Conn {
	ctx, cancel := context.WithTimeout(g.t.Context(), time.Minute) // a hang fails
	g.t.Cleanup(cancel)
	conn, err := must(g.Connect(ctx, g.ref))(g.t).Dial(ctx, sdk.DialRequest{Port: 13128})
	if err != nil || !expects(conn, fmt.Sprintf("CONNECT %s HTTP/1.1\r\n\r\n", target), "HTTP/1.1 200 Connection established\r\n\r\n") || !echoes(conn) {
		return nil
	}
	return conn
}

func (g *gated) allowing(hosts ...string) sdk.UpdateRequest {
	spec := g.spec
	spec.Policy.Network = sdk.Network{Mode: sdk.NetworkAllowlist, Allow: hosts}
	return sdk.UpdateRequest{Ref: g.ref, Spec: spec}
}

func (g *gated) update(req sdk.UpdateRequest) { g.info = must(g.Update(g.t.Context(), req))(g.t) }

func TestKilledUpdateLeavesOnlyWhatBothRulesAllow(t *testing.T) {
	g := newGated(t)
	kept, dropped, added := echoOutside(t), echoOutside(t), echoOutside(t)
	g.update(g.allowing(kept, dropped))
	keeper, loser := g.tunnel(kept), g.tunnel(dropped)

	stall := filepath.Join(g.home, stallFile)
	check(t, os.WriteFile(stall, nil, 0o600))
	client, victim := g.launch()
	go func() { _, _ = victim.Update(t.Context(), g.allowing(kept, added)) }()
	eventually(t, "the backend's update to begin", func() bool { _, err := os.Stat(stall); return err != nil })
	check(t, syscall.Kill(client.Pid(), syscall.SIGKILL))
	if got := fmt.Sprint(echoes(keeper), echoes(loser), g.tunnel(kept) != nil, g.tunnel(dropped) != nil, g.tunnel(added) != nil); got != "true false true false false" {
		t.Errorf("after the kill, got %s", got)
	}

	g.update(g.allowing(kept, added))
	if got := fmt.Sprint(echoes(keeper), g.tunnel(dropped) != nil, g.tunnel(added) != nil); got != "true false true" {
		t.Errorf("after the next update, got %s", got)
	}
}

func TestGatewayThatDoesNotConfirmAChangeIsReplaced(t *testing.T) {
	g := newGated(t)
	kept, dropped := echoOutside(t), echoOutside(t)
	g.update(g.allowing(kept, dropped))
	loser, before := g.tunnel(dropped), g.gateway()
	check(t, os.Remove(filepath.Join(g.home, "gateway", g.ref.ID, "control.sock")))
	g.update(g.allowing(kept))
	if g.gateway() == before || echoes(loser) || g.tunnel(dropped) != nil || g.tunnel(kept) == nil {
		t.Error("the old rules are still in force, or the new ones are not")
	}
}

func TestUpdateThatRestartsTheSandboxGetsANewGateway(t *testing.T) {
	g := newGated(t)
	host := echoOutside(t)
	for _, level := range []sdk.Level{sdk.LevelReadOnly, sdk.LevelWorkspaceWrite, sdk.LevelReadOnly} {
		g.spec.Policy.Level = level
		if g.update(g.allowing(host)); g.info.Impaired != "" || g.tunnel(host) == nil {
			t.Errorf("at level %s, got %+v and no tunnel", level, g.info)
		}
	}
}

func TestPortsConnectionOutlastsChangesAroundIt(t *testing.T) {
	g := newExposed(t)
	g.echo(8000)
	g.exec(sdk.ExecRequest{Line: fmt.Sprintf("mkfifo up; %s %s 127.0.0.1:9000 </dev/null >up 2>&1 & read line <up", must(os.Executable())(t), squatterWord)})
	web, host := g.info.Ports["web"], echoOutside(t)
	conn := must(net.Dial("tcp", web.Address))(t)
	defer conn.Close()
	wantUp := func(after string) {
		t.Helper()
		if !echoes(conn) {
			t.Fatalf("the connection was cut by %s", after)
		}
	}
	wantUp("nothing")

	g.update(g.allowing(host))
	wantUp("a new allowlist")
	tunnel := g.tunnel(host)

	clash := g.allowing(host, "example.com")
	clash.Spec.Links = []sdk.Link{{Name: "db", Port: 9000, Sandbox: "other", To: "db"}}
	_, err := g.Update(t.Context(), clash)
	wantError(t, err, sdk.CodeInvalid, "holds port 9000")
	wantUp("a link that could not open")
	if _, answer := g.exec(g.client(proxyAddress, strings.NewReader("CONNECT example.com:1 HTTP/1.1\r\n\r\n"))); !echoes(tunnel) || !strings.Contains(answer, " 403 ") {
		t.Errorf("the failed update changed the rules: %s", answer)
	}

	g.update(sdk.UpdateRequest{Ref: g.ref, Spec: g.spec})
	wantUp("the allowlist's removal")
	if echoes(tunnel) || g.tunnel(host) != nil || g.info.Ports["web"] != web {
		t.Errorf("the proxy is still open, or the port has moved to %v", g.info.Ports)
	}
}

func TestOnlyAGatewayThatNobodyEndedIsDead(t *testing.T) {
	g := newGated(t)
	wantDead := func(when string, want int) []sdk.DeadGateway {
		t.Helper()
		dead := sdk.DeadGateways(g.home)
		if len(dead) != want {
			t.Fatalf("%s, got %+v", when, dead)
		}
		return dead
	}
	wantDead("while it runs", 0)
	g.killGateway()
	check(t, wantDead("after a kill", 1)[0].Postpone(time.Hour))
	if dead := wantDead("once postponed", 1)[0]; !dead.Postponed || dead.ID != g.ref.ID || dead.Owner != g.ref.Owner {
		t.Errorf("got %+v", dead)
	}
	check(t, g.RestartGateway(t.Context(), g.ref))
	wantDead("after a restart", 0)
	g.killGateway()
	if dead := wantDead("after another kill", 1)[0]; dead.Postponed {
		t.Errorf("got %+v", dead)
	}
	check(t, wantDead("before it is dismissed", 1)[0].Dismiss(t.Context()))
	wantDead("once dismissed", 0)
	check(t, g.RestartGateway(t.Context(), g.ref))
	must(g.Stop(t.Context(), g.ref))(t)
	wantDead("after a stop", 0)
	wantError(t, g.RestartGateway(t.Context(), g.ref), sdk.CodeDied, "")
}
