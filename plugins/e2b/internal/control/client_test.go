package control

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestUnansweredCreates(t *testing.T) {
	for name, c := range map[string]struct {
		status int // zero if the caller gives up first
		want   bool
	}{
		"given up on":       {0, true},
		"a gateway gave up": {http.StatusGatewayTimeout, true},
		"refused":           {http.StatusForbidden, false},
		"made":              {http.StatusCreated, false},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if c.status == 0 {
					cancel()
					_, _ = io.Copy(io.Discard, r.Body) // only then is a closed connection noticed
					<-r.Context().Done()
					return
				}
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, `{"sandboxID":"i0"}`)
			}))
			defer server.Close()
			_, err := (&Client{URL: server.URL, Key: "key", HTTP: server.Client()}).Create(ctx, NewSandbox{})
			if got := Unanswered(err); got != c.want {
				t.Fatalf("Unanswered(%v) is %t", err, got)
			}
		})
	}
}
