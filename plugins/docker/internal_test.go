package docker

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestUsualSocketsInOrder(t *testing.T) {
	dir, usual := t.TempDir(), systemRun
	systemRun = dir + "/system"
	defer func() { systemRun = usual }()
	for name, value := range map[string]string{"HOME": dir, "XDG_RUNTIME_DIR": dir + "/user", "DOCKER_HOST": "", "DOCKER_CONTEXT": "", "DOCKER_CONFIG": ""} {
		t.Setenv(name, value)
	}
	for _, socket := range slices.Backward([]string{
		"system/docker.sock", "user/docker.sock", ".docker/run/docker.sock", ".docker/desktop/docker.sock", "user/podman/podman.sock", "system/podman/podman.sock",
	}) {
		path := filepath.Join(dir, socket)
		if err := os.MkdirAll(path, 0o700); err != nil {
			t.Fatal(err)
		}
		if found, err := findEndpoint(backendSettings{}); err != nil || found.address != "unix://"+path {
			t.Errorf("found %q (%v), want %s", found.address, err, path)
		}
	}
}

func TestDownloadsAreSummed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shown []string
		see := downloads("app", func(line string) { shown = append(shown, line) })
		layer := func(id, status string, done, size int64) report {
			r := report{ID: id, Status: status}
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
