package dockerclient

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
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
		if found, err := FindEndpoint("", ""); err != nil || found.Address != "unix://"+path {
			t.Errorf("found %q (%v), want %s", found.Address, err, path)
		}
	}
}
