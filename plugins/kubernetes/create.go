package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	cleanupTimeout = time.Minute

	// inFlightTimeout is how long a request may still take effect after its sender has
	// gone. The API server abandons one as soon as it notices that.
	inFlightTimeout = 2 * time.Second
)

func (b *backend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	s, err := parseSpec(req.Spec)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	c, err := b.cluster()
	if err != nil {
		return sdk.Sandbox{}, err
	}
	s.hostPorts, s.KeepsFiles = req.HostPorts, !req.Throwaway
	// The ttl counts from when it is ready. Until then, this bounds the pod.
	s.Created = time.Now().UTC().Add(b.settings.StartTimeout)
	x, err := c.ensurePod(ctx, req.Ref, req.Name, s)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	if x.ready() {
		return b.describe(ctx, c, x), x.errIfEnded()
	}
	if x, err = b.finish(ctx, c, x, req.Progress); err != nil {
		return sdk.Sandbox{}, errors.Join(err, b.discard(ctx, c, x))
	}
	return b.describe(ctx, c, x), nil
}

func errOtherOwner(ref sdk.Ref) error {
	return sdk.Errorf(sdk.CodeDenied, "pod %s has another owner", podName(ref.ID))
}

// ensurePod makes a sandbox's pod, or finds the one that an earlier call made.
func (c *cluster) ensurePod(ctx context.Context, ref sdk.Ref, name string, s spec) (sandboxPod, error) {
	for {
		pod, err := c.podOf(ctx, ref.ID)
		switch {
		case err != nil:
			return sandboxPod{}, err
		case pod == nil:
			r, err := c.admit(ctx, ref, name, s)
			if err == nil {
				if pod, err = c.pods.Create(ctx, r.asked, metav1.CreateOptions{}); err == nil {
					return sandboxPodOf(pod), nil
				}
				err = c.wrap(err, "create", "pods")
			}
			// A conflict is two pods being counted against a quota at once.
			if !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) {
				return sandboxPod{}, err
			}
		case !isOf(pod, ref):
			return sandboxPod{}, errOtherOwner(ref)
		default:
			x := sandboxPodOf(pod)
			if x.errIfEnded() == nil || x.ready() && x.DeletionTimestamp == nil {
				return x, nil
			}
			if err := c.remove(ctx, x); err != nil {
				return sandboxPod{}, err
			}
		}
	}
}

// finish runs the remaining steps of a pod's creation, after which commands may run in it.
func (b *backend) finish(ctx context.Context, c *cluster, x sandboxPod, progress func(string)) (_ sandboxPod, err error) {
	b.relays.Forget(x.ref()) // it may lead to an earlier pod
	if x, err = b.awaitStart(ctx, c, x, receiverContainer, progress); err != nil {
		return x, err
	}
	if x.state(receiverContainer).Running != nil {
		if err := c.deliver(ctx, x); err != nil {
			return x, err
		}
	}
	if x, err = b.awaitStart(ctx, c, x, mainContainer, progress); err != nil {
		return x, err
	}
	// Not pooled, since Connect would find it before the network is closed.
	client, err := c.relay(ctx, x, mainContainer)
	if err != nil {
		return x, c.explainExit(ctx, x, err)
	}
	defer func() {
		if err != nil || x.spec.readOnly() || !b.adopt(ctx, x.ref(), client) {
			_ = client.Close() // there is no caller to report to
		}
	}()
	// Keep keep_alive from running out during these steps.
	held, release := context.WithCancel(ctx)
	defer release()
	if err := client.Hold(held); err != nil {
		return x, c.explainExit(ctx, x, err)
	}
	if x.spec.readOnly() {
		if x, err = b.startTwin(ctx, c, x); err != nil {
			return x, err
		}
	}
	if x.spec.closed() {
		if x, err = c.closeNetwork(ctx, x); err != nil {
			return x, err
		}
	}
	ready := x.spec
	ready.Created = time.Now().UTC()
	expiry := ready.expiry()
	if ready.readOnly() {
		if err := c.handOver(ctx, x, expiry); err != nil {
			return x, err
		}
		expiry.KeepAlive = 0 // nobody uses the main container
	}
	if err := client.SetExpiry(ctx, expiry); err != nil {
		return x, err
	}
	if x, err = c.record(ctx, x, ready); sdk.CodeOf(err) == sdk.CodeInvalid {
		// Another Create may have been first, with an earlier deadline.
		if pod, _ := c.get(ctx, x.Name); pod != nil && pod.UID == x.UID && sandboxPodOf(pod).ready() {
			return sandboxPodOf(pod), nil
		}
	}
	return x, err
}

// explainExit replaces a lost connection's error with the reason in the pod's status,
// which takes a moment to appear.
func (c *cluster) explainExit(ctx context.Context, x sandboxPod, failure error) error {
	if sdk.CodeOf(failure) != sdk.CodeDied {
		return failure
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var reason error
	_ = c.await(ctx, x.Name, func(pod *corev1.Pod) (bool, error) { // if this fails, failure is returned
		if pod != nil {
			reason = sandboxPodOf(pod).errIfEnded()
		}
		return pod == nil || reason != nil, nil
	})
	return cmp.Or(reason, failure)
}

// discard removes a pod that did not become ready, even if ctx has ended. It keeps one
// that another Create has finished meanwhile.
func (b *backend) discard(ctx context.Context, c *cluster, x sandboxPod) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	pod, err := c.get(ctx, x.Name)
	if pod != nil && pod.UID == x.UID && !sandboxPodOf(pod).ready() {
		err = c.remove(ctx, sandboxPodOf(pod))
	}
	if err != nil {
		return fmt.Errorf("removing pod %s: %w", x.Name, err)
	}
	return nil
}

func (b *backend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	c, err := b.cluster()
	if err != nil {
		return err
	}
	defer b.relays.Forget(req.Ref)
	pod, err := c.podOf(ctx, req.Ref.ID)
	if pod == nil && err == nil && req.Unsettled {
		waiting, cancel := context.WithTimeout(ctx, inFlightTimeout)
		defer cancel()
		name, _ := c.newPodName(waiting, req.Ref.ID)
		_ = c.await(waiting, name, func(pod *corev1.Pod) (bool, error) { return pod != nil, nil }) // podOf gives the answer
		pod, err = c.podOf(ctx, req.Ref.ID)
	}
	switch {
	case pod == nil:
		return err
	case !isOf(pod, req.Ref):
		return errOtherOwner(req.Ref)
	}
	return c.remove(ctx, sandboxPodOf(pod))
}

// remove returns once the kubelet has confirmed that a pod's processes are gone.
func (c *cluster) remove(ctx context.Context, x sandboxPod) error {
	err := c.pods.Delete(ctx, x.Name, *metav1.NewPreconditionDeleteOptions(string(x.UID)))
	if err != nil && !isMissing(err) && !apierrors.IsConflict(err) {
		return c.wrap(err, "delete", "pods")
	}
	err = c.await(ctx, x.Name, func(pod *corev1.Pod) (bool, error) { return pod == nil || pod.UID != x.UID, nil })
	if errors.Is(err, context.DeadlineExceeded) {
		return sdk.Errorf(sdk.CodeUnavailable, "pod %s is still being deleted; see whether its node, %s, is up", x.Name, x.Spec.NodeName)
	}
	// The cluster would remove these too, but later.
	for _, service := range x.services() {
		if err == nil && !service.removed {
			err = c.dropSecret(ctx, x, service.Name)
		}
	}
	if err == nil && x.Annotations[annotationReached] != "" {
		err = c.dropPolicy(ctx, x)
	}
	return err
}
