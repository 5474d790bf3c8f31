package dockerclient_test

import (
	"context"
	"errors"
	"testing"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
)

func TestListRepeatsOnlyAfterPodmansRaces(t *testing.T) {
	for message, wantCalls := range map[string]int{
		`checking if image "a" is dangling: locating item named "manifest" for image with ID "b": file does not exist`: 2,
		"permission denied": 1,
	} {
		calls := 0
		_, err := dockerclient.List(t.Context(), func(context.Context, struct{}) (int, error) {
			if calls++; calls == 1 {
				return 0, errors.New(message)
			}
			return 0, nil
		}, struct{}{})
		if calls != wantCalls || (err == nil) != (wantCalls > 1) {
			t.Errorf("after %q: %d calls and %v, want %d calls", message, calls, err, wantCalls)
		}
	}
}
