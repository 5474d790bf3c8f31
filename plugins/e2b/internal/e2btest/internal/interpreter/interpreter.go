// Package interpreter stands in for E2B's code interpreter, with plain python3,
// node and bash where the real one has Jupyter. It checks no token.
package interpreter

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
)

const home = "/home/user"

type server struct {
	env       []string
	variables map[string]string // the sandbox's

	mu       sync.Mutex
	contexts []*codeContext
	defaults map[string]*codeContext // by language
}

// New returns the interpreter's routes. Code sees the variables in env.
func New(env map[string]string) http.Handler {
	s := &server{env: []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/root", "LANG=C.UTF-8"}, variables: env, defaults: map[string]*codeContext{}}
	s.defaultContext("python")
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { reply(w, "OK") })
	mux.HandleFunc("POST /execute", s.execute)
	mux.HandleFunc("POST /contexts", s.create)
	mux.HandleFunc("GET /contexts", func(w http.ResponseWriter, _ *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		reply(w, s.contexts)
	})
	mux.HandleFunc("POST /contexts/{id}/restart", s.restart)
	mux.HandleFunc("DELETE /contexts/{id}", s.remove)
	return mux
}

func reply(w http.ResponseWriter, value any) {
	body, _ := json.Marshal(value)
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
}

func decode(w http.ResponseWriter, r *http.Request, into any) bool {
	err := json.NewDecoder(r.Body).Decode(into)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
	return err == nil
}

func (s *server) newContext(language, cwd string) *codeContext {
	return &codeContext{ID: strings.ToLower(rand.Text()), Language: language, Cwd: cmp.Or(cwd, home), env: s.env}
}

func canonical(language string) string {
	language = strings.ToLower(strings.TrimSpace(language))
	return cmp.Or(map[string]string{"": "python", "js": "javascript", "ts": "typescript"}[language], language)
}

// defaultContext returns nil for a language that has no driver.
func (s *server) defaultContext(language string) *codeContext {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := drivers[language]; known && s.defaults[language] == nil {
		s.defaults[language] = s.newContext(language, home)
		s.contexts = append(s.contexts, s.defaults[language])
	}
	return s.defaults[language]
}

// find answers the request itself when it returns nil.
func (s *server) find(w http.ResponseWriter, id string) *codeContext {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.contexts {
		if c.ID == id {
			return c
		}
	}
	http.Error(w, "Context "+id+" not found", http.StatusNotFound)
	return nil
}

func (s *server) create(w http.ResponseWriter, r *http.Request) {
	var request struct{ Language, Cwd string }
	if !decode(w, r, &request) {
		return
	}
	c := s.newContext(canonical(request.Language), request.Cwd)
	if _, err := c.liveKernel(); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.contexts = append(s.contexts, c)
	reply(w, c)
}

func (s *server) restart(w http.ResponseWriter, r *http.Request) {
	if c := s.find(w, r.PathValue("id")); c != nil {
		c.reset()
		reply(w, nil)
	}
}

func (s *server) remove(w http.ResponseWriter, r *http.Request) {
	c := s.find(w, r.PathValue("id"))
	if c == nil {
		return
	}
	c.reset()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.contexts = slices.DeleteFunc(s.contexts, func(other *codeContext) bool { return other == c })
	if s.defaults[c.Language] == c {
		delete(s.defaults, c.Language)
	}
	reply(w, nil)
}

func (s *server) execute(w http.ResponseWriter, r *http.Request) {
	var request struct {
		cell
		ContextID string `json:"context_id"`
		Language  string `json:"language"`
	}
	if !decode(w, r, &request) {
		return
	}
	var c *codeContext
	switch {
	case request.ContextID != "" && request.Language != "":
		http.Error(w, "Only one of context_id or language can be provided", http.StatusBadRequest)
	case request.ContextID != "":
		c = s.find(w, request.ContextID)
	default:
		if c = s.defaultContext(canonical(request.Language)); c == nil {
			http.Error(w, "no kernel for "+request.Language, http.StatusInternalServerError)
		}
	}
	if c == nil {
		return
	}
	c.cellMu.Lock()
	defer c.cellMu.Unlock()
	k, err := c.liveKernel()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header()["Content-Type"] = nil
	k.execute(r.Context(), request.cell, s.variables, func(l any) {
		_ = json.NewEncoder(w).Encode(l) // a caller that has gone also ends the context
		_ = http.NewResponseController(w).Flush()
	})
}

// A codeContext keeps variables from one cell to the next.
type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
	env      []string

	cellMu sync.Mutex // one cell at a time
	mu     sync.Mutex
	kernel *kernel
}

func (c *codeContext) liveKernel() (k *kernel, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kernel == nil || c.kernel.life.Err() != nil {
		c.kernel, err = startKernel(c.Language, c.Cwd, c.env)
	}
	return c.kernel, err
}

func (c *codeContext) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kernel != nil {
		c.kernel.end(errRestarting)
	}
}
