package docker

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
)

func TestDownloadsAreSummed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shown []string
		see := downloads("app", func(line string) { shown = append(shown, line) })
		layer := func(id, status string, done, size int64) dockerclient.Progress {
			r := dockerclient.Progress{ID: id, Status: status}
			r.ProgressDetail.Current, r.ProgressDetail.Total = done, size
			return r
		}
		see(layer("a", "Downloading", 1<<20, 2<<20))
		see(layer("a", "Download complete", 0, 0))
		time.Sleep(time.Second) // on a simulated clock
		see(layer("b", "Downloading", 1<<20, 6<<20))
		see(layer("b", "Downloading", 2<<20, 6<<20))
		if want := []string{"pulling app: 3MiB of 8MiB"}; !slices.Equal(shown, want) {
			t.Errorf("showed %q, want %q", shown, want)
		}
	})
}
