package dockerclient

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

func TestEngineThatAnswersPingsMayTakeItsTime(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for seconds")
	}
	t.Parallel()
	var frozen atomic.Bool
	pings := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/_ping" && !frozen.Load():
			select {
			case pings <- struct{}{}:
			case <-r.Context().Done():
			}
		case r.URL.Path == "/slow":
			for range 7 { // which takes longer than the timeout
				select {
				case <-pings:
				case <-r.Context().Done():
				}
			}
		case r.URL.Path == "/half":
			_ = http.NewResponseController(w).Flush()
			fallthrough
		default:
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	web := &http.Client{Transport: watchEngine(server.Client().Transport, server.URL+"/_ping", 2*time.Second, errEngineFrozen)}
	get := func(path string) error {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
		answer, err := web.Do(req)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		_, err = io.ReadAll(answer.Body)
		return err
	}
	if err := get("/slow"); err != nil {
		t.Errorf("a slow request: %v", err)
	}
	frozen.Store(true)
	for _, path := range []string{"/half", "/nothing"} {
		if err := get(path); !errors.Is(err, errEngineFrozen) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
