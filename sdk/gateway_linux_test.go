package sdk_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/plugins/localproc"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

const (
	localprocWord = "localproc"
	clientWord    = "client"
	squatterWord  = "squatter"
	secret        = "canary-6f1d0c"

	// outside is not among the addresses that NO_PROXY keeps in the sandbox.
	outside = "127.0.0.2"
)

// init lets the test binary be localproc, its guest, and a client in a sandbox.
func init() {
	morePlayers = func() {
		guest.RunIfRequested()
		localproc.RunIfRequested()
		switch {
		case len(os.Args) == 3 && os.Args[1] == localprocWord:
			net.DefaultResolver = resolveAllTo(outside)
			sdk.Serve(stallingPlugin{localproc.New("test")})
		case len(os.Args) == 3 && os.Args[1] == clientWord:
			os.Exit(pipeTo(os.Args[2]))
		case len(os.Args) == 3 && os.Args[1] == squatterWord:
			l, err := net.Listen("tcp", os.Args[2])
			for fmt.Println(err); err == nil; {
				_, err = l.Accept()
			}
			os.Exit(1)
		}
	}
}

// pipeTo joins the standard streams to a socket, and passes on the end of input.
func pipeTo(address string) int {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		go func() {
			_, _ = io.Copy(conn, os.Stdin)
			_ = conn.(*net.TCPConn).CloseWrite()
		}()
		_, err = io.Copy(os.Stdout, conn)
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// gated is a localproc sandbox with an allowlist.
type gated struct {
	sdk.ClientBackend
	t       *testing.T
	home    string
	mark    string // an argument of its plugins and gateways, and of no others
	ref     sdk.Ref
	spec    sdk.Spec
	info    sdk.Sandbox
	plugins map[int]bool
}

func planGated(t *testing.T, shown ...string) *gated {
	if testing.Short() {
		t.Skip("starts sandboxes")
	}
	g := &gated{t: t, home: t.TempDir(), mark: rand.Text(), ref: sdk.Ref{ID: strings.ToLower(rand.Text()), Owner: "tests"}, plugins: map[int]bool{}}
	g.spec = sdk.Spec{
		Settings: must(sdk.EncodeSettings(map[string][]string{"read_paths": append(shown, must(os.Executable())(t))}))(t),
		Policy:   sdk.Policy{Level: sdk.LevelWorkspaceWrite, Network: sdk.Network{Mode: sdk.NetworkAllowlist, Allow: []string{outside, "*.example.com"}}},
	}
	_, g.ClientBackend = g.launch()
	if err := must(g.Probe(t.Context()))(t).Require(g.spec.Requires()...); err != nil {
		rig.Skip(t, "the gateway", err.Error())
	}
	t.Cleanup(g.destroy)
	return g
}

func newGated(t *testing.T, shown ...string) *gated {
	g := planGated(t, shown...)
	g.info = must(g.Create(t.Context(), sdk.CreateRequest{Ref: g.ref, Spec: g.spec}))(t)
	return g
}

func (g *gated) launch() (*sdk.Client, sdk.ClientBackend) {
	t := g.t
	client := must(sdk.Launch(t.Context(), sdk.LaunchOptions{Name: "localproc", Command: func() *exec.Cmd {
		cmd := exec.Command(must(os.Executable())(t), localprocWord, g.mark)
		cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=/usr/bin:/bin", "TOKEN=" + secret}
		return cmd
	}}))(t)
	t.Cleanup(client.Close)
	g.plugins[client.Pid()] = true
	settings := must(sdk.EncodeSettings(map[string]string{"token": secret}))(t)
	return client, must(client.Configure(t.Context(), sdk.ConfigureRequest{Home: g.home, Settings: settings}))(t).(sdk.ClientBackend)
}

func (g *gated) gateways() (pids []int) {
	for _, entry := range must(os.ReadDir("/proc"))(g.t) {
		pid, _ := strconv.Atoi(entry.Name())
		if args, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); pid != 0 && !g.plugins[pid] && bytes.Contains(args, []byte(g.mark)) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (g *gated) gateway() int {
	g.t.Helper()
	pids := g.gateways()
	if len(pids) != 1 {
		g.t.Fatalf("the gateways are %v, want one", pids)
	}
	return pids[0]
}

func (g *gated) killGateway() {
	check(g.t, syscall.Kill(g.gateway(), syscall.SIGKILL))
	eventually(g.t, "the gateway to be missed", func() bool { return must(g.Inspect(g.t.Context(), g.ref))(g.t).Impaired != "" })
}

func (g *gated) destroy() {
	check(g.t, g.Destroy(context.Background(), sdk.DestroyRequest{Ref: g.ref, Unsettled: true}))
	if files, _ := os.ReadDir(filepath.Join(g.home, "gateway")); len(files) > 0 {
		g.t.Errorf("Destroy left %v", files)
	}
	if pids := g.gateways(); pids != nil {
		g.t.Errorf("Destroy left the gateways %v", pids)
	}
}

func (g *gated) exec(req sdk.ExecRequest) (int, string) {
	g.t.Helper()
	var stdout, stderr strings.Builder
	req.Stdout, req.Stderr = &stdout, &stderr
	result := must(must(g.Connect(g.t.Context(), g.ref))(g.t).Exec(g.t.Context(), req))(g.t)
	return result.ExitCode, stdout.String() + stderr.String()
}

func (g *gated) client(address string, input io.Reader) sdk.ExecRequest {
	return sdk.ExecRequest{Argv: []string{must(os.Executable())(g.t), clientWord, address}, Stdin: input}
}

const proxyAddress = "127.0.0.1:13128"

func listenOutside(t *testing.T) net.Listener {
	l := must(net.Listen("tcp", outside+":0"))(t)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// wantOpen fetches a page through the gateway.
func (g *gated) wantOpen() {
	g.t.Helper()
	l := listenOutside(g.t)
	go func() { _ = http.Serve(l, http.NotFoundHandler()) }()
	request := fmt.Sprintf("GET http://%s/ HTTP/1.0\r\n\r\n", l.Addr())
	if _, output := g.exec(g.client(proxyAddress, strings.NewReader(request))); !strings.Contains(output, "page not found") {
		g.t.Fatalf("the request did not get through: %s", output)
	}
}

func TestDeadGatewayClosesTheSandboxUntilItRestarts(t *testing.T) {
	g := newGated(t)
	// A process that is already there can try the port without an Exec.
	g.exec(sdk.ExecRequest{Line: fmt.Sprintf("(while sleep 0.02; do %s %s %s >last; mv last outcome; done) </dev/null >/dev/null 2>&1 &",
		must(os.Executable())(t), clientWord, proxyAddress)})
	refused := func(want bool) func() bool {
		return func() bool {
			outcome, err := os.ReadFile(filepath.Join(g.info.HostPath, "outcome"))
			return err == nil && bytes.Contains(outcome, []byte("connection refused")) == want
		}
	}
	eventually(t, "the port to answer", refused(false))
	g.killGateway()
	eventually(t, "the port to close", refused(true))
	if listed := must(g.List(t.Context(), sdk.ListRequest{Owner: g.ref.Owner}))(t); !strings.Contains(listed[0].Impaired, "gateway") {
		t.Errorf("List gave %+v", listed)
	}
	must(g.Start(t.Context(), g.ref))(t)
	eventually(t, "the port to answer again", refused(false))

	g.killGateway()
	var racers sync.WaitGroup
	together := make(chan struct{})
	for range 6 {
		_, other := g.launch()
		runtime := must(other.Connect(t.Context(), g.ref))(t)
		racers.Go(func() {
			<-together
			if _, err := runtime.Exec(t.Context(), sdk.ExecRequest{Line: "true"}); err != nil {
				t.Error(err)
			}
		})
	}
	close(together)
	racers.Wait()
	g.gateway()
	g.wantOpen()
}

func TestGatewayEndsWithItsSandbox(t *testing.T) {
	g := newGated(t)
	check(t, syscall.Kill(g.gateway(), syscall.SIGSTOP))
	must(g.Stop(t.Context(), g.ref))(t)
	if pids := g.gateways(); pids != nil {
		t.Errorf("Stop left the gateways %v", pids)
	}
	if _, err := must(g.Connect(t.Context(), g.ref))(t).Exec(t.Context(), sdk.ExecRequest{Line: "true"}); sdk.CodeOf(err) != sdk.CodeDied {
		t.Errorf("Exec in a stopped sandbox gave %v", err)
	}
	must(g.Start(t.Context(), g.ref))(t)
	g.wantOpen()

	// With no SDK in front of it, the backend tells the gateway nothing.
	bare := must(localproc.New("test").Configure(t.Context(), sdk.ConfigureRequest{Home: g.home}))(t)
	must(bare.(sdk.Stopper).Stop(t.Context(), g.ref))(t)
	eventually(t, "the gateway to exit", func() bool { return g.gateways() == nil })
}

func TestKilledCreateLeavesNoGateway(t *testing.T) {
	g := planGated(t)
	for _, file := range []string{".", "rules.json", "lock"} {
		client, victim := g.launch()
		go func() { _, _ = victim.Create(t.Context(), sdk.CreateRequest{Ref: g.ref, Spec: g.spec}) }()
		for deadline := time.Now().Add(30 * time.Second); ; {
			if _, err := os.Stat(filepath.Join(g.home, "gateway", g.ref.ID, file)); err == nil {
				break
			} else if time.Now().After(deadline) {
				t.Fatal(err)
			}
		}
		check(t, syscall.Kill(client.Pid(), syscall.SIGKILL))
		g.destroy()
	}
}

func TestOnlyAnAcceptedUpdateByTheOwnerChangesTheRules(t *testing.T) {
	g := newGated(t)
	narrow := g.spec
	narrow.Policy.Network.Allow = nil
	before, stranger := g.gateway(), sdk.Ref{ID: g.ref.ID, Owner: "stranger"}
	_, updateErr := g.Update(t.Context(), sdk.UpdateRequest{Ref: stranger, Spec: narrow})
	_, createErr := g.Create(t.Context(), sdk.CreateRequest{Ref: stranger, Spec: narrow})
	_, stopErr := g.Stop(t.Context(), stranger)
	destroyErr := g.Destroy(t.Context(), sdk.DestroyRequest{Ref: stranger})
	if updateErr == nil || createErr == nil || stopErr == nil || destroyErr == nil || g.gateway() != before {
		t.Errorf("a stranger got %v, %v, %v and %v, or ended the gateway", updateErr, createErr, stopErr, destroyErr)
	}
	narrow.Settings = sdk.Settings{"read_paths": []byte("7")}
	if _, err := g.Update(t.Context(), sdk.UpdateRequest{Ref: g.ref, Spec: narrow}); sdk.CodeOf(err) != sdk.CodeInvalid {
		t.Errorf("a bad update gave %v", err)
	}
	g.wantOpen()
}

func TestGatewayShowsNoSecret(t *testing.T) {
	g := newGated(t)
	for plugin := range g.plugins {
		if !bytes.Contains(must(os.ReadFile(fmt.Sprintf("/proc/%d/environ", plugin)))(t), []byte(secret)) {
			t.Fatal("the search does not find the secret where it is")
		}
	}
	folder := filepath.Join(g.home, "gateway", g.ref.ID)
	for _, path := range append(must(filepath.Glob(folder+"/*"))(t), fmt.Sprintf("/proc/%d/environ", g.gateway()), fmt.Sprintf("/proc/%d/cmdline", g.gateway())) {
		if must(os.Stat(path))(t).Mode().IsRegular() && bytes.Contains(must(os.ReadFile(path))(t), []byte(secret)) {
			t.Errorf("%s holds the secret", path)
		}
	}
	if mode := must(os.Stat(folder))(t).Mode(); mode != fs.ModeDir|0o700 {
		t.Errorf("the folder's mode is %s", mode)
	}
}

func TestCommandsOwnVariablesWin(t *testing.T) {
	g := newGated(t)
	check(t, must(g.Connect(t.Context(), g.ref))(t).SetSecrets(t.Context(), sdk.SetSecretsRequest{Secrets: map[string]string{"ALL_PROXY": "held"}}))
	_, got := g.exec(sdk.ExecRequest{
		Line: `echo $http_proxy $HTTPS_PROXY $NO_PROXY $no_proxy $ALL_PROXY $NODE_USE_ENV_PROXY`,
		Env:  map[string]string{"NO_PROXY": "mine"}, Secrets: []string{"ALL_PROXY"},
	})
	if want := fmt.Sprintf("http://%s http://%[1]s mine mine held 1\n", proxyAddress); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTunnelCarriesBothWaysPastAHalfClose(t *testing.T) {
	g := newGated(t)
	l := listenOutside(t)
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
			fmt.Fprint(conn, "after the end")
		}
	}()
	payload := "\x00" + strings.Repeat(rand.Text(), 1<<20) // many times any window
	code, got := g.exec(g.client(proxyAddress, strings.NewReader(fmt.Sprintf("CONNECT %s HTTP/1.1\r\n\r\n%s", l.Addr(), payload))))
	if _, body, _ := strings.Cut(got, "\r\n\r\n"); code != 0 || body != payload+"after the end" {
		t.Errorf("got exit %d and %d bytes, ending in %q", code, len(got), got[max(0, len(got)-80):])
	}
}

func TestListenWorksFromTheHost(t *testing.T) {
	g := newGated(t)
	listener := must(must(g.Connect(t.Context(), g.ref))(t).Listen(t.Context(), sdk.ListenRequest{Port: 7000}))(t)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
			_ = conn.CloseWrite()
		}
	}()
	if code, got := g.exec(g.client("127.0.0.1:7000", strings.NewReader("echo"))); code != 0 || got != "echo" {
		t.Errorf("got exit %d and %q", code, got)
	}
	must(g.Stop(t.Context(), g.ref))(t)
	if _, err := listener.Accept(); sdk.CodeOf(err) != sdk.CodeDied {
		t.Errorf("Accept in a stopped sandbox gave %v", err)
	}
}
