package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestPodThatCannotStartSaysWhy(t *testing.T) {
	s := newSite(t)
	s.make("/apis/node.k8s.io/v1/runtimeclasses", `{metadata: {name: `+s.namespace.Name+`}, handler: absent}`)
	for name, c := range map[string]struct {
		settings object
		code     sdk.Code
		words    string
	}{
		"image":           {object{"image": "sbx.test/absent", "pull": "never"}, sdk.CodeInvalid, "ErrImageNeverPull"},
		"image name":      {object{"image": "UPPER:case:twice"}, sdk.CodeInvalid, "InvalidImageName"},
		"node":            {object{"node_selector": object{"pool": "absent"}}, sdk.CodeInvalid, "didn't match Pod's node affinity/selector"},
		"room":            {object{"requests": object{"cpu": "5000"}}, sdk.CodeQuota, "Insufficient cpu"},
		"runtime class":   {object{"runtime_class": "absent"}, sdk.CodeInvalid, `RuntimeClass "absent" not found`},
		"runtime handler": {object{"runtime_class": s.namespace.Name}, sdk.CodeInvalid, `no runtime for "absent"`},
		"user":            {object{"user": "absent"}, sdk.CodeDied, `has no user "absent"`},
	} {
		t.Run(name, func(t *testing.T) { wantError(t, s.try(newRef(), s.spec(c.settings)), c.code, c.words) })
	}
	waiting := s.with(object{"schedule_timeout": time.Hour, "start_timeout": 3 * time.Second})
	wantError(t, waiting.try(newRef(), s.spec(object{"node_selector": object{"pool": "absent"}})), sdk.CodeInvalid, "start_timeout")
	if left := s.namespace.Pods(); len(left) > 0 {
		t.Errorf("left %v", left)
	}

	s.make("/api/v1/NS/resourcequotas", `{metadata: {name: none}, spec: {hard: {pods: "0"}}}`)
	eventually(t, "the quota to count", func() bool {
		quota := must(s.admin.core.Get().Namespace(s.namespace.Name).Resource("resourcequotas").Name("none").DoRaw(t.Context()))(t)
		return strings.Contains(string(quota), `"used":{"pods"`)
	})
	eventually(t, "the quota to refuse a pod", func() bool { return sdk.CodeOf(s.try(newRef(), s.spec(nil))) == sdk.CodeQuota })
}

func TestLogins(t *testing.T) {
	s := newSite(t)
	probe := func(s *site) error {
		_, err := s.Probe(t.Context())
		return err
	}
	scope := must(s.Probe(t.Context()))(t).Scope
	if got := must(s.with(object{"kubeconfig": s.at(s.newWire().address)}).Probe(t.Context()))(t).Scope; got != scope {
		t.Errorf("by another address the scope is %q, want %q", got, scope)
	}
	wantError(t, probe(s.with(object{"context": "absent"})), sdk.CodeInvalid, `"absent"`)
	wantError(t, probe(s.with(object{"kubeconfig": "/absent"})), sdk.CodeInvalid, "/absent")
	stale := s.kubeconfig(func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Token = "stale" })
	wantError(t, probe(s.with(object{"kubeconfig": stale})), sdk.CodeDenied, "log in again")
	_, err := s.with(object{"namespace": "default"}).List(t.Context(), sdk.ListRequest{Owner: "tests"})
	wantError(t, err, sdk.CodeDenied, "list pods in namespace default", "rbac.yaml")
}

// TestLoginFromInsideAPod gives the plugin what a kubelet would, in a mount
// namespace of its own: a service account's real token, and two variables.
func TestLoginFromInsideAPod(t *testing.T) {
	s := newSite(t)
	s.make("/apis/rbac.authorization.k8s.io/v1/NS/rolebindings", fmt.Sprintf(
		`{metadata: {name: account}, roleRef: {kind: Role, name: sbx}, subjects: [{kind: ServiceAccount, name: default, namespace: %s}]}`, s.namespace.Name))
	answer := must(s.admin.core.Post().Namespace(s.namespace.Name).Resource("serviceaccounts").Name("default").SubResource("token").
		SetHeader("Content-Type", "application/json").Body([]byte(`{"spec": {}}`)).DoRaw(t.Context()))(t)
	_, token, _ := strings.Cut(string(answer), `"token":"`)
	token, _, _ = strings.Cut(token, `"`)
	account := t.TempDir()
	for name, content := range map[string]string{"token": token, "ca.crt": string(s.admin.config.CAData), "namespace": s.namespace.Name} {
		check(t, os.WriteFile(filepath.Join(account, name), []byte(content), 0o600))
	}
	inside := s.launch(func() *exec.Cmd {
		const script = `mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io && cp -r "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@"`
		cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-c", script, account}, pluginCommand().Args...)...)
		cmd.Env = append(os.Environ(), "KUBECONFIG=", "HOME="+account, "KUBERNETES_SERVICE_HOST="+s.server().Hostname(), "KUBERNETES_SERVICE_PORT="+s.server().Port())
		return cmd
	}, nil)
	eventually(t, "the binding to count", func() bool {
		_, err := inside.Probe(t.Context())
		return sdk.CodeOf(err) != sdk.CodeDenied
	})
	b := inside.create(s.spec(nil))
	b.want("echo up", "up")
	if b.pod() == nil {
		t.Error("the pod is not in the account's namespace")
	}
}

// refuser fails every request, and gives no reason that the plugin knows.
type refuser struct{}

func (refuser) RoundTrip(*http.Request) (*http.Response, error) { return nil, errors.New("refused") }

func TestRefusedExecIsADeathOnlyIfThePodSaysSo(t *testing.T) {
	s := newSite(t)
	x := sandboxPodOf(s.create(s.spec(nil)).pod())
	// The other clients are built already, so this reaches only exec.
	s.admin.config.Wrap(func(http.RoundTripper) http.RoundTripper { return refuser{} })
	_, err := s.admin.relay(t.Context(), x, mainContainer)
	wantError(t, err, sdk.CodeUnavailable, "refused")

	s.namespace.DeletePods()
	check(t, s.admin.awaitExit(t.Context(), x, mainContainer))
	_, err = s.admin.relay(t.Context(), x, mainContainer)
	wantError(t, err, sdk.CodeDied, "is not running")
}

// tripwire calls a function for whatever is written to it.
type tripwire func()

func (trip tripwire) Write(p []byte) (int, error) {
	trip()
	return len(p), nil
}

func TestOutage(t *testing.T) {
	s := newSite(t)
	w := s.newWire()
	b := s.with(object{"kubeconfig": s.at(w.address)}).create(s.spec(nil))
	waited := make(chan error, 1)
	go func() {
		_, err := b.Wait(t.Context(), b.ref)
		waited <- err
	}()
	b.want("touch kept; sleep 1; ls", "kept")

	// A call that is under way, with a long outage and with a brief one.
	b.want("dd if=/dev/zero of=/tmp/large bs=1M seek=256 count=0 && echo made", "made")
	cutRead := func(cut func()) {
		t.Helper()
		err := b.runtime().ReadFile(t.Context(), sdk.ReadRequest{Path: "/tmp/large", To: tripwire(sync.OnceFunc(cut))})
		wantError(t, err, sdk.CodeUnavailable)
	}
	cutRead(func() { w.cut()() })
	eventually(t, "a new stream", func() bool { return b.runtime().MakeDir(t.Context(), sdk.PathRequest{Path: "."}) == nil })
	var mend func()
	cutRead(func() { mend = w.cut() })

	_, err := b.Inspect(t.Context(), b.ref)
	wantError(t, err, sdk.CodeUnavailable, w.address)
	_, err = b.List(t.Context(), sdk.ListRequest{Owner: b.ref.Owner})
	wantError(t, err, sdk.CodeUnavailable)
	_, err = b.runtime().Exec(t.Context(), sdk.ExecRequest{Line: "true"})
	wantError(t, err, sdk.CodeUnavailable)
	wantError(t, b.Destroy(t.Context(), sdk.DestroyRequest{Ref: b.ref}), sdk.CodeUnavailable)

	mend()
	b.want("ls", "kept")
	select {
	case err := <-waited:
		t.Fatalf("Wait did not survive the outage: %v", err)
	default:
	}
	s.namespace.DeletePods()
	if err := <-waited; err != nil {
		wantError(t, err, sdk.CodeNotFound)
	}
}
