package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// box is a sandbox's pod, as it was when it was read.
type box struct {
	*corev1.Pod
	spec spec
}

func boxOf(pod *corev1.Pod) box {
	x := box{Pod: pod}
	_ = json.Unmarshal([]byte(pod.Annotations[noteSpec]), &x.spec) // report tells of one that is damaged
	return x
}

func (x box) ref() sdk.Ref   { return refOf(x.Pod) }
func (x box) active() string { return x.spec.activeContainer() }
func (x box) ready() bool    { return x.Annotations[noteReady] != "" }

// isOf is false for a pod that only copies a sandbox's labels.
func isOf(pod *corev1.Pod, ref sdk.Ref) bool {
	return pod != nil && pod.Name == podName(ref.ID) && refOf(pod) == sdk.Ref{ID: ref.ID, Owner: ref.Owner}
}

func (x box) state(container string) corev1.ContainerState {
	for _, status := range slices.Concat(x.Status.InitContainerStatuses, x.Status.ContainerStatuses, x.Status.EphemeralContainerStatuses) {
		if status.Name == container {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

// ending says why no command can ever run in the pod again. The detail is
// empty if one may.
func (x box) ending() (cause sdk.Cause, detail string) {
	if x.DeletionTimestamp != nil {
		return sdk.CauseRequested, "its pod is being deleted"
	}
	if x.Status.Reason == "DeadlineExceeded" {
		return sdk.CauseExpired, "its ttl is over"
	}
	finished := x.Status.Phase == corev1.PodFailed || x.Status.Phase == corev1.PodSucceeded
	if finished && x.Status.Reason != "" {
		return "", x.Status.Reason + ": " + printable(x.Status.Message) // the kubelet's, such as an eviction
	}
	for _, name := range []string{receiverContainer, userContainer, x.active(), mainContainer} {
		switch end := x.state(name).Terminated; {
		case end == nil, end.ExitCode == 0 && (name == receiverContainer || name == userContainer):
		case end.ExitCode == guest.ExitExpired:
			return sdk.CauseExpired, "its lifetime is over"
		case end.Reason == "OOMKilled":
			return sdk.CauseOutOfMemory, "container " + name + " ran out of memory"
		default:
			return sdk.CauseCrashed, strings.TrimSuffix(fmt.Sprintf("container %s ended with status %d: %s", name, end.ExitCode, printable(end.Message)), ": ")
		}
	}
	if finished {
		return "", "its pod has ended"
	}
	return "", ""
}

// printable makes one short line of text that a sandbox may have written.
func printable(text string) string {
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return r <= ' ' || r >= 0x7f && r <= 0x9f })
	return fmt.Sprintf("%.1000s", strings.Join(words, " "))
}

func (x box) report() sdk.Sandbox {
	s := sdk.Sandbox{ID: x.ref().ID, BackendID: x.Name, Status: sdk.StatusFailed, CreatedAt: x.CreationTimestamp.Time}
	_, s.WorkspacePath = x.spec.workspace()
	switch s.Cause, s.Detail = x.ending(); {
	case s.Detail != "":
	case x.spec.Policy.Level == "":
		s.Detail = "its pod's annotation " + noteSpec + " is damaged"
	case !x.ready():
		s.Detail = "its creation has not finished"
	default:
		s.Status, s.CreatedAt, s.ExpiresAt = sdk.StatusRunning, x.spec.Created, x.spec.expiry().At
	}
	return s
}

func errNoSandbox(ref sdk.Ref) error {
	return sdk.Errorf(sdk.CodeNotFound, "the namespace has no pod for sandbox %s", ref.ID)
}

// get returns nil if there is no such pod.
func (c *cluster) get(ctx context.Context, name string) (*corev1.Pod, error) {
	pod, err := c.pods.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		pod = nil
	}
	if isMissing(err) {
		err = nil
	}
	return pod, c.failed(err, "get", "pods")
}

func (b *backend) find(ctx context.Context, ref sdk.Ref) (*cluster, box, error) {
	c, err := b.cluster()
	if err != nil {
		return nil, box{}, err
	}
	pod, err := c.get(ctx, podName(ref.ID))
	if err != nil || !isOf(pod, ref) {
		return nil, box{}, cmp.Or(err, errNoSandbox(ref))
	}
	return c, boxOf(pod), nil
}

func (x box) errUnlessRunning() error {
	if s := x.report(); s.Status != sdk.StatusRunning {
		return sdk.Errorf(sdk.CodeDied, "sandbox %s is not running: %s", s.ID, s.Detail)
	}
	return nil
}

func (b *backend) findRunning(ctx context.Context, ref sdk.Ref) (*cluster, box, error) {
	c, x, err := b.find(ctx, ref)
	switch {
	case sdk.CodeOf(err) == sdk.CodeNotFound:
		err = sdk.Errorf(sdk.CodeDied, "%w", err)
	case err == nil:
		err = x.errUnlessRunning()
	}
	return c, x, err
}

// object is part of a patch.
type object = map[string]any

// patch changes this pod, and no later one of its name. A nil note is removed.
func (c *cluster) patch(ctx context.Context, x box, notes, podSpec object) (box, error) {
	change := object{"metadata": object{"uid": x.UID, "annotations": notes}}
	if podSpec != nil {
		change["spec"] = podSpec
	}
	encoded, _ := json.Marshal(change) // strings and numbers always encode
	pod, err := c.pods.Patch(ctx, x.Name, types.MergePatchType, encoded, metav1.PatchOptions{})
	if err != nil {
		return x, c.failed(err, "patch", "pods")
	}
	return boxOf(pod), nil
}

// record writes a spec on a running pod, which then counts as ready.
func (c *cluster) record(ctx context.Context, x box, s spec) (box, error) {
	change := object{}
	deadline, old := s.deadlineSeconds(cmp.Or(x.Status.StartTime, &x.CreationTimestamp).Time), x.Spec.ActiveDeadlineSeconds
	if deadline != nil && (old == nil || *deadline < *old) {
		change["activeDeadlineSeconds"] = deadline
	}
	return c.patch(ctx, x, object{noteSpec: s.encode(), noteReady: "true"}, change)
}

func (b *backend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	c, x, err := b.find(ctx, ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	return b.describe(ctx, c, x), nil
}

// describe adds to a report what only the guest knows.
func (b *backend) describe(ctx context.Context, c *cluster, x box) sdk.Sandbox {
	s := x.report()
	if s.Status == sdk.StatusRunning {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		s.ExpiresAt = x.spec.expiry().Deadline(ctx, func() (sdk.Guest, error) { return b.guestOf(ctx, c, x) })
	}
	return s
}

func (b *backend) list(ctx context.Context, selector string) (boxes []box, err error) {
	c, err := b.cluster()
	if err != nil {
		return nil, err
	}
	pods, err := c.pods.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, c.failed(err, "list", "pods")
	}
	for i := range pods.Items {
		if pod := &pods.Items[i]; isOf(pod, refOf(pod)) {
			boxes = append(boxes, boxOf(pod))
		}
	}
	return boxes, nil
}

// List is one call, so its times of expiry leave out keep_alive.
func (b *backend) List(ctx context.Context, req sdk.ListRequest) (sandboxes []sdk.Sandbox, err error) {
	boxes, err := b.list(ctx, labelOwner+"="+req.Owner)
	for _, x := range boxes {
		sandboxes = append(sandboxes, x.report())
	}
	return sandboxes, err
}

func (b *backend) Wait(ctx context.Context, ref sdk.Ref) (last sdk.Sandbox, err error) {
	c, err := b.cluster()
	if err != nil {
		return last, err
	}
	err = c.await(ctx, podName(ref.ID), func(pod *corev1.Pod) (bool, error) {
		if !isOf(pod, ref) {
			return false, errNoSandbox(ref)
		}
		last = boxOf(pod).report()
		return last.Status != sdk.StatusRunning, nil
	})
	return last, err
}

// Collect finds pods that have ended, which a cluster keeps until it has thousands.
func (b *backend) Collect(ctx context.Context, req sdk.CollectRequest) (garbage sdk.Garbage, err error) {
	boxes, err := b.list(ctx, labelOwner)
	for _, x := range boxes {
		cause, detail := x.ending()
		own := x.ref().Owner == req.Owner
		abandoned := detail != "" && !x.ready() && time.Since(x.CreationTimestamp.Time) >= req.Grace
		if !own && cause == sdk.CauseExpired || abandoned && (own || x.ref().Owner == probeOwner) {
			garbage.Sandboxes = append(garbage.Sandboxes, x.ref())
		}
	}
	return garbage, err
}
