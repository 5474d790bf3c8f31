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

// addContainer adds one to a running pod, in the PID namespace of target if
// that is not empty.
func (c *cluster) addContainer(ctx context.Context, x box, container corev1.Container, target string) error {
	added := corev1.EphemeralContainer{EphemeralContainerCommon: corev1.EphemeralContainerCommon(container), TargetContainerName: target}
	encoded, _ := json.Marshal(object{"metadata": object{"uid": x.UID}, "spec": object{"ephemeralContainers": []any{added}}}) // the API's types always encode
	_, err := c.pods.Patch(ctx, x.Name, types.StrategicMergePatchType, encoded, metav1.PatchOptions{}, "ephemeralcontainers")
	return c.failed(err, "patch", "pods/ephemeralcontainers")
}
