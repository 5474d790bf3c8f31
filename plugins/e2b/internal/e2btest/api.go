package e2btest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// A call is a request to the control plane, with its body read.
type call struct {
	*http.Request
	body []byte
}

// An answer is a success.
type answer struct {
	status int
	body   any
	header http.Header
}

var noContent = answer{status: http.StatusNoContent}

// An apiError is the body of every failure.
type apiError struct {
	Code      int    `json:"code"`
	Message   string `json:"message"`
	ErrorCode string `json:"error_code,omitempty"`
}

func (e *apiError) Error() string { return e.Message }

func refusal(status int, format string, args ...any) *apiError {
	return &apiError{Code: status, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return refusal(http.StatusBadRequest, format, args...)
}

func quotaRefusal(limit int) *apiError {
	return refusal(http.StatusTooManyRequests, "you have reached the maximum number of concurrent sandboxes (%d)", limit)
}

func asRefusal(err error) *apiError {
	if refused, ok := errors.AsType[*apiError](err); ok {
		return refused
	}
	return &apiError{http.StatusInternalServerError, err.Error(), "internal_server_error"}
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (s *Server) controlPlane() http.Handler {
	noRoute := func(call) (answer, error) {
		return answer{}, refusal(http.StatusNotFound, "no matching operation was found")
	}
	mux := http.NewServeMux()
	for _, e := range []struct {
		pattern    string
		route      Route
		generation Generation
		handle     func(call) (answer, error)
	}{
		{"POST /sandboxes", RouteCreate, OldRoutes, s.createOld},
		{"POST /v2/sandboxes", RouteCreate, NewRoutes, s.createNew},
		{"POST /sandboxes/{id}/connect", RouteConnect, OldRoutes, s.onSandbox(s.connectOld)},
		{"POST /v2/sandboxes/{id}/connect", RouteConnect, NewRoutes, s.onSandbox(s.connectNew)},
		{"GET /sandboxes", RouteList, BothGenerations, s.listRunning},
		{"GET /v2/sandboxes", RouteList, BothGenerations, s.list},
		{"GET /sandboxes/{id}", RouteGet, BothGenerations, s.onSandbox(get)},
		{"DELETE /sandboxes/{id}", RouteDelete, BothGenerations, s.onSandbox(s.remove)},
		{"POST /sandboxes/{id}/pause", RoutePause, BothGenerations, s.onSandbox(pause)},
		{"POST /sandboxes/{id}/resume", RouteResume, BothGenerations, s.onSandbox(s.resumeOld)},
		{"POST /sandboxes/{id}/timeout", RouteTimeout, BothGenerations, s.onRunning(s.setTimeout)},
		{"POST /sandboxes/{id}/refreshes", RouteRefreshes, BothGenerations, s.onRunning(s.refresh)},
		{"PUT /sandboxes/{id}/network", RouteNetwork, BothGenerations, s.onRunning(s.updateNetwork)},
		{"POST /sandboxes/{id}/snapshots", RouteSnapshot, BothGenerations, s.onRunning(s.snapshot)},
		{"POST /sandboxes/{id}/fork", RouteFork, BothGenerations, s.onRunning(s.fork)},
		{"GET /snapshots", RouteListSnapshots, BothGenerations, s.listSnapshots},
		{"DELETE /templates/{reference}", RouteDeleteTemplate, BothGenerations, s.deleteTemplate},
		{"GET /templates/aliases/{reference}", RouteAlias, BothGenerations, s.alias},
		{"/", "", BothGenerations, noRoute},
	} {
		if wanted := s.options.Generation; wanted != BothGenerations && e.generation != BothGenerations && e.generation != wanted {
			e.route, e.handle = "", noRoute
		}
		mux.HandleFunc(e.pattern, func(w http.ResponseWriter, r *http.Request) {
			s.recorder.serve(w, r, e.route, false, func(w http.ResponseWriter, r *http.Request) { s.answer(w, r, e.handle) })
		})
	}
	return mux
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request, handle func(call) (answer, error)) {
	var a answer
	body, err := io.ReadAll(r.Body)
	s.mu.Lock()
	switch r.Header.Get("X-API-Key") {
	case s.APIKey:
	case OtherTeamKey:
		handle = asOtherTeam
	default:
		err = refusal(http.StatusUnauthorized, "the API key is missing or invalid")
	}
	if err == nil {
		a, err = handle(call{r, body})
	}
	s.mu.Unlock()
	maps.Copy(w.Header(), a.header)
	switch {
	case err != nil:
		writeJSON(w, asRefusal(err).Code, asRefusal(err))
	case a.body == nil:
		w.WriteHeader(a.status)
	default:
		writeJSON(w, a.status, a.body)
	}
}

func asOtherTeam(c call) (answer, error) {
	if c.Method == http.MethodGet && (strings.HasSuffix(c.URL.Path, "/sandboxes") || c.URL.Path == "/snapshots") {
		return answer{status: http.StatusOK, body: []struct{}{}}, nil
	}
	return answer{}, notFound(c.PathValue("id"))
}

// decode reads a body that must be there, over the defaults in into.
func (c call) decode(into any) error {
	if !strings.HasPrefix(c.Header.Get("Content-Type"), "application/json") {
		return invalid("the body must be application/json")
	}
	if err := json.Unmarshal(c.body, into); err != nil {
		return invalid("invalid body: %v", err)
	}
	return nil
}

func (c call) decodeOptional(into any) error {
	if len(c.body) == 0 {
		return nil
	}
	return c.decode(into)
}

var sandboxID = regexp.MustCompile(`^([a-z0-9]+)(-[a-z0-9]+)?$`)

func notFound(id string) error {
	return refusal(http.StatusNotFound, "sandbox %q doesn't exist or you don't have access to it", id)
}

var errInTransition = refusal(http.StatusConflict, "the sandbox is changing state")

func (s *Server) onSandbox(handle func(call, *sandbox) (answer, error)) func(call) (answer, error) {
	return func(c call) (answer, error) {
		id := sandboxID.FindStringSubmatch(c.PathValue("id"))
		if id == nil {
			return answer{}, invalid("invalid sandbox ID")
		}
		b := s.sandboxes[id[1]]
		if b == nil {
			return answer{}, notFound(id[1])
		}
		return handle(c, b)
	}
}

// onRunning answers for a paused sandbox just as for one that is gone.
func (s *Server) onRunning(handle func(call, *sandbox) (answer, error)) func(call) (answer, error) {
	return s.onSandbox(func(c call, b *sandbox) (answer, error) {
		switch {
		case b.State != Running:
			return answer{}, notFound(b.ID)
		case b.snapshotting:
			return answer{}, errInTransition
		default:
			return handle(c, b)
		}
	})
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

func (s *Server) lifetime(timeout, least int32) (time.Duration, error) {
	switch {
	case timeout < least:
		return 0, invalid("timeout must be at least %d", least)
	case seconds(timeout) > s.options.MaxLifetime:
		return 0, invalid("Timeout cannot be greater than %g hours", s.options.MaxLifetime.Hours())
	default:
		return seconds(timeout), nil
	}
}
