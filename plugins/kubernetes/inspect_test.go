package main

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestPendingPodIsGarbageOnlyIfAProbeLeftIt(t *testing.T) {
	for _, c := range []struct {
		owner string
		age   time.Duration
		want  bool
	}{{probeOwner, time.Hour, true}, {probeOwner, 0, false}, {"tests", time.Hour, false}, {"another", time.Hour, false}} {
		pod := spec{}.pod(sdk.Ref{ID: "pending", Owner: c.owner}, "")
		pod.CreationTimestamp = metav1.NewTime(time.Now().Add(-c.age))
		if got := sandboxPodOf(pod).isGarbage(sdk.CollectRequest{Owner: "tests"}); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
