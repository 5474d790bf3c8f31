package docker

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
)

// imageListing stands in for an engine without a socket, so that it can run on a simulated clock.
type imageListing func() []image.Summary

func (list imageListing) RoundTrip(*http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	err := json.NewEncoder(answer).Encode(list())
	return answer.Result(), err
}

func TestAwaitCommit(t *testing.T) {
	for name, c := range map[string]struct{ interruptedTakes, repeatedTakes, want time.Duration }{
		"it ends first":         {time.Second, 3 * time.Second, 3 * time.Second},
		"it ends last":          {2 * time.Second, time.Second, 2 * time.Second},
		"a large one ends last": {90 * time.Second, time.Minute, 90 * time.Second},
		"it never ends":         {time.Hour, time.Second, 2*time.Second + commitGrace},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, commits := time.Now(), selector{labelID: "a"}
				api, err := client.NewClientWithOpts(client.WithHTTPClient(&http.Client{Transport: imageListing(func() []image.Summary {
					listed := []image.Summary{{ID: "repeated", Labels: commits}, {ID: "another sandbox's"}}
					if time.Since(began) >= c.interruptedTakes {
						listed = append(listed, image.Summary{ID: "interrupted", Labels: commits})
					}
					return listed
				})}))
				if err != nil {
					t.Fatal(err)
				}
				e := &engine{&dockerclient.Client{Client: api}}
				err = e.awaitCommit(t.Context(), commits, func() (string, error) {
					time.Sleep(c.repeatedTakes) // on a simulated clock
					return "repeated", nil
				})
				if waited := time.Since(began).Truncate(time.Second); err != nil || waited != c.want {
					t.Errorf("waited %s, want %s; error: %v", waited, c.want, err)
				}
			})
		})
	}
}
