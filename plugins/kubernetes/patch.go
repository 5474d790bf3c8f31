package main

import (
	"cmp"
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// object is part of a patch.
type object = map[string]any

// patch changes this pod, and no later one of its name. A nil annotation is removed.
func (c *cluster) patch(ctx context.Context, x sandboxPod, annotations, podSpec object) (sandboxPod, error) {
	change := object{"metadata": object{"uid": x.UID, "annotations": annotations}}
	if podSpec != nil {
		change["spec"] = podSpec
	}
	encoded, _ := json.Marshal(change) // strings and numbers always encode
	pod, err := c.pods.Patch(ctx, x.Name, types.MergePatchType, encoded, metav1.PatchOptions{})
	if err != nil {
		return x, c.wrap(err, "patch", "pods")
	}
	return sandboxPodOf(pod), nil
}

// record writes a spec on a running pod, which then counts as ready.
func (c *cluster) record(ctx context.Context, x sandboxPod, s spec) (sandboxPod, error) {
	change := object{}
	deadline, old := s.deadlineSeconds(cmp.Or(x.Status.StartTime, &x.CreationTimestamp).Time), x.Spec.ActiveDeadlineSeconds
	if deadline != nil && (old == nil || *deadline < *old) {
		change["activeDeadlineSeconds"] = deadline
	}
	return c.patch(ctx, x, object{annotationSpec: s.encode(), annotationReady: "true"}, change)
}

// addContainer adds one to a running pod, in the PID namespace of target if
// that is not empty.
func (c *cluster) addContainer(ctx context.Context, x sandboxPod, container corev1.Container, target string) error {
	added := corev1.EphemeralContainer{EphemeralContainerCommon: corev1.EphemeralContainerCommon(container), TargetContainerName: target}
	encoded, _ := json.Marshal(object{"metadata": object{"uid": x.UID}, "spec": object{"ephemeralContainers": []any{added}}}) // the API's types always encode
	_, err := c.pods.Patch(ctx, x.Name, types.StrategicMergePatchType, encoded, metav1.PatchOptions{}, "ephemeralcontainers")
	return c.wrap(err, "patch", "pods/ephemeralcontainers")
}
