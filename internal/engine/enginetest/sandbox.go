package enginetest

import (
	"cmp"
	"context"
	"net"
	"path/filepath"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

var errNotRunning = sdk.Errorf(sdk.CodeDied, "the sandbox is not running")

type sandbox struct {
	ref     sdk.Ref
	name    string
	dir     string
	created time.Time

	spec     sdk.Spec
	status   sdk.Status
	cause    sdk.Cause
	lastUsed time.Time
	session  *session // the latest
	jobs     []*job
}

// A session lasts from one start of a sandbox to its next stop.
type session struct {
	ctx         context.Context
	end         context.CancelFunc
	secrets     map[string]string
	credentials []sdk.Credential
	services    map[string]*service
	processes   []*process
}

func (s *sandbox) workspace() string {
	if s.spec.Mount != nil {
		return s.spec.Mount.Source
	}
	return filepath.Join(s.dir, "workspace")
}

func (s *sandbox) checkOwner(ref sdk.Ref) error {
	if ref.Owner != s.ref.Owner {
		return sdk.Errorf(sdk.CodeDenied, "sandbox %s belongs to another state", ref.ID)
	}
	return nil
}

func (s *sandbox) start() error {
	switch {
	case s.cause == sdk.CauseExpired:
		return sdk.Errorf(sdk.CodeExpired, "the sandbox has expired")
	case s.status == sdk.StatusFailed:
		return sdk.Errorf(sdk.CodeInvalid, "the sandbox has failed")
	case s.status != sdk.StatusRunning:
		s.status, s.cause, s.lastUsed = sdk.StatusRunning, "", time.Now()
		s.session = &session{services: map[string]*service{}}
		s.session.ctx, s.session.end = context.WithCancel(context.Background())
	}
	return nil
}

func (s *sandbox) stop(cause sdk.Cause) {
	if s.status == sdk.StatusRunning {
		s.status, s.cause, s.session.secrets = sdk.StatusStopped, cause, nil
		s.session.credentials = nil
		s.session.end()
		s.session.killAll()
	}
}

func (s *session) killAll() {
	for _, p := range s.processes {
		p.kill()
	}
	s.processes = nil
}

// describe gives each port an address, but nothing forwards a host port or carries a link.
func (s *sandbox) describe() sdk.Sandbox {
	described := sdk.Sandbox{
		ID: s.ref.ID, BackendID: "fake-" + s.ref.ID, Name: s.name, Status: s.status, Cause: s.cause,
		WorkspacePath: s.workspace(), HostPath: s.workspace(), CreatedAt: s.created, ExpiresAt: s.spec.Lifetime.From(s.created).At,
	}
	if keepAlive := s.spec.Lifetime.KeepAlive; keepAlive > 0 && s.status == sdk.StatusRunning {
		if idle := s.lastUsed.Add(keepAlive); described.ExpiresAt.IsZero() || idle.Before(described.ExpiresAt) {
			described.ExpiresAt = idle
		}
	}
	if len(s.spec.Ports) > 0 {
		described.Ports = map[string]sdk.Endpoint{}
	}
	for _, port := range s.spec.Ports {
		if port.LinksOnly {
			continue
		}
		address := loopback(cmp.Or(port.HostPort, port.Port)).String()
		described.Ports[port.Name] = sdk.Endpoint{URL: "http://" + address, Address: address}
	}
	return described
}

func loopback(port uint16) *net.TCPAddr {
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)}
}
