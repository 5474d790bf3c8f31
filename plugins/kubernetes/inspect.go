package main

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx-provisioner/sbx/sdk"
)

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
	return pod, c.wrap(err, "get", "pods")
}

// podOf returns the pod that has a sandbox's name, whoever owns it, or nil.
func (c *cluster) podOf(ctx context.Context, id string) (*corev1.Pod, error) {
	pod, err := c.get(ctx, podName(id))
	if pod != nil || err != nil {
		return pod, err
	}
	if pod, err = c.get(ctx, eksPodName(id)); pod != nil && refOf(pod).ID != id {
		pod = nil
	}
	return pod, err
}

func (b *backend) find(ctx context.Context, ref sdk.Ref) (*cluster, sandboxPod, error) {
	c, err := b.cluster()
	if err != nil {
		return nil, sandboxPod{}, err
	}
	pod, err := c.podOf(ctx, ref.ID)
	if err != nil || !isOf(pod, ref) {
		return nil, sandboxPod{}, cmp.Or(err, errNoSandbox(ref))
	}
	return c, sandboxPodOf(pod), nil
}

func (b *backend) findRunning(ctx context.Context, ref sdk.Ref) (*cluster, sandboxPod, error) {
	c, x, err := b.find(ctx, ref)
	switch {
	case sdk.CodeOf(err) == sdk.CodeNotFound:
		err = sdk.Errorf(sdk.CodeDied, "%w", err)
	case err == nil:
		err = x.errUnlessRunning()
	}
	return c, x, err
}

func (b *backend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	c, x, err := b.find(ctx, ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	return b.describe(ctx, c, x), nil
}

// describe is report, with the keep_alive deadline from the guest.
func (b *backend) describe(ctx context.Context, c *cluster, x sandboxPod) sdk.Sandbox {
	s := x.report()
	if s.Status == sdk.StatusRunning {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		s.ExpiresAt = x.spec.expiry().Deadline(ctx, func() (sdk.Guest, error) { return b.guestOf(ctx, c, x) })
	}
	return s
}

func (b *backend) list(ctx context.Context, selector string) (found []sandboxPod, err error) {
	c, err := b.cluster()
	if err != nil {
		return nil, err
	}
	pods, err := c.pods.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, c.wrap(err, "list", "pods")
	}
	for i := range pods.Items {
		if pod := &pods.Items[i]; isOf(pod, refOf(pod)) {
			found = append(found, sandboxPodOf(pod))
		}
	}
	return found, nil
}

// List is one call, so its times of expiry leave out keep_alive.
func (b *backend) List(ctx context.Context, req sdk.ListRequest) (sandboxes []sdk.Sandbox, err error) {
	found, err := b.list(ctx, labelOwner+"="+req.Owner)
	for _, x := range found {
		sandboxes = append(sandboxes, x.report())
	}
	return sandboxes, err
}

func (b *backend) Wait(ctx context.Context, ref sdk.Ref) (last sdk.Sandbox, err error) {
	c, x, err := b.find(ctx, ref)
	if err != nil {
		return last, err
	}
	err = c.await(ctx, x.Name, func(pod *corev1.Pod) (bool, error) {
		if !isOf(pod, ref) {
			return false, errNoSandbox(ref)
		}
		last = sandboxPodOf(pod).report()
		return last.Status != sdk.StatusRunning, nil
	})
	return last, err
}

// Collect finds pods that have ended, which a cluster keeps until it has thousands.
func (b *backend) Collect(ctx context.Context, req sdk.CollectRequest) (garbage sdk.Garbage, err error) {
	found, err := b.list(ctx, labelOwner)
	for _, x := range found {
		if x.isGarbage(req) {
			garbage.Sandboxes = append(garbage.Sandboxes, x.ref())
		}
	}
	return garbage, err
}

// Owners covers the backend's namespace.
func (b *backend) Owners(ctx context.Context, _ sdk.ListRequest) (owners []string, err error) {
	found, err := b.list(ctx, labelOwner)
	for _, x := range found {
		if owner := x.ref().Owner; owner != probeOwner {
			owners = append(owners, owner)
		}
	}
	return owners, err
}

func (x sandboxPod) isGarbage(req sdk.CollectRequest) bool {
	cause, detail := x.endReason()
	age := time.Since(x.CreationTimestamp.Time)
	switch x.ref().Owner {
	case req.Owner:
		return detail != "" && !x.ready() && age >= req.Grace
	case probeOwner:
		// One that no node took has no deadline, and so never ends.
		return detail != "" || age > probeTTL
	default:
		return cause == sdk.CauseExpired
	}
}
