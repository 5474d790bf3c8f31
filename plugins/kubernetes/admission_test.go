package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sbx-provisioner/sbx/sdk"
)

// distribution is an API server with no node, for what the rig's cluster does not do.
type distribution struct {
	release     string
	annotations map[string]string // of the namespace

	// admit may change a pod. It returns a refusal or a warning.
	admit func(*corev1.Pod) (refusal, warning string)

	// statuses are what a watched pod goes through.
	statuses []corev1.PodStatus

	mu   sync.Mutex
	pods []corev1.Pod
}

func (d *distribution) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	send := func(body any) { _ = json.NewEncoder(w).Encode(body) }
	refuse := func(code int32, reason metav1.StatusReason, message string) {
		w.WriteHeader(int(code))
		send(object{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
	}
	const pods = "/api/v1/namespaces/test/pods"
	named := slices.IndexFunc(d.pods, func(pod corev1.Pod) bool { return r.URL.Path == pods+"/"+pod.Name })
	switch {
	case r.URL.Path == "/version":
		send(object{"gitVersion": cmp.Or(d.release, "v1.34.0")})
	case r.URL.Path == "/api/v1/namespaces/test":
		send(corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "test", UID: "of-test", Annotations: d.annotations}})
	case r.URL.Path == pods && r.Method == http.MethodPost:
		var pod corev1.Pod
		_ = json.NewDecoder(r.Body).Decode(&pod)
		var refusal, warning string
		if d.admit != nil {
			refusal, warning = d.admit(&pod)
		}
		if refusal != "" {
			refuse(http.StatusForbidden, metav1.StatusReasonForbidden, refusal)
			return
		}
		if warning != "" {
			w.Header().Set("Warning", fmt.Sprintf("299 - %q", warning))
		}
		if pod.UID = types.UID(pod.Name); !r.URL.Query().Has("dryRun") {
			d.pods = append(d.pods, pod)
		}
		send(pod)
	case r.URL.Path == pods && r.URL.Query().Has("watch"):
		for _, status := range d.statuses {
			d.pods[0].Status = status
			send(object{"type": "MODIFIED", "object": d.pods[0]})
		}
	case r.URL.Path == pods:
		send(corev1.PodList{Items: d.pods})
	case named >= 0:
		send(d.pods[named])
		if r.Method == http.MethodDelete {
			d.pods = slices.Delete(d.pods, named, named+1)
		}
	default:
		refuse(http.StatusNotFound, metav1.StatusReasonNotFound, "not found")
	}
}

// testBackend is a backend in this process, at a distribution.
type testBackend struct {
	*testing.T
	b *backend
	c *cluster
}

func (d *distribution) testBackend(t *testing.T, settings object) testBackend {
	server := httptest.NewServer(d)
	t.Cleanup(server.Close)
	// A probe refuses a loopback address, so the server is the proxy for one that is never dialled.
	file := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, os.WriteFile(file, fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, namespace: test}}], clusters: [{name: c, cluster: {server: "http://192.0.2.1", proxy-url: %q}}]}`, server.URL), 0o600))
	settings["kubeconfig"] = file
	b := must(plugin{}.Configure(t.Context(), sdk.ConfigureRequest{Settings: must(sdk.EncodeSettings(settings))(t), Home: t.TempDir()}))(t).(*backend)
	return testBackend{t, b, must(b.cluster())(t)}
}

func (v testBackend) spec(settings object, limits sdk.Limits) sdk.Spec {
	return sdk.Spec{Settings: must(sdk.EncodeSettings(settings))(v), Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}, Limits: limits}}
}

func (v testBackend) review(spec sdk.Spec) (warnings string, err error) {
	review, err := v.b.Review(v.Context(), sdk.ReviewRequest{Spec: spec})
	return strings.Join(review.Warnings, "\n"), err
}

func (v testBackend) ensurePod(id string, spec sdk.Spec) (sandboxPod, error) {
	return v.c.ensurePod(v.Context(), sdk.Ref{ID: id, Owner: "tests"}, "", must(parseSpec(spec))(v))
}

// start waits for a new pod's first container.
func (v testBackend) start() error {
	_, err := v.b.awaitStart(v.Context(), v.c, must(v.ensurePod("box", v.spec(object{}, sdk.Limits{})))(v), receiverContainer, func(string) {})
	return err
}

func receiverIs(state corev1.ContainerState) corev1.PodStatus {
	return corev1.PodStatus{InitContainerStatuses: []corev1.ContainerStatus{{Name: receiverContainer, State: state}}}
}

func started() corev1.PodStatus {
	return receiverIs(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
}

func unscheduled() corev1.PodStatus {
	return corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "no nodes available to schedule pods"}}}
}

func TestTransientPullFailureIsRetried(t *testing.T) {
	const backOff = `Back-off pulling image "example.com/timeout:503"`
	for _, c := range []struct {
		reason, message string
		passes          bool
	}{
		{"ErrImagePull", "pull QPS exceeded", true},
		{"ErrImagePull", "unexpected status code: 429 Too Many Requests - Server message: toomanyrequests", true},
		{"ErrImagePull", "failed to do request: net/http: TLS handshake timeout", true},
		{"ErrImagePull", "unexpected status from HEAD request: 503 Service Unavailable", true},
		{"RegistryUnavailable", "image pull failed because the registry is unavailable", true},
		{"ImagePullBackOff", backOff, true},
		{"ImagePullBackOff", backOff + ": ErrImagePull: pull QPS exceeded", true},
		{"ImagePullBackOff", backOff + ": ErrImagePull: example.com/timeout:503: not found", false},
		{"ErrImagePull", "pull access denied, repository does not exist or may require authorization", false},
		{"ErrImagePull", "dial tcp: lookup example.com: no such host", false},
	} {
		t.Run(c.message, func(t *testing.T) {
			waiting := receiverIs(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: c.reason, Message: c.message}})
			if err := (&distribution{statuses: []corev1.PodStatus{waiting, started()}}).testBackend(t, object{}).start(); c.passes {
				check(t, err)
			} else {
				wantError(t, err, sdk.CodeInvalid, c.message, "pull_secrets")
			}
		})
	}
	waiting := receiverIs(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "pull QPS exceeded"}})
	endless := (&distribution{statuses: []corev1.PodStatus{waiting}}).testBackend(t, object{"start_timeout": time.Second})
	wantError(t, endless.start(), sdk.CodeInvalid, "pull QPS exceeded", "start_timeout")
}

func TestOpenShiftGetsAUserOfItsRange(t *testing.T) {
	var probed bool
	d := &distribution{annotations: map[string]string{"openshift.io/sa.scc.uid-range": "1000680000/10000"}, admit: func(pod *corev1.Pod) (string, string) {
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if uid := c.SecurityContext.RunAsUser; uid != nil && (*uid < 1000680000 || *uid > 1000689999) {
				return fmt.Sprintf("unable to validate against any security context constraint: [provider restricted-v2: .containers[0].runAsUser: Invalid value: %d: must be in the ranges: [1000680000, 1000689999]]", *uid), ""
			}
		}
		probed = probed || refOf(pod).Owner == probeOwner
		return "", ""
	}, statuses: []corev1.PodStatus{unscheduled()}}
	v := d.testBackend(t, object{"network_probe": object{}})
	for _, settings := range []object{{}, {"run_as": "1000"}} {
		_, err := v.review(v.spec(settings, sdk.Limits{}))
		wantError(t, err, sdk.CodeDenied, `run_as = "1000680000"`)
	}
	must(v.review(v.spec(object{"run_as": "1000680000"}, sdk.Limits{})))(t)
	if wantError(t, v.b.probeNetwork(t.Context(), v.c), sdk.CodeInvalid, "no node"); !probed {
		t.Error("the probe's pod was not admitted")
	}
}

// The VPC CNI gives no policy to a pod that has no owner, and one set of rules
// to all whose names agree up to the last hyphen.
func TestEKSCanGiveEachPodItsOwnPolicy(t *testing.T) {
	d := &distribution{release: "v1.33.4-eks-e386d34"}
	v := d.testBackend(t, object{})
	spec, groups := v.spec(object{}, sdk.Limits{}), map[string]bool{}
	d.pods = append(d.pods, *must(parseSpec(spec))(t).pod(sdk.Ref{ID: "older", Owner: "tests"}, ""))
	for _, id := range []string{"one", "two", "one"} {
		x := must(v.ensurePod(id, spec))(t)
		if owners := x.OwnerReferences; len(owners) != 1 || owners[0].UID != "of-test" {
			t.Errorf("pod %s has the owners %v, want its namespace", x.Name, owners)
		}
		groups[x.Name[:strings.LastIndex(x.Name, "-")]] = true
	}
	if len(groups) != 2 || len(d.pods) != 3 {
		t.Errorf("got the groups %v and %d pods, want two and three", groups, len(d.pods))
	}
	for _, id := range []string{"older", "one", "two"} {
		must(v.b.Inspect(t.Context(), sdk.Ref{ID: id, Owner: "tests"}))(t)
	}
}

// autopilot fills in requests, makes limits equal to them, and has a pod's
// first container make up its least memory.
func autopilot(pod *corev1.Pod) (refusal, warning string) {
	pod.Annotations["autopilot.gke.io/warden-version"] = "33.33.0"
	var memory, storage resource.Quantity
	for i := range pod.Spec.Containers {
		r := &pod.Spec.Containers[i].Resources
		all := corev1.ResourceList{}
		for name, usual := range map[corev1.ResourceName]string{corev1.ResourceCPU: "500m", corev1.ResourceMemory: "2Gi", corev1.ResourceEphemeralStorage: "1Gi"} {
			all[name] = cmp.Or(r.Requests[name], r.Limits[name], resource.MustParse(usual))
		}
		r.Requests, r.Limits = all, all
		memory.Add(all[corev1.ResourceMemory])
		storage.Add(all[corev1.ResourceEphemeralStorage])
	}
	if storage.Value() > 10<<30 {
		return "Total ephemeral-storage requested by containers is higher than the Autopilot maximum of '10Gi'", ""
	}
	if first, lacking := pod.Spec.Containers[0].Resources.Limits, 512<<20-memory.Value(); lacking > 0 {
		first[corev1.ResourceMemory] = *resource.NewQuantity(first.Memory().Value()+lacking, resource.BinarySI)
	}
	return "", "autopilot-default-resources-mutator: adjusted resources"
}

func TestAutopilotsChangesAreSeen(t *testing.T) {
	d := &distribution{admit: autopilot}
	v := d.testBackend(t, object{})
	small := v.spec(object{}, sdk.Limits{CPU: 1, Memory: 128 << 20})
	_, err := v.review(small)
	wantError(t, err, sdk.CodeUnsupported, "limits.memory", "128Mi")
	_, err = v.ensurePod("small", small)
	wantError(t, err, sdk.CodeUnsupported, "limits.memory")

	warnings := must(v.review(v.spec(object{"requests": object{"cpu": "250m", "ephemeral-storage": "2Gi"}}, sdk.Limits{CPU: 1})))(t)
	for _, want := range []string{"cpu to 250m", "memory to 2Gi", "ephemeral-storage to 2Gi", "adjusted resources"} {
		if !strings.Contains(warnings, want) {
			t.Errorf("got the warnings %q, want %q", warnings, want)
		}
	}
	x := must(v.ensurePod("box", v.spec(object{}, sdk.Limits{CPU: 1, Memory: 1 << 30})))(t)
	if room := x.Spec.Containers[0].Resources.Limits.StorageEphemeral(); room.Value() < 9<<30 || len(d.pods) != 1 {
		t.Errorf("there are %d pods, and the sandbox's is evicted past %s", len(d.pods), room)
	}
	if warnings := must((&distribution{}).testBackend(t, object{}).review(small))(t); warnings != "" {
		t.Errorf("a cluster that changes nothing gives the warnings %q", warnings)
	}
}

func TestAutopilotIsGivenTimeToAddANode(t *testing.T) {
	cold := []corev1.PodStatus{unscheduled(), started()}
	check(t, (&distribution{admit: autopilot, statuses: cold}).testBackend(t, object{}).start())
	wantError(t, (&distribution{statuses: cold}).testBackend(t, object{}).start(), sdk.CodeInvalid, "schedule_timeout")

	// A probe cannot wait that long, and leaves the proof to each sandbox.
	v := (&distribution{admit: autopilot, statuses: cold[:1]}).testBackend(t, object{"network_probe": object{}})
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if support := v.b.closedNetwork(ctx, v.c, "scope"); !support.Available || !strings.Contains(support.Detail, "did not finish") {
		t.Errorf("got %+v", support)
	}
	if kept, _ := os.ReadDir(filepath.Join(v.b.home, pluginName)); len(kept) > 0 {
		t.Errorf("cached the result %v", kept)
	}
}
