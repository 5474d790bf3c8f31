package e2btest

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
)

// A Route is a kind of request. On the way to a sandbox it is the method and
// the path, as in Route("POST /filesystem.Filesystem/Stat").
type Route string

// The control plane's routes, each of either generation, and the usual ones to a sandbox.
const (
	RouteCreate         Route = "create"
	RouteGet            Route = "get"
	RouteList           Route = "list"
	RouteDelete         Route = "delete"
	RoutePause          Route = "pause"
	RouteConnect        Route = "connect"
	RouteResume         Route = "resume"
	RouteTimeout        Route = "timeout"
	RouteRefreshes      Route = "refreshes"
	RouteNetwork        Route = "network"
	RouteSnapshot       Route = "snapshot"
	RouteFork           Route = "fork"
	RouteListSnapshots  Route = "list snapshots"
	RouteDeleteTemplate Route = "delete template"
	RouteAlias          Route = "alias"

	RouteStart    Route = "POST " + process.ProcessStartProcedure
	RouteUpload   Route = "POST /files"
	RouteDownload Route = "GET /files"
	RouteExecute  Route = "POST /execute"
)

const recordedBodyLimit = 64 << 10

// A Request is one that was received, whether or not it was served.
type Request struct {
	// Route is empty where the control plane has none.
	Route Route
	// ToSandbox says that it came to the sandbox URL, and not to the API.
	ToSandbox bool
	Method    string
	URL       url.URL
	Header    http.Header
	// Body is as much as was read, up to 64 KiB.
	Body []byte
}

// A recorder records requests and applies faults to them.
type recorder struct {
	mu       sync.Mutex
	requests []*Request
	faults   map[Route][]injection
}

type injection struct {
	fault Fault
	left  int
}

// Requests returns, in order of arrival, those on the given routes, or else all.
func (s *Server) Requests(routes ...Route) []Request {
	s.recorder.mu.Lock()
	defer s.recorder.mu.Unlock()
	var found []Request
	for _, r := range s.recorder.requests {
		if len(routes) == 0 || slices.Contains(routes, r.Route) {
			found = append(found, *r)
		}
	}
	return found
}

// Always is the count that keeps a fault in place until [Server.Heal].
const Always = -1

// Inject applies a fault to the next count requests on a route, after the
// faults that already wait there.
func (s *Server) Inject(route Route, count int, fault Fault) {
	s.recorder.mu.Lock()
	defer s.recorder.mu.Unlock()
	if s.recorder.faults == nil {
		s.recorder.faults = map[Route][]injection{}
	}
	if count != 0 {
		s.recorder.faults[route] = append(s.recorder.faults[route], injection{fault, count})
	}
}

// Heal removes all pending faults.
func (s *Server) Heal() {
	s.recorder.mu.Lock()
	defer s.recorder.mu.Unlock()
	s.recorder.faults = nil
}

func (t *recorder) serve(w http.ResponseWriter, r *http.Request, route Route, toSandbox bool, next http.HandlerFunc) {
	record := &Request{Route: route, ToSandbox: toSandbox, Method: r.Method, URL: *r.URL, Header: r.Header.Clone()}
	fault := Pass()
	t.mu.Lock()
	t.requests = append(t.requests, record)
	if waiting := t.faults[route]; len(waiting) > 0 {
		fault = waiting[0].fault
		if waiting[0].left--; waiting[0].left == 0 {
			t.faults[route] = waiting[1:]
		}
	}
	t.mu.Unlock()

	tapped := r.WithContext(r.Context())
	tapped.Body = io.NopCloser(io.TeeReader(r.Body, bodyRecorder{t, record}))
	if !toSandbox { // small, and worth having even when a fault answers
		body, _ := io.ReadAll(tapped.Body)
		tapped.Body = io.NopCloser(bytes.NewReader(body))
	}
	fault(w, tapped, next)
}

type bodyRecorder struct {
	tap    *recorder
	record *Request
}

func (b bodyRecorder) Write(p []byte) (int, error) {
	b.tap.mu.Lock()
	defer b.tap.mu.Unlock()
	b.record.Body = append(b.record.Body, p[:min(len(p), recordedBodyLimit-len(b.record.Body))]...)
	return len(p), nil
}
