package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

func TestSettingsReachThePod(t *testing.T) {
	s := newSite(t)
	class := s.namespace.Name
	s.make("/apis/node.k8s.io/v1/runtimeclasses", `{metadata: {name: `+class+`}, handler: runc}`)
	spec := s.spec(object{
		"user": "1234", "shell": []string{"/bin/env", "MARK=$(HOSTNAME)$$", "sh", "-c"}, "runtime_class": class, "pull": "never",
		"node_selector": object{"kubernetes.io/os": "linux"}, "pull_secrets": []string{"login"}, "requests": object{"cpu": "10m"},
		"tolerations": []object{{"key": "sandboxes"}, {"key": "team", "value": "a", "effect": "NoSchedule"}},
	})
	spec.Policy.Limits, spec.Lifetime.TTL = sdk.Limits{CPU: 1.5, Memory: 256 << 20}, time.Hour
	b := s.create(spec)
	b.want(`id -u; echo "$MARK" $HOME; touch mine ~/mine && echo wrote; grep NoNewPrivs /proc/self/status`, "1234 $(HOSTNAME)$$ /home/sbx wrote NoNewPrivs: 1")

	pod := b.pod().Spec
	main, first, second := pod.Containers[0], pod.Tolerations[0], pod.Tolerations[1]
	got := fmt.Sprintln(*pod.RuntimeClassName, pod.NodeSelector, pod.ImagePullSecrets, main.ImagePullPolicy,
		main.Resources.Limits.Cpu(), main.Resources.Limits.Memory(), main.Resources.Requests.Cpu(), first.Key, first.Operator, second.Value, second.Effect)
	if want := class + " map[kubernetes.io/os:linux] [{login}] Never 1500m 256Mi 10m sandboxes Exists a NoSchedule\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}

	wantDeadline := func() {
		t.Helper()
		pod, info := b.pod(), must(b.Inspect(t.Context(), b.ref))(t)
		deadline := pod.Status.StartTime.Add(time.Duration(*pod.Spec.ActiveDeadlineSeconds) * time.Second)
		if want := info.CreatedAt.Add(spec.Lifetime.TTL + keepFilesFor); deadline.Sub(want).Abs() > time.Second {
			t.Errorf("the pod's deadline is %s, want %s", deadline, want)
		}
	}
	wantDeadline()
	spec.Lifetime.TTL /= 2
	b.update(spec)
	wantDeadline()
}

func TestImageGivesItsUserAndVariables(t *testing.T) {
	s := newSite(t)
	// The rig's images name neither, so the pod supplies what an image would.
	ref, spec := newRef(), s.spec(nil)
	pod := must(parseSpec(spec))(t).pod(ref, "")
	pod.Spec.InitContainers[0].SecurityContext.RunAsUser, pod.Spec.InitContainers[0].SecurityContext.RunAsGroup = new(int64(1234)), new(int64(99))
	pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: "FROM_IMAGE", Value: "yes"})
	must(s.admin.pods.Create(t.Context(), pod, metav1.CreateOptions{}))(t)

	// That is also what a plugin leaves if it is killed at once.
	if half := must(s.Inspect(t.Context(), ref))(t); half.Status == sdk.StatusRunning {
		t.Errorf("a pod with no guest is %s", half.Status)
	}
	check(t, s.try(ref, spec))
	sandbox{s, ref}.want(`id -u; id -g; echo $FROM_IMAGE; env | grep -c 'SBX_GUEST_CONFIG\|GOMAXPROCS'`, "1234 99 yes 0")
}

func TestImageWithNoShellNeedsAHelper(t *testing.T) {
	s := newSite(t)
	wantError(t, s.try(newRef(), s.spec(object{"image": rig.Empty})), sdk.CodeInvalid, "/bin/sh", "helper_image")
	b := s.create(s.spec(object{"image": rig.Empty, "helper_image": rig.Busybox}))
	if result := must(b.runtime().Exec(t.Context(), sdk.ExecRequest{Argv: guestCommand(subcommand.CheckArgs())}))(t); result.ExitCode != 0 {
		t.Errorf("a command ended with %d", result.ExitCode)
	}
}

func TestRestrictedNamespaceNeedsRunAs(t *testing.T) {
	s := newSite(t)
	label := `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`
	check(t, s.admin.core.Patch(types.MergePatchType).Resource("namespaces").Name(s.namespace.Name).Body([]byte(label)).Do(t.Context()).Error())
	var err error
	eventually(t, "admission to see the label", func() bool {
		_, err = s.Review(t.Context(), sdk.ReviewRequest{Spec: s.spec(nil)})
		return err != nil
	})
	wantError(t, err, sdk.CodeDenied, "PodSecurity", "run_as")

	spec := s.spec(object{"run_as": "1000:100"})
	spec.Policy.Level = sdk.LevelWorkspaceWrite
	b := s.create(spec)
	b.want(`id -u; id -g; stat -c %u .; touch kept ~/mine /tmp/mine && echo wrote; grep CapBnd /proc/self/status`, "1000 100 1000 wrote CapBnd: 0000000000000000")
	spec.Policy.Level = sdk.LevelReadOnly
	b.update(spec)
	b.want(`touch new || ls`, "kept")
}

func TestPodLearnsNothingOfItsNamespace(t *testing.T) {
	s := newSite(t)
	s.make("/api/v1/NS/services", `{metadata: {name: neighbour}, spec: {ports: [{port: 80}]}}`)
	const look = `test -s /var/run/secrets/kubernetes.io/serviceaccount/token && echo token; env | grep -q ^NEIGHBOUR_ && echo link; echo end`
	b := s.create(s.spec(nil))
	b.want(look, "end")

	control := sandbox{s, newRef()}
	pod := must(parseSpec(s.spec(nil)))(t).pod(control.ref, "")
	pod.Spec.AutomountServiceAccountToken, pod.Spec.EnableServiceLinks = nil, nil
	must(s.admin.pods.Create(t.Context(), pod, metav1.CreateOptions{}))(t)
	check(t, s.try(control.ref, s.spec(nil)))
	control.want(look, "token link end")
}

func TestSealedSandbox(t *testing.T) {
	s := newSite(t)
	spec := s.spec(nil)
	spec.Policy.Level = sdk.LevelWorkspaceWrite
	b := s.create(spec)
	other := sandbox{s.with(nil), b.ref}
	const write = `for path in . /proc/[0-9]*/root/workspace /proc/[0-9]*/cwd; do touch $path/new && echo wrote && break; done; echo end`
	other.want(write, "wrote end")

	spec.Policy.Level = sdk.LevelReadOnly
	b.update(spec)
	b.update(spec)
	b.want(write, "end")
	b.want(`find /.sbx -type s`, privatePath+socketName)
	// A process that was connected before loses the writable container too.
	eventually(t, "the other plugin to connect again", func() bool {
		_, err := other.runtime().Exec(t.Context(), sdk.ExecRequest{Line: "true"})
		return err == nil
	})
	other.want(write, "end")

	spec.Lifetime.KeepAlive = 2 * time.Second
	b.update(spec)
	eventually(t, "the sandbox to end", func() bool { return sandboxPodOf(b.pod()).state(mainContainer).Terminated != nil })
	if got := must(b.Inspect(t.Context(), b.ref))(t); got.Cause != sdk.CauseExpired {
		t.Errorf("got %+v, want it expired", got)
	}
	if garbage := must(b.Collect(t.Context(), sdk.CollectRequest{Owner: "another"}))(t); len(garbage.Sandboxes) != 1 {
		t.Errorf("got the garbage %v, want the expired sandbox", garbage)
	}
}

func TestWorkOutlastsTheGuestUnlessItIsThrownAway(t *testing.T) {
	s := newSite(t)
	spec := s.spec(object{"user": "nobody"})
	spec.Policy.Limits = sdk.Limits{Memory: 64 << 20}
	kept, throwaway := s.create(spec), sandbox{s, newRef()}
	must(s.Create(t.Context(), sdk.CreateRequest{Ref: throwaway.ref, Spec: spec, Throwaway: true}))(t)
	kept.want(`printf work >file; touch closed; chmod 0 closed`, "")
	for _, b := range []sandbox{kept, throwaway} {
		_, _ = b.runtime().Exec(t.Context(), sdk.ExecRequest{Line: fmt.Sprintf("kill -%d 1", stopSignal), User: "root"}) // it ends its own guest
	}
	eventually(t, "the throwaway's pod to end", func() bool { return sandboxPodOf(throwaway.pod()).finished() })
	_, err := s.ConnectFiles(t.Context(), throwaway.ref)
	wantError(t, err, sdk.CodeDied)

	eventually(t, "the services' container to end", func() bool { return sandboxPodOf(kept.pod()).state(anchorContainer).Terminated != nil })
	files := must(s.ConnectFiles(t.Context(), kept.ref))(t)
	defer files.Close()
	var content strings.Builder
	if err := files.ReadFile(t.Context(), sdk.ReadRequest{Path: "file", To: &content}); err != nil || content.String() != "work" {
		t.Errorf("read %q: %v", content.String(), err)
	}
	wantError(t, files.ReadFile(t.Context(), sdk.ReadRequest{Path: "closed", To: &content}), sdk.CodeDenied)
}

// That is what sbx does to copy a first file into a readonly sandbox.
func TestReadOnlyFromTheStartIsSealedAgain(t *testing.T) {
	s := newSite(t)
	sealed, open := s.spec(nil), s.spec(nil)
	sealed.Policy.Level, open.Policy.Level = sdk.LevelReadOnly, sdk.LevelWorkspaceWrite
	b := s.create(sealed)
	b.want(`touch early || echo refused`, "refused")
	b.update(open)
	b.want(`touch kept && echo wrote`, "wrote")
	b.update(sealed)
	b.want(`touch late || ls; find /.sbx -type s`, "kept "+privatePath+socketName)

	sealed.Lifetime.KeepAlive = 2 * time.Second
	idle := s.create(sealed)
	eventually(t, "an idle pod to end", func() bool { return sandboxPodOf(idle.pod()).state(mainContainer).Terminated != nil })
	if got := must(idle.Inspect(t.Context(), idle.ref))(t); got.Cause != sdk.CauseExpired {
		t.Errorf("got %+v, want it expired", got)
	}
}

func TestServiceIsAContainer(t *testing.T) {
	s := newSite(t)
	b := s.create(s.spec(nil))
	runtime, ctx := b.runtime(), t.Context()
	const script = `trap 'exit 7' TERM; printf x >>/data/runs; echo "$PASSWORD $0 $(cat /data/runs)" >/data/page; cat /data/page; httpd -p 127.0.0.1:8080 -h /data; sleep 1000 & wait`
	req := sdk.ServiceRequest{Name: "web", Revision: "$1", Image: sdk.ServiceImage{
		Name: rig.Busybox, Args: []string{"sh", "-c", script, "$(hunter2)"}, Env: map[string]string{"PASSWORD": "hunter2"}, Data: "/data",
	}}
	status := func() string { return strings.TrimSpace(fmt.Sprint(must(runtime.Services(ctx))(t))) }
	start := func(runs string) {
		t.Helper()
		check(t, runtime.StartService(ctx, req))
		b.want(`for i in $(seq 300); do wget -qO- 127.0.0.1:8080/page && break; sleep 0.1; done`, "hunter2 $(hunter2) "+runs)
	}
	start("x")
	// A plugin that is killed just as a container starts leaves its Secret.
	x := sandboxPodOf(b.pod())
	s.make("/api/v1/NS/secrets", `{metadata: {name: `+x.secretName(x.services()[0].Name)+`}}`)
	start("xx")
	check(t, runtime.StopService(ctx, sdk.StopServiceRequest{Name: "web"}))
	if got, want := status(), "[{web $1 false 7 hunter2 $(hunter2) xx\n}]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	b.want(`wget -qO- 127.0.0.1:8080/page || echo down`, "down")
	check(t, runtime.StopService(ctx, sdk.StopServiceRequest{Name: "web", Remove: true}))
	start("x")
	check(t, runtime.KillAll(ctx))
	if got := status(); !strings.Contains(got, " false ") {
		t.Errorf("after KillAll got %q", got)
	}

	req.Settings = must(sdk.EncodeSettings(object{"image": "sbx.test/absent", "pull": "never"}))(t)
	wantError(t, runtime.StartService(ctx, req), sdk.CodeInvalid, "ErrImageNeverPull")
	pod := string(must(json.Marshal(b.pod()))(t))
	secrets := string(must(s.admin.core.Get().Namespace(s.namespace.Name).Resource("secrets").DoRaw(ctx))(t))
	if strings.Contains(pod, "hunter2") || !strings.Contains(pod, "SBX_ARG_3") || strings.Contains(secrets, b.ref.ID) {
		t.Errorf("the password is still written down, in\n%s\nor\n%s", pod, secrets)
	}
}
