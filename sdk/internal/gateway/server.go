package gateway

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
	"github.com/sbx-provisioner/sbx/sdk/internal/proxy"
)

// Sandbox is a gateway's connection to one run of its sandbox's guest.
type Sandbox interface {
	// Listen opens a port of the sandbox's loopback until ctx ends, or none for zero.
	// done is closed with it.
	Listen(ctx context.Context, port uint16) (accept Accept, done <-chan struct{}, err error)
	Dial(ctx context.Context, port uint16) (duplex.Conn, error)

	// Intercept gives the connections and the DNS queries that the sandbox sends to other hosts, as
	// [intercept.Conn], until ctx ends. InterceptAll can give other UDP too, but only on this machine.
	Intercept(ctx context.Context) (Accept, error)
	InterceptAll(ctx context.Context, scope intercept.Scope) (*intercept.Listener, error)

	// Redirect replaces the NAT rules of links.
	Redirect(ctx context.Context, redirects []intercept.Redirect) error
}

// Server is a running gateway.
type Server struct {
	folder  Folder
	sandbox Sandbox
	first   Record // for its owner, its parents and its kind of loopback, which never change
	log     *logWriter
	proxy   *proxy.Proxy

	serving context.Context // ends as soon as any route fails
	fail    context.CancelCauseFunc

	mu     sync.Mutex       // held for each change
	routes map[route]func() // those that are open, with what closes them

	redirects []intercept.Redirect // those in force
	ticket    string               // of the credentials whose values it has
}

// Start serves the folder's record, and marks the gateway as running. Call it while the
// process still shares the folder's lock, since it records the host ports that it picks.
func (f Folder) Start(ctx context.Context, sandbox Sandbox) (*Server, error) {
	record, err := f.Record()
	if err != nil {
		return nil, err
	}
	if !record.Active() {
		return nil, errors.New("no rules are in force")
	}
	// A socket's path may have about 100 bytes, of which Home could take all.
	if err := os.Chdir(filepath.Dir(string(f))); err != nil {
		return nil, err
	}
	s := &Server{folder: f, sandbox: sandbox, first: *record, log: openLog(f), routes: map[route]func(){}}
	s.proxy = proxy.New(hostrule.List{}, s.log.add)
	if err := s.useParents(); err != nil {
		return nil, err
	}
	s.proxy.KeepNames(f.path(namesFile))
	s.proxy.SetHostName(filepath.Base(string(f))) // its id
	_ = s.loadCredentials(nil)                    // if their files are damaged, sbx is about to write them again
	s.serving, s.fail = context.WithCancelCause(ctx)
	// A listener is the only way to learn that the sandbox has ended.
	if _, err := s.listen(s.serving, 0); err != nil {
		return nil, err
	}
	if err := s.apply(record); err != nil {
		return nil, err
	}
	if len(record.Ports) > 0 {
		if err := f.write(recordFile, record); err != nil {
			return nil, err
		}
	}
	if err := s.openControl(); err != nil {
		return nil, err
	}
	return s, f.markRunning()
}

// Wait returns why the gateway can serve no longer, once its log is saved.
func (s *Server) Wait() error {
	<-s.serving.Done()
	s.log.save()
	return context.Cause(s.serving)
}

// listen opens a port in the sandbox. The gateway fails if it closes before ctx ends.
func (s *Server) listen(ctx context.Context, port uint16) (Accept, error) {
	accept, done, err := s.sandbox.Listen(ctx, port)
	if err != nil {
		return nil, err
	}
	go func() {
		if <-done; ctx.Err() == nil {
			s.fail(errors.New("the sandbox has ended"))
		}
	}()
	return accept, nil
}

// open starts a route, unless it is open.
func (s *Server) open(r route) error { return s.openWith(r, r.open) }

func (s *Server) openWith(r route, open func(context.Context, *Server) (serve func() error, err error)) error {
	if s.routes[r] != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(s.serving)
	serve, err := open(ctx, s)
	if err != nil {
		cancel()
		return err
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := serve(); ctx.Err() == nil {
			s.fail(err)
		}
	})
	s.routes[r] = func() {
		cancel()
		serving.Wait()
	}
	return nil
}

// keepOnly closes every other route, with its connections.
func (s *Server) keepOnly(keep map[route]bool) {
	for r, closeRoute := range s.routes {
		if !keep[r] {
			closeRoute()
			delete(s.routes, r)
		}
	}
}

// narrow closes all that a record does not allow, and opens nothing.
func (s *Server) narrow(record Record) error {
	if record.SharedLoopback != s.first.SharedLoopback || record.Open != s.first.Open {
		return errors.New("the sandbox is getting another loopback")
	}
	if !s.hasParentsOf(record) {
		return errors.New("the gateway is getting other parent proxies")
	}
	rules, err := record.Rules()
	if err != nil {
		return err
	}
	s.proxy.SetRules(s.proxy.Rules().Intersect(rules))
	s.keepOnly(record.routes())
	return nil
}

// apply serves exactly a record, and fills in the host ports that it picks. If it fails,
// it has only narrowed.
func (s *Server) apply(record *Record) (err error) {
	if err := s.narrow(*record); err != nil {
		return err
	}
	rules, err := record.Rules()
	if err != nil {
		return err
	}
	narrowed, kept := s.proxy.Rules(), map[route]bool{}
	for r := range s.routes {
		kept[r] = true
	}
	defer func() {
		if err != nil {
			s.proxy.SetRules(narrowed)
			s.keepOnly(kept)
		}
	}()
	if err := s.openLinks(*record); err != nil {
		return err
	}
	if err := s.openPorts(record); err != nil {
		return err
	}
	s.proxy.Trust(record.Authorities)
	s.proxy.SetRules(rules)
	for _, r := range []route{proxyRoute{}, transparentRoute{}, openRoute{}} {
		if record.routes()[r] {
			if err := s.open(r); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkSandbox fails if the sandbox has restarted, even if no listener has noticed yet.
func (s *Server) checkSandbox() error {
	ctx, cancel := context.WithCancel(s.serving)
	defer cancel()
	_, _, err := s.sandbox.Listen(ctx, 0)
	return err
}
