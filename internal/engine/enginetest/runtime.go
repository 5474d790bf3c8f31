package enginetest

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

type runtime struct {
	backend   *Backend
	ref       sdk.Ref
	onlyReads bool // it is from ConnectFiles
}

var _ pluginhost.Runtime = runtime{}

var (
	readCalls    = []string{"Stat", "ReadDir", "Survey", "ReadFile", "Download"}
	passiveCalls = []string{"Services", "Jobs", "ReadJob", "Listen", "Dial"} // they do not reset keep_alive
)

// enter is call for a runtime. The effect holds the backend's lock, and must release
// it to wait. If the sandbox ends meanwhile, the call fails as died.
func enter[Answer any](ctx context.Context, r runtime, method string, request any, effect func(*sandbox) (Answer, error), needs ...sdk.Capability) (Answer, error) {
	b := r.backend
	return locked(ctx, b, method, r.ref.ID, request, func() (none Answer, _ error) {
		if r.onlyReads && !slices.Contains(readCalls, method) {
			return none, sdk.Errorf(sdk.CodeDenied, "the sandbox was opened only to read its files")
		}
		s, err := b.find(r.ref, sdk.CodeDied)
		if err != nil {
			return none, err
		}
		session := s.session
		ended := func() bool { return b.sandboxes[r.ref.ID] != s || !r.onlyReads && session.ctx.Err() != nil }
		if ended() {
			return none, errNotRunning
		}
		answer, err := effect(s)
		if ended() {
			return none, errNotRunning
		}
		if !r.onlyReads && !slices.Contains(passiveCalls, method) {
			s.lastUsed = time.Now()
		}
		return answer, err
	}, needs...)
}

// do is enter for a method with no answer.
func (r runtime) do(ctx context.Context, method string, request any, effect func(*sandbox) error, needs ...sdk.Capability) error {
	_, err := enter(ctx, r, method, request, func(s *sandbox) (struct{}, error) { return struct{}{}, effect(s) }, needs...)
	return err
}

// unlocked runs slow work from an effect that holds the lock.
func (b *Backend) unlocked(work func()) {
	b.mu.Unlock()
	defer b.mu.Lock()
	work()
}

func (runtime) Close() error { return nil }

func (r runtime) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	var needs []sdk.Capability
	if req.Terminal != nil {
		needs = append(needs, sdk.CapTerminal)
	}
	if req.User != "" {
		needs = append(needs, sdk.CapUser)
	}
	return enter(ctx, r, "Exec", req, func(s *sandbox) (result sdk.ExecResult, _ error) {
		if req.Service != "" {
			started := s.session.services[req.Service]
			if started == nil {
				return result, sdk.Errorf(sdk.CodeInvalid, "service %s has not been started", req.Service)
			}
			own := started.command
			req.Dir, req.Path, req.Secrets, req.Env = cmp.Or(req.Dir, own.Dir), own.Path, own.Secrets, model.Merge(own.Env, req.Env)
		}
		p, err := s.spawn(req)
		if err == nil {
			r.backend.unlocked(func() { result, err = p.attend(ctx, req) })
		}
		return result, err
	}, needs...)
}

func (r runtime) SetSecrets(ctx context.Context, req sdk.SetSecretsRequest) error {
	return r.do(ctx, "SetSecrets", req, func(s *sandbox) error {
		s.session.secrets = maps.Clone(req.Secrets)
		return nil
	})
}

func (r runtime) KillAll(ctx context.Context) error {
	return r.do(ctx, "KillAll", nil, func(s *sandbox) error {
		s.session.killAll()
		return nil
	})
}

func (r runtime) Interpret(ctx context.Context, req sdk.InterpretRequest) (sdk.Evaluation, error) {
	return enter(ctx, r, "Interpret", req, func(s *sandbox) (sdk.Evaluation, error) {
		_, err := s.environ(sdk.ExecRequest{Secrets: req.Secrets})
		return sdk.Evaluation{Results: []sdk.Display{{Main: true, Text: req.Source}}, ExecutionCount: 1}, err
	}, sdk.CapInterpreter)
}

// Dial uses this machine's loopback, so a test's own listener can play a sandbox's server.
func (r runtime) Dial(ctx context.Context, req sdk.DialRequest) (sdk.Conn, error) {
	return enter(ctx, r, "Dial", req, func(s *sandbox) (sdk.Conn, error) {
		conn, err := net.DialTCP("tcp", nil, loopback(req.Port))
		if err != nil {
			return nil, sdk.Errorf(sdk.CodeUnavailable, "%w", err)
		}
		s.session.bound(ctx, func() { _ = conn.Close() })
		return conn, nil
	}, sdk.CapDial)
}

// bound calls end when ctx ends, and when the session does.
func (s *session) bound(ctx context.Context, end func()) {
	context.AfterFunc(ctx, end)
	context.AfterFunc(s.ctx, end)
}

func (r runtime) Listen(ctx context.Context, req sdk.ListenRequest) (sdk.Listener, error) {
	return enter(ctx, r, "Listen", req, func(s *sandbox) (sdk.Listener, error) {
		tcp, err := net.ListenTCP("tcp", loopback(req.Port))
		if err != nil {
			return nil, sdk.Errorf(sdk.CodeInvalid, "%w", err)
		}
		l := listener{tcp: tcp}
		l.open, l.end = context.WithCancel(ctx)
		s.session.bound(l.open, func() { _ = l.Close() })
		return l, nil
	})
}

type listener struct {
	tcp  *net.TCPListener
	open context.Context
	end  context.CancelFunc
}

func (l listener) Accept() (sdk.Conn, error) {
	conn, err := l.tcp.AcceptTCP()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(l.open, func() { _ = conn.Close() })
	return conn, nil
}

func (l listener) Done() <-chan struct{} { return l.open.Done() }

func (l listener) Close() error {
	defer l.end()
	return l.tcp.Close()
}
