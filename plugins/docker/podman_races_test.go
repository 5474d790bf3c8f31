package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

// scriptedPodman gives answers that a real one gives only in a race.
func scriptedPodman(t *testing.T, answer http.HandlerFunc) *engine {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		answer(w, r)
	}))
	t.Cleanup(server.Close)
	api, err := client.NewClientWithOpts(client.WithHost("tcp://" + server.Listener.Addr().String()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = api.Close() })
	return &engine{&dockerclient.Client{Client: api, Podman: true}}
}

func TestCreateRetriesWhenTheHolderOfItsNameIsRemoved(t *testing.T) {
	const vanished = "container be38 does not exist in database: no such container"
	refusals := []string{"that name is already in use", vanished}
	var creates atomic.Int64
	e := scriptedPodman(t, func(w http.ResponseWriter, r *http.Request) {
		message := vanished
		if strings.HasSuffix(r.URL.Path, "/create") {
			attempt := int(creates.Add(1)) - 1
			if attempt >= len(refusals) {
				fmt.Fprint(w, `{"Id":"mine"}`)
				return
			}
			message = refusals[attempt]
		}
		w.WriteHeader(http.StatusInternalServerError)
		fmt.Fprintf(w, `{"message":%q}`, message)
	})
	if id, made, err := e.createContainer(t.Context(), "name", &container.Config{}, &container.HostConfig{}, nil); id != "mine" || !made || err != nil {
		t.Errorf("got %q, %t, %v", id, made, err)
	}
	if err := e.removeContainer(t.Context(), "be38"); err != nil {
		t.Errorf("removing what has vanished: %v", err)
	}
}

func TestListingsRetryWhenAVolumeIsRemoved(t *testing.T) {
	ctx, ref := t.Context(), sdk.Ref{ID: "a", Owner: "me"}
	for name, call := range map[string]func(*backend) error{
		"destroy":          func(b *backend) error { return b.Destroy(ctx, sdk.DestroyRequest{Ref: ref}) },
		"remove a service": func(b *backend) error { return b.connected.removeService(ctx, ref, "db") },
		"list caches": func(b *backend) error {
			_, err := b.Caches(ctx)
			return err
		},
		"collect": func(b *backend) error {
			_, err := b.Collect(ctx, sdk.CollectRequest{Owner: ref.Owner})
			return err
		},
	} {
		var failed atomic.Bool
		e := scriptedPodman(t, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case !strings.HasSuffix(r.URL.Path, "/volumes"):
				fmt.Fprint(w, `[]`)
			case failed.Swap(true):
				fmt.Fprint(w, `{}`)
			default:
				w.WriteHeader(http.StatusInternalServerError)
				fmt.Fprint(w, `{"message":"volume other does not exist: no such volume"}`)
			}
		})
		if err := call(&backend{connected: e, home: t.TempDir()}); err != nil || !failed.Load() {
			t.Errorf("%s: %v; whether a listing failed: %t", name, err, failed.Load())
		}
	}
}

func TestBuildRetriesWhenAnImageIsRemoved(t *testing.T) {
	const race = "checking if cached image exists from a previous build: getting top layer info: layer not known"
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	var s spec
	s.Build = &buildSettings{Context: t.TempDir()}
	if err := os.WriteFile(s.Build.Context+"/Dockerfile", []byte("FROM scratch"), 0o644); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		failures               []string
		wantBuilds, wantCached int64
		wantError              bool
	}{
		"once":         {[]string{race}, 2, 2, false},
		"twice":        {[]string{race, race}, 3, 2, false},
		"a step fails": {[]string{"exit status 1"}, 1, 1, true},
	} {
		var builds, cached atomic.Int64
		e := scriptedPodman(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("nocache") != "1" {
				cached.Add(1)
			}
			if attempt := int(builds.Add(1)) - 1; attempt < len(c.failures) {
				fmt.Fprintf(w, `{"error":%q}`, c.failures[attempt])
			}
		})
		err := e.runBuild(t.Context(), s, "name", nil, func(string) {})
		if (err != nil) != c.wantError || builds.Load() != c.wantBuilds || cached.Load() != c.wantCached {
			t.Errorf("%s: %d builds, %d with the cache, and the error %v", name, builds.Load(), cached.Load(), err)
		}
	}
}
