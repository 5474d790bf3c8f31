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

func TestEndpointsNameTheEnginesMachine(t *testing.T) {
	x := containerInfo{labels: map[string]string{labelPorts: `[{"name":"all","host_port":20001,"host_ip":"0.0.0.0"},{"name":"one","host_port":20002,"host_ip":"2001:db8::7"}]`}}
	for engine, want := range map[string]string{
		"ssh://ci@builder.example.com:2222/run/docker.sock": "http://builder.example.com:20001",
		"tcp://[2001:db8::1]:2376":                          "http://[2001:db8::1]:20001",
		"unix:///var/run/docker.sock":                       "http://127.0.0.1:20001",
	} {
		got := x.endpoints(dockerclient.Endpoint{Address: engine})
		if got["all"].URL != want || got["one"].URL != "http://[2001:db8::7]:20002" {
			t.Errorf("on %s the endpoints are %v, want %s among them", engine, got, want)
		}
	}
}
