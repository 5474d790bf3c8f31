package main

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// outageTimeout is how long a wait that has begun keeps retrying through an outage.
	outageTimeout = 30 * time.Second

	retryPause = 250 * time.Millisecond

	// recheckInterval is how often a pod that does not change is checked again.
	recheckInterval = 2 * time.Second
)

// A condition is given the pod as it is now, or nil if there is none.
type condition func(*corev1.Pod) (done bool, err error)

// await watches one pod until the condition is met or fails. A watch that ends, for
// whatever reason, is begun again from a new listing.
func (c *cluster) await(ctx context.Context, name string, met condition) error {
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + name}
	var answered time.Time
	for {
		listed, err := c.pods.List(ctx, options)
		if err = c.wrap(err, "list", "pods"); err == nil {
			var done bool
			if done, err = c.follow(ctx, options, listed, met); done {
				return err
			}
			answered = time.Now()
		}
		if err != nil && (sdk.CodeOf(err) != sdk.CodeUnavailable || time.Since(answered) > outageTimeout) {
			return err
		}
		if err := sdk.Sleep(ctx, retryPause); err != nil {
			return err
		}
	}
}

// follow runs one watch. It is done once the condition is met or fails.
func (c *cluster) follow(ctx context.Context, options metav1.ListOptions, listed *corev1.PodList, met condition) (done bool, err error) {
	var pod *corev1.Pod
	if len(listed.Items) > 0 {
		pod = &listed.Items[0]
	}
	if done, err := met(pod); done || err != nil {
		return true, err
	}
	options.ResourceVersion, options.TimeoutSeconds = listed.ResourceVersion, new(int64(300))
	watcher, err := c.pods.Watch(ctx, options)
	if err = c.wrap(err, "watch", "pods"); err != nil {
		if sdk.CodeOf(err) == sdk.CodeInvalid {
			err = nil // the listing has expired already
		}
		return false, err
	}
	defer watcher.Stop()
	for {
		select {
		case <-ctx.Done():
			return true, ctx.Err()
		case <-time.After(recheckInterval):
		case event := <-watcher.ResultChan():
			var isPod bool
			if pod, isPod = event.Object.(*corev1.Pod); !isPod {
				return false, nil
			}
			if event.Type == watch.Deleted {
				pod = nil
			}
		}
		if done, err := met(pod); done || err != nil {
			return true, err
		}
	}
}

// awaitExit returns once a container is not running.
func (c *cluster) awaitExit(ctx context.Context, x sandboxPod, container string) error {
	return c.await(ctx, x.Name, func(pod *corev1.Pod) (bool, error) {
		return pod == nil || sandboxPodOf(pod).state(container).Running == nil, nil
	})
}

// awaitStart returns once a container has started, or else why it will not.
func (b *backend) awaitStart(ctx context.Context, c *cluster, x sandboxPod, container string, progress func(string)) (sandboxPod, error) {
	limited, cancel := context.WithTimeout(ctx, b.settings.StartTimeout)
	defer cancel()
	began, asked, latest := time.Now(), time.Now(), "the cluster gives no reason"
	notify := func(line string) {
		if line = printable(line); line != latest {
			latest = line
			progress(line)
		}
	}
	err := c.await(limited, x.Name, func(pod *corev1.Pod) (bool, error) {
		if pod == nil || pod.UID != x.UID {
			return false, sdk.Errorf(sdk.CodeDied, "pod %s was deleted while container %s was starting", x.Name, container)
		}
		x = sandboxPodOf(pod)
		if state := x.state(container); state.Running != nil || state.Terminated != nil {
			return true, nil
		}
		if err := x.startFailure(container, notify); err != nil {
			return false, err
		}
		timeout := b.settings.ScheduleTimeout
		if timeout == 0 && isAutopilot(pod) {
			timeout = b.settings.StartTimeout // it adds nodes only for pods that wait
		}
		if reason := x.unschedulable(); reason != "" && time.Since(began) >= timeout {
			code := sdk.CodeInvalid
			if strings.Contains(reason, "Insufficient") || strings.Contains(reason, "Too many pods") {
				code = sdk.CodeQuota
			}
			return false, sdk.Errorf(code, "no node will take the pod: %s; check node_selector, tolerations and limits, or set schedule_timeout if the cluster adds nodes", reason)
		}
		if time.Since(asked) < recheckInterval {
			return false, nil
		}
		asked = time.Now()
		return false, c.readEvents(limited, x, notify)
	})
	if err != nil && ctx.Err() == nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		err = sdk.Errorf(sdk.CodeInvalid, "container %s of pod %s did not start within %s (%s); raise start_timeout if it only needs longer", container, x.Name, b.settings.StartTimeout, latest)
	}
	return x, err
}

func (x sandboxPod) unschedulable() string {
	for _, condition := range x.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return printable(condition.Message)
		}
	}
	return ""
}

// startFailure returns an error if a container can never start, and gives transient
// problems to notify.
func (x sandboxPod) startFailure(container string, notify func(string)) error {
	if err := x.errIfEnded(); err != nil {
		return err
	}
	for _, name := range []string{userContainer, container} {
		switch waiting := cmp.Or(x.state(name).Waiting, &corev1.ContainerStateWaiting{}); waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed":
			if isPullTransient(waiting) {
				notify(waiting.Message)
				continue
			}
			return sdk.Errorf(sdk.CodeInvalid, "the node cannot get the image: %s: %s; check image, pull and pull_secrets", waiting.Reason, printable(waiting.Message))
		case "CreateContainerError", "RunContainerError":
			return sdk.Errorf(sdk.CodeInvalid, "the node cannot start container %s: %s", name, printable(waiting.Message))
		}
	}
	return nil
}

var (
	quotedText     = regexp.MustCompile(`"[^"]*"`)
	transientError = regexp.MustCompile(`(?i)\b(QPS exceeded|toomanyrequests|too many requests|rate exceeded|i/o timeout|handshake timeout|timed out|deadline exceeded|context canceled|` +
		`connection reset|EOF|server misbehaving|internal server error|bad gateway|service unavailable|gateway time-?out)\b`)
)

// isPullTransient reports whether the kubelet's next attempt may do better.
func isPullTransient(waiting *corev1.ContainerStateWaiting) bool {
	message := quotedText.ReplaceAllString(waiting.Message, "") // names and addresses
	switch waiting.Reason {
	case "ImagePullBackOff":
		// An older kubelet gives the cause only while it is ErrImagePull.
		return !strings.Contains(message, ":") || strings.Contains(message, "RegistryUnavailable") || transientError.MatchString(message)
	case "ErrImagePull":
		return transientError.MatchString(message)
	default:
		return waiting.Reason == "RegistryUnavailable"
	}
}

// readEvents gives the latest event to notify, and fails for a problem that a pod's status
// does not show.
func (c *cluster) readEvents(ctx context.Context, x sandboxPod, notify func(string)) error {
	events, err := c.events.List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(x.UID)})
	if err != nil || len(events.Items) == 0 {
		return nil //nolint:nilerr // they only explain, and the watch reports an outage
	}
	slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	last := events.Items[len(events.Items)-1]
	// Other such failures are transient, as when a new node has no addresses yet.
	if last.Reason == "FailedCreatePodSandBox" && (strings.Contains(last.Message, "no runtime for") || strings.Contains(last.Message, "runtime handler")) {
		return sdk.Errorf(sdk.CodeInvalid, "the node cannot start the pod: %s; check runtime_class", printable(last.Message))
	}
	notify(last.Message)
	return nil
}
