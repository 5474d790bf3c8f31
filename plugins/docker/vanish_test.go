package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
)

// A real Podman answers so only in a race, so this one is scripted.
func TestCreateOutlastsAHolderOfItsNameThatVanishes(t *testing.T) {
	const vanished = "container be38 does not exist in database: no such container"
	refusals := []string{"that name is already in use", vanished}
	var creates atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		message := vanished
		if strings.HasSuffix(r.URL.Path, "/create") {
			turn := int(creates.Add(1)) - 1
			if turn >= len(refusals) {
				fmt.Fprint(w, `{"Id":"mine"}`)
				return
			}
			message = refusals[turn]
		}
		w.WriteHeader(http.StatusInternalServerError)
		fmt.Fprintf(w, `{"message":%q}`, message)
	}))
	defer server.Close()
	api, err := client.NewClientWithOpts(client.WithHost("tcp://" + server.Listener.Addr().String()))
	if err != nil {
		t.Fatal(err)
	}
	defer api.Close()

	e := &engine{Client: api, podman: true}
	if id, made, err := e.createContainer(t.Context(), "name", &container.Config{}, nil, nil); id != "mine" || !made || err != nil {
		t.Errorf("got %q, %t, %v", id, made, err)
	}
	if err := e.removeContainer(t.Context(), "be38"); err != nil {
		t.Errorf("removing what has vanished: %v", err)
	}
}
