// Package e2btest is a stand-in for E2B on loopback: its control plane, its
// proxy, envd and the code interpreter, quirks included. It records requests
// and injects faults.
//
// Commands and code really run. Each sandbox has its own user, mount, process
// and network namespaces, a root folder in memory, and the host's /usr read-only,
// so it needs Linux 5.12 or later: see [Available]. Its users are root, user
// (uid 1000, the default) and nobody.
//
// It differs from the service in these ways:
//   - Network rules are checked and recorded, but not enforced: whatever they
//     say, a sandbox has its own loopback and no way out. No test of a network
//     policy can be proved here, and none of CPU, memory or disk sizes. No header
//     rule is applied, and a sandbox gets no authority for one.
//   - Unless the tests run as root, all users share one uid: see [Server.SeparateUsers].
//   - A pause stops processes with a signal, and their clocks run on. A snapshot
//     or fork holds files, with those in /run and /dev/shm, but no processes.
//   - envd has no watchers, file metadata, compose or metrics.
//   - The interpreter is the host's python3, node and bash, without Jupyter.
//     Python has display and the _repr_png_ family.
//   - Only a few messages have the service's wording. Rely on statuses and codes.
package e2btest

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest/internal/machine"
)

// Domain is what responses give as their sandbox's domain. Nothing is served
// there: clients need [Server.SandboxURL].
const Domain = "e2b.localhost"

// OtherTeamKey is the API key of a team that has nothing, and can make nothing.
const OtherTeamKey = "e2b_0123456789abcdef0123456789abcdef01234567"

// A Generation picks the routes for create and connect. The others answer 404.
type Generation int

// The generations.
const (
	BothGenerations Generation = iota
	OldRoutes                  // POST /sandboxes and /sandboxes/{id}/connect
	NewRoutes                  // the same under /v2
)

// Options describe the account. The zero value is a Hobby plan.
type Options struct {
	Generation Generation
	// MaxRunning is the quota of running sandboxes: 20 unless set.
	MaxRunning int
	// MaxLifetime is the longest continuous run: an hour unless set.
	MaxLifetime time.Duration
	// PageSize, if set, shortens the pages of lists.
	PageSize int
	// NoHeaderRules makes it a team for which that feature is off.
	NoHeaderRules bool
	// Templates add to, or replace, base and code-interpreter-v1.
	Templates []Template
}

// A Server is a running stand-in.
type Server struct {
	APIURL     string
	SandboxURL string
	APIKey     string

	options  Options
	secret   string // from which tokens derive
	servers  []*http.Server
	recorder recorder

	// mu is held throughout each call to the control plane.
	mu        sync.Mutex
	closed    bool
	sandboxes map[string]*sandbox
	templates []*template
}

// Available says why the stand-in cannot run on this host, if it cannot.
func Available() error {
	if _, err := machine.Probe(); err != nil {
		return fmt.Errorf("the E2B stand-in cannot run here: %w", err)
	}
	return nil
}

// Start runs a stand-in until the test ends. It fails the test where [Available] would fail.
func Start(t testing.TB, options Options) *Server {
	t.Helper()
	s, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// New runs a stand-in until it is closed.
func New(options Options) (*Server, error) {
	if err := Available(); err != nil {
		return nil, err
	}
	options.MaxRunning = cmp.Or(options.MaxRunning, 20)
	options.MaxLifetime = cmp.Or(options.MaxLifetime, time.Hour)
	s := &Server{
		APIKey: newKey(), options: options, secret: rand.Text(),
		sandboxes: map[string]*sandbox{}, templates: initialTemplates(options.Templates),
	}
	var err error
	if s.APIURL, err = s.listen(s.controlPlane()); err == nil {
		s.SandboxURL, err = s.listen(s.proxy())
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("starting the E2B stand-in: %w", err)
	}
	return s, nil
}

func newKey() string {
	key := make([]byte, 20)
	rand.Read(key)
	return "e2b_" + hex.EncodeToString(key)
}

// RotateKey gives the team a new APIKey, and revokes the old one.
func (s *Server) RotateKey() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.APIKey = newKey()
}

// quiet takes complaints about broken connections, which are part of the job.
func quiet() *log.Logger { return log.New(io.Discard, "", 0) }

func (s *Server) listen(handler http.Handler) (url string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler}
	s.servers = append(s.servers, server)
	go func() { _ = server.Serve(listener) }()
	return "http://" + listener.Addr().String(), nil
}

// Close ends every sandbox and stops listening.
func (s *Server) Close() {
	for _, server := range s.servers {
		_ = server.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, b := range s.sandboxes {
		s.kill(b)
	}
}

// Env returns the variables that point an E2B client here, as NAME=value.
func (s *Server) Env() []string {
	return []string{"E2B_API_KEY=" + s.APIKey, "E2B_API_URL=" + s.APIURL, "E2B_SANDBOX_URL=" + s.SandboxURL, "E2B_DOMAIN=" + Domain}
}

// SeparateUsers says whether each user has a uid of its own. If not, commands
// still see the uid that they should, but every user owns every file and may
// signal every process, and envd names root as the owner.
func (*Server) SeparateUsers() bool {
	separate, _ := machine.Probe()
	return separate
}

func randomID() string {
	const alphabet = "abcdefghijklmnopqrstuvwxyz0123456789"
	id := make([]byte, 20)
	rand.Read(id)
	for i, b := range id {
		id[i] = alphabet[int(b)%len(alphabet)]
	}
	return string(id)
}
