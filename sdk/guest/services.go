package guest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/internal/syncmap"
)

const (
	dataVariable = "SBX_SERVICE_DATA"

	// stopGrace is how long a service gets to end by itself.
	stopGrace = 3 * time.Second
)

// service is one run of a service.
type service struct {
	name, revision string
	process        *child // nil if its program did not start
	output         bounded.Tail

	ended    chan struct{} // closed once exitCode and output are final
	exitCode int
}

// serviceTable holds the latest run of each service.
type serviceTable struct {
	locks syncmap.Map[string, *sync.Mutex] // by name, so that a slow stop blocks no other service
	runs  syncmap.Map[string, *service]
}

// change replaces a service's run by what work returns. Either may be nil.
func (t *serviceTable) change(name string, work func(last *service) (*service, error)) error {
	lock := t.locks.LoadOrStore(name, &sync.Mutex{})
	lock.Lock()
	defer lock.Unlock()
	last, _ := t.runs.Load(name)
	switch next, err := work(last); {
	case err != nil:
		return err
	case next == nil:
		t.runs.Delete(name)
	default:
		t.runs.Store(name, next)
	}
	return nil
}

func (s *server) StartService(ctx context.Context, req sdk.ServiceRequest) error {
	asked := req.Process
	if asked.Line == "" && len(asked.Argv) == 0 {
		return sdk.Errorf(sdk.CodeUnsupported, "service %s has only an image, and here services are processes; give it a command", req.Name)
	}
	cmd, err := s.plan(sdk.ExecRequest{Argv: asked.Argv, Line: asked.Line, Env: asked.Env, Secrets: asked.Secrets, Path: asked.Path})
	if err != nil {
		return err
	}
	data := s.dataDir(req.Name)
	cmd.env[dataVariable] = data
	return s.services.change(req.Name, func(last *service) (*service, error) {
		if err := s.halt(ctx, last); err != nil {
			return nil, err
		}
		if err := s.user.Do(func() error { return os.MkdirAll(data, 0o700) }); err != nil {
			return nil, fmt.Errorf("making the data folder of service %s: %w", req.Name, err)
		}
		return s.launch(req, cmd)
	})
}

func (s *server) launch(req sdk.ServiceRequest, cmd command) (*service, error) {
	run := &service{name: req.Name, revision: req.Revision, ended: make(chan struct{})}
	wiring := sdk.ExecRequest{Stdout: &run.output, Stderr: &run.output, Started: func() {}}
	streams, err := openStreams(wiring, cmd.user)
	if err != nil {
		return nil, fmt.Errorf("connecting the output of service %s: %w", req.Name, err)
	}
	run.process, err = cmd.start(s.children, streams)
	streams.closeChildEnds()
	if err != nil {
		streams.closeOwnEnds()
		run.exitCode = reportFailure(wiring, cmd.argv[0], err).ExitCode
		close(run.ended)
		return run, nil
	}
	streams.flow(nil)
	go func() {
		run.exitCode = resultOf(<-run.process.exited).ExitCode
		<-streams.finish()
		close(run.ended)
	}()
	return run, nil
}

func (s *server) StopService(ctx context.Context, req sdk.StopServiceRequest) error {
	return s.services.change(req.Name, func(last *service) (*service, error) {
		if err := s.halt(ctx, last); err != nil || !req.Remove {
			return last, err
		}
		// Also with no run: the data may be from before a restart.
		if err := s.user.Do(func() error { return hostfs.RemoveTree(s.dataDir(req.Name)) }); err != nil {
			return nil, fmt.Errorf("removing the data of service %s: %w", req.Name, err)
		}
		return nil, nil
	})
}

// halt also kills the remaining children of a service that has exited.
func (s *server) halt(ctx context.Context, run *service) error {
	if run == nil || run.process == nil {
		return nil
	}
	s.children.signal(run.process, syscall.SIGTERM)
	awaitEnd(ctx, run.ended)
	if err := s.children.kill(run.process); err != nil {
		return fmt.Errorf("stopping service %s: %w", run.name, err)
	}
	awaitEnd(ctx, run.ended)
	return nil
}

// awaitEnd gives up after stopGrace.
func awaitEnd(ctx context.Context, ended <-chan struct{}) {
	select {
	case <-ended:
	case <-ctx.Done():
	case <-time.After(stopGrace):
	}
}

func (s *server) Services(context.Context) ([]sdk.ServiceStatus, error) {
	runs := s.services.runs.Values()
	slices.SortFunc(runs, func(a, b *service) int { return cmp.Compare(a.name, b.name) })
	var report []sdk.ServiceStatus
	for _, run := range runs {
		status := sdk.ServiceStatus{Name: run.name, Revision: run.revision}
		select {
		case <-run.ended:
			status.ExitCode = run.exitCode
		default:
			status.Running = true
		}
		status.Output = run.output.String()
		report = append(report, status)
	}
	return report, nil
}

// ownDir is in the temp folder, which every level can write and a restart keeps.
func (s *server) ownDir() string {
	return filepath.Join(cmp.Or(s.env["TMPDIR"], "/tmp"), sdk.OwnFolder)
}

func (s *server) dataDir(name string) string { return filepath.Join(s.ownDir(), "services", name) }
