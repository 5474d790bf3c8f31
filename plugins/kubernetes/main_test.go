package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

const serveWord = "__serve"

// programs holds a copy of the test's executable, which is the plugin when given
// serveWord, with the guest beside it as in a release.
var programs string

var buildPrograms = sync.OnceValue(func() error {
	own, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	build := exec.Command("go", "build", "-ldflags=-s", "-o", filepath.Join(programs, "sbx-guest-linux-"+runtime.GOARCH), "./cmd/sbx-guest")
	build.Dir, build.Env = "../..", append(os.Environ(), "CGO_ENABLED=0")
	// While the copy is open for writing, a fork elsewhere would keep it from being run.
	write := exec.Command("sh", "-c", `cat >"$0" && chmod 755 "$0"`, filepath.Join(programs, "plugin"))
	write.Stdin = bytes.NewReader(own)
	for _, cmd := range []*exec.Cmd{build, write} {
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
	}
	return nil
})

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], "__") {
		main()
	}
	var err error
	if programs, err = os.MkdirTemp("", "sbx-"); err != nil {
		panic(err)
	}
	m.Run()
	_ = os.RemoveAll(programs)
}

func pluginCommand() *exec.Cmd { return exec.Command(filepath.Join(programs, "plugin"), serveWord) }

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

func wantError(t testing.TB, err error, code sdk.Code, words ...string) {
	t.Helper()
	for _, word := range append(words, "") {
		if sdk.CodeOf(err) != code || !strings.Contains(err.Error(), word) {
			t.Fatalf("got %q (%v), want %q and %q", sdk.CodeOf(err), err, code, word)
		}
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// site is a test's own namespace, with a plugin that has only the Role's rights.
type site struct {
	*testing.T
	sdk.ClientBackend
	namespace *rig.Namespace
	admin     *cluster
	node      string
	home      string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	shared, namespace := rig.Kubernetes(t), rig.OwnNamespace(t)
	check(t, buildPrograms())
	s := &site{T: t, namespace: namespace, node: shared.HostAddress, home: t.TempDir()}
	s.admin = must(backendSettings{Kubeconfig: shared.AdminKubeconfig, Namespace: namespace.Name}.login())(t)
	return s.with(nil)
}

// with starts another plugin, with more settings.
func (s *site) with(settings object) *site { return s.launch(pluginCommand, s.settings(settings)) }

func (s *site) settings(more object) sdk.Settings {
	settings := object{"kubeconfig": s.namespace.Kubeconfig}
	maps.Copy(settings, more)
	return must(sdk.EncodeSettings(settings))(s)
}

func (s site) launch(command func() *exec.Cmd, settings sdk.Settings) *site {
	client := must(sdk.Launch(s.Context(), sdk.LaunchOptions{Name: pluginName, Command: command}))(s.T)
	s.Cleanup(client.Close)
	s.ClientBackend = must(client.Configure(s.Context(), sdk.ConfigureRequest{Settings: settings, Home: s.home}))(s.T).(sdk.ClientBackend)
	return &s
}

// kubeconfig writes a changed copy of the site's.
func (s *site) kubeconfig(change func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) string {
	config, file := must(clientcmd.LoadFromFile(s.namespace.Kubeconfig))(s), filepath.Join(s.TempDir(), "kubeconfig")
	current := config.Contexts[config.CurrentContext]
	change(config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo])
	check(s, clientcmd.WriteToFile(*config, file))
	return file
}

func (s *site) server() *url.URL { return must(url.Parse(s.admin.config.Host))(s) }

// at is a kubeconfig that reaches the same API server by another address.
func (s *site) at(address string) string {
	return s.kubeconfig(func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		c.Server, c.TLSServerName = "https://"+address, s.server().Hostname()
	})
}

// make creates an object as the administrator.
func (s *site) make(path, manifest string) {
	s.Helper()
	check(s, s.admin.core.Post().AbsPath(strings.ReplaceAll(path, "NS", "namespaces/"+s.namespace.Name)).SetHeader("Content-Type", "application/yaml").Body([]byte(manifest)).Do(s.Context()).Error())
}

func (s *site) spec(settings object) sdk.Spec {
	all := object{"image": rig.Busybox}
	maps.Copy(all, settings)
	return sdk.Spec{Settings: must(sdk.EncodeSettings(all))(s), Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}}
}

func newRef() sdk.Ref { return sdk.Ref{ID: randomID("test"), Owner: "tests"} }

func (s *site) try(ref sdk.Ref, spec sdk.Spec) error {
	_, err := s.Create(s.Context(), sdk.CreateRequest{Ref: ref, Spec: spec})
	return err
}

type sandbox struct {
	*site
	ref sdk.Ref
}

func (s *site) create(spec sdk.Spec) sandbox {
	s.Helper()
	b := sandbox{s, newRef()}
	check(s, s.try(b.ref, spec))
	return b
}

func (b sandbox) runtime() sdk.Runtime {
	b.Helper()
	runtime := must(b.Connect(b.Context(), b.ref))(b)
	b.Cleanup(func() { _ = runtime.Close() })
	return runtime
}

func (b sandbox) want(line, want string) {
	b.Helper()
	var stdout, stderr strings.Builder
	must(b.runtime().Exec(b.Context(), sdk.ExecRequest{Line: line, Stdout: &stdout, Stderr: &stderr}))(b)
	if got := strings.Join(strings.Fields(stdout.String()), " "); got != want {
		b.Errorf("%s: got %q (%s), want %q", line, got, stderr.String(), want)
	}
}

func (b sandbox) update(spec sdk.Spec) {
	b.Helper()
	must(b.Update(b.Context(), sdk.UpdateRequest{Ref: b.ref, Spec: spec}))(b)
}

func (b sandbox) pod() *corev1.Pod { return must(b.admin.get(b.Context(), podName(b.ref.ID)))(b) }

// wire carries TCP to the API server, until it is cut.
type wire struct {
	address string

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (s *site) newWire() *wire {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0"))(s), s.server().Host
	w := &wire{address: listener.Addr().String()}
	context.AfterFunc(s.Context(), func() { _ = listener.Close() })
	carry := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			w.mu.Lock()
			if w.down {
				_ = near.Close()
			} else if far, err := net.Dial("tcp", server); err == nil {
				w.conns = append(w.conns, near, far)
				go carry(near, far)
				go carry(far, near)
			}
			w.mu.Unlock()
		}
	}()
	return w
}

func (w *wire) cut() (mend func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		_ = conn.Close()
	}
	w.down, w.conns = true, nil
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.down = false
	}
}
