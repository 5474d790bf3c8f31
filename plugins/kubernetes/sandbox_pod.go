package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// sandboxPod is a sandbox's pod, as it was when it was read.
type sandboxPod struct {
	*corev1.Pod
	spec spec
}

func sandboxPodOf(pod *corev1.Pod) sandboxPod {
	x := sandboxPod{Pod: pod}
	_ = json.Unmarshal([]byte(pod.Annotations[annotationSpec]), &x.spec) // report shows a damaged annotation
	return x
}

func (x sandboxPod) ref() sdk.Ref { return refOf(x.Pod) }
func (x sandboxPod) ready() bool  { return x.Annotations[annotationReady] != "" }

// isOf is false for a pod that only copies a sandbox's labels.
func isOf(pod *corev1.Pod, ref sdk.Ref) bool {
	return pod != nil && (pod.Name == podName(ref.ID) || pod.Name == eksPodName(ref.ID)) && refOf(pod) == sdk.Ref{ID: ref.ID, Owner: ref.Owner}
}

func (x sandboxPod) state(container string) corev1.ContainerState {
	for _, status := range slices.Concat(x.Status.InitContainerStatuses, x.Status.ContainerStatuses, x.Status.EphemeralContainerStatuses) {
		if status.Name == container {
			return status.State
		}
	}
	return corev1.ContainerState{}
}

// finished reports whether all of the pod's containers have ended, and its volumes with them.
func (x sandboxPod) finished() bool {
	return x.Status.Phase == corev1.PodFailed || x.Status.Phase == corev1.PodSucceeded
}

// endReason says why no command can ever run in the pod again. The detail is
// empty if one may.
func (x sandboxPod) endReason() (cause sdk.Cause, detail string) {
	if x.DeletionTimestamp != nil {
		return sdk.CauseRequested, "its pod is being deleted"
	}
	if x.Status.Reason == "DeadlineExceeded" {
		return sdk.CauseExpired, "its ttl is over"
	}
	if x.finished() && x.Status.Reason != "" {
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
	if x.finished() {
		return "", "its pod has ended"
	}
	// The kubelet's deadline allows for the keeper, so it does not end a guest that is frozen.
	if at := x.spec.expiry().At; x.ready() && !at.IsZero() && time.Since(at) > time.Minute {
		return sdk.CauseExpired, "its ttl is over"
	}
	return "", ""
}

// printable makes one short line of text that a sandbox may have written.
func printable(text string) string {
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return r <= ' ' || r >= 0x7f && r <= 0x9f })
	return fmt.Sprintf("%.1000s", strings.Join(words, " "))
}

func (x sandboxPod) report() sdk.Sandbox {
	s := sdk.Sandbox{ID: x.ref().ID, BackendID: x.Name, Name: x.Annotations[annotationName], Status: sdk.StatusFailed, CreatedAt: x.CreationTimestamp.Time}
	_, s.WorkspacePath = x.spec.workspace()
	s.Ports = x.endpoints()
	switch s.Cause, s.Detail = x.endReason(); {
	case s.Cause == sdk.CauseExpired:
		s.ExpiresAt = x.spec.expiry().At
		if end := x.state(x.active()).Terminated; end != nil {
			s.ExpiresAt = end.FinishedAt.Time
		}
	case s.Detail != "":
	case x.spec.Policy.Level == "":
		s.Detail = "its pod's annotation " + annotationSpec + " is damaged"
	case !x.ready():
		s.Detail = "its creation has not finished"
	default:
		s.Status, s.CreatedAt, s.ExpiresAt = sdk.StatusRunning, x.spec.Created, x.spec.expiry().At
	}
	return s
}

func (x sandboxPod) errUnlessRunning() error {
	if s := x.report(); s.Status != sdk.StatusRunning {
		return sdk.Errorf(sdk.CodeDied, "sandbox %s is not running: %s", s.ID, s.Detail)
	}
	return nil
}

func (x sandboxPod) errIfEnded() error {
	switch cause, detail := x.endReason(); {
	case detail == "":
		return nil
	case cause == sdk.CauseExpired:
		return sdk.Errorf(sdk.CodeExpired, "pod %s has ended: %s", x.Name, detail)
	case cause == sdk.CauseCrashed && strings.Contains(detail, receiverContainer):
		return sdk.Errorf(sdk.CodeInvalid, "pod %s cannot receive the guest: %s; for an image with no shell, set helper_image to one such as busybox", x.Name, detail)
	default:
		return sdk.Errorf(sdk.CodeDied, "pod %s has ended: %s", x.Name, detail)
	}
}
