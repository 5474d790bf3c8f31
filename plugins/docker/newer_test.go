package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

// newerEngine stands in for the answers of Docker 28 with containerd's image
// store, which the engine of the other tests is too old to give.
func newerEngine(t *testing.T, answer http.HandlerFunc) *engine {
	t.Setenv("DOCKER_API_VERSION", "")
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.51")
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path != "/_ping" {
			answer(w, r)
		}
	}))
	t.Cleanup(server.Close)
	client, err := dockerclient.Connect(t.Context(), dockerclient.Endpoint{Address: "tcp://" + server.Listener.Addr().String()})
	if err != nil {
		t.Fatal(err)
	}
	return &engine{client}
}

func TestImageWithSeveralPlatforms(t *testing.T) {
	e := newerEngine(t, func(w http.ResponseWriter, r *http.Request) {
		switch platform := r.URL.Query().Get("platform"); {
		case platform == "":
			fmt.Fprint(w, `{"Id":"sha256:index","Architecture":"amd64","Config":{"User":"native"}}`)
		case strings.Contains(platform, "arm64"):
			fmt.Fprint(w, `{"Id":"sha256:manifest","Architecture":"arm64","Config":{"User":"foreign"}}`)
		default:
			http.NotFound(w, r)
		}
	})
	for platform, want := range map[string]string{
		"": "sha256:index native", "linux/amd64": "sha256:index native", "linux/arm64": "sha256:index foreign", "linux/riscv64": "",
	} {
		found, err := e.localImage(t.Context(), "app", source{Platform: platform})
		got := ""
		if found != nil {
			got = found.ID + " " + found.Config.User
		}
		if err != nil || got != want {
			t.Errorf("for %q found %q (%v), want %q", platform, got, err, want)
		}
	}
}

func TestImageIDIsNotLookedUpInARegistry(t *testing.T) {
	id := "sha256:" + strings.Repeat("a", 64)
	e := newerEngine(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "/images/") {
			t.Errorf("asked for %s", r.URL.Path)
		}
		fmt.Fprintf(w, `{"Id":%q}`, id)
	})
	var (
		s      spec
		review sdk.Review
	)
	s.Image, s.Pull = id, pullAlways
	if err := e.reviewImage(t.Context(), s, &review); err != nil || review.Fingerprints["image"] != id {
		t.Errorf("got %+v (%v), want the id as the fingerprint", review, err)
	}
}

// The words are runc's, on cgroup v1.
func TestMemoryLimitBelowUse(t *testing.T) {
	e := newerEngine(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		fmt.Fprint(w, `{"message":"runc did not terminate successfully: exit status 1: unable to set memory limit to 33554432 (current usage: 65241088)"}`)
	})
	err := e.limit(t.Context(), "id", "the sandbox", sdk.Limits{Memory: 32 << 20})
	if sdk.CodeOf(err) != sdk.CodeInvalid || !strings.Contains(err.Error(), "sbx stop") {
		t.Errorf("got %q error %v, want one that gives the way out", sdk.CodeOf(err), err)
	}
}

// Only a failure that may pass is an outage, since sbx repeats those.
func TestKindsOfPullFailure(t *testing.T) {
	for _, c := range []struct {
		status  int // 200 puts the message in the stream
		message string
		code    sdk.Code
		advice  string
	}{
		{500, "toomanyrequests: slow down", sdk.CodeQuota, "try again later"},
		{429, "error from registry: slow down", sdk.CodeQuota, "try again later"},
		{401, "error from registry: who are you", sdk.CodeDenied, "docker login"},
		{500, "unexpected status from HEAD request: 403 Forbidden", sdk.CodeDenied, "docker login"},
		{404, "no match for platform in manifest: not found", sdk.CodeInvalid, "tag and platform"},
		{200, "write /layer: no space left on device", sdk.CodeInternal, "make room"},
		{503, "error from registry: service unavailable", sdk.CodeUnavailable, "can reach registry.example.com"},
	} {
		e := newerEngine(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprintf(w, `{"message":%q,"error":%[1]q}`, c.message)
		})
		err := e.pull(t.Context(), source{Image: "registry.example.com/app"}, time.Hour, func(string) {})
		if sdk.CodeOf(err) != c.code || !strings.Contains(err.Error(), c.advice) {
			t.Errorf("%q gives %q: %v; want %q with %q", c.message, sdk.CodeOf(err), err, c.code, c.advice)
		}
	}
}
