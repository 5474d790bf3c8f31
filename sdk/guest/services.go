package guest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/restart"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/internal/journal"
	"github.com/sbx-provisioner/sbx/sdk/internal/syncmap"
)

// stopGrace is how long a service gets to end by itself.
const stopGrace = 3 * time.Second

// service is one start of a service, with its restarts.
type service struct {
	name, revision string
	command        command
	output         bounded.Tail
	log            *job // its entry and its end are the service's

	mu      sync.Mutex
	process *child        // the latest; nil if its program did not start
	halted  chan struct{} // closed once nothing may start again
}

func (run *service) Write(p []byte) (int, error) {
	return io.MultiWriter(&run.output, jobStream{job: run.log}).Write(p)
}

// halt forbids restarts, and returns the last process.
func (run *service) halt() *child {
	run.mu.Lock()
	defer run.mu.Unlock()
	if !run.isHalted() {
		close(run.halted)
	}
	return run.process
}

func (run *service) isHalted() bool {
	select {
	case <-run.halted:
		return true
	default:
		return false
	}
}

func (run *service) end(exitCode int) {
	log := run.log
	log.mu.Lock()
	defer log.mu.Unlock()
	log.output.Close()
	log.entry.Running = false
	log.entry.Exit = &journal.Exit{Code: exitCode, Reason: string(sdk.ExitNormal), Output: log.output.Offset, EndedAt: time.Now()}
	close(log.ended)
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
	env := map[string]string{sdk.ServiceDataVariable: s.dataDir(req.Name)}
	maps.Copy(env, asked.Env)
	maps.Copy(env, req.Secrets)
	cmd, err := s.plan(sdk.ExecRequest{Argv: asked.Argv, Line: asked.Line, Dir: asked.Dir, Env: env, Secrets: asked.Secrets, Path: asked.Path})
	if err != nil {
		return err
	}
	return s.services.change(req.Name, func(last *service) (*service, error) {
		if err := s.halt(ctx, last); err != nil {
			return nil, err
		}
		if err := s.user.Do(func() error { return os.MkdirAll(env[sdk.ServiceDataVariable], 0o700) }); err != nil {
			return nil, fmt.Errorf("making the data folder of service %s: %w", req.Name, err)
		}
		files := s.serviceJournal(req.Name)
		files.discard()
		run := &service{name: req.Name, revision: req.Revision, command: cmd, halted: make(chan struct{}), log: &job{
			ended: make(chan struct{}), entry: journal.Entry{ID: req.Name, Running: true},
			output: journal.Writer{Create: files.create, Remove: files.remove},
		}}
		if wait, exitCode := s.launch(run); wait == nil {
			run.end(exitCode)
		} else {
			go func() { run.end(s.attend(run, wait, req.RestartOnFailure)) }()
		}
		return run, nil
	})
}

// launch starts a service's process, and returns a function that waits for its exit code. If
// nothing started, it returns the code to report instead.
func (s *server) launch(run *service) (wait func() int, exitCode int) {
	run.mu.Lock()
	defer run.mu.Unlock()
	if run.isHalted() {
		return nil, 128 + int(syscall.SIGTERM)
	}
	wiring := sdk.ExecRequest{Stdout: run, Stderr: run, MergeOutput: true, Started: func() {}}
	streams, err := openStreams(wiring, run.command.user)
	if err != nil {
		return nil, reportFailure(wiring, run.command.argv[0], err).ExitCode
	}
	process, err := run.command.start(s.children, streams)
	streams.closeChildEnds()
	if run.process = process; err != nil {
		streams.closeOwnEnds()
		return nil, reportFailure(wiring, run.command.argv[0], err).ExitCode
	}
	streams.flow(nil)
	return func() int {
		status := <-process.exited
		<-streams.finish()
		return resultOf(status).ExitCode
	}, 0
}

// attend returns a service's last exit code.
func (s *server) attend(run *service, wait func() int, restarts bool) (exitCode int) {
	var schedule restart.Schedule
	for wait != nil {
		began := time.Now()
		if exitCode = wait(); !restarts || run.isHalted() {
			break
		}
		pause, again := schedule.After(exitCode, time.Since(began), run)
		if !again {
			break
		}
		_ = s.children.kill(run.process) // a child that stays may hold the port, which the next start reports
		select {
		case <-run.halted:
			return exitCode
		case <-time.After(pause):
		}
		wait, exitCode = s.launch(run)
	}
	return exitCode
}

func (s *server) findService(name string) (*service, error) {
	if run, started := s.services.runs.Load(name); started {
		return run, nil
	}
	return nil, sdk.Errorf(sdk.CodeInvalid, "service %s has not been started", name)
}

// planInService gives a command the folder and the variables of its service.
func (s *server) planInService(req sdk.ExecRequest) (command, error) {
	run, err := s.findService(req.Service)
	if err != nil {
		return command{}, err
	}
	if !filepath.IsAbs(req.Dir) {
		req.Dir = filepath.Join(run.command.dir, req.Dir)
	}
	env := maps.Clone(run.command.env)
	delete(env, "PWD")
	maps.Copy(env, req.Env)
	req.Service, req.Env = "", env
	return s.plan(req)
}

func (s *server) StopService(ctx context.Context, req sdk.StopServiceRequest) error {
	return s.services.change(req.Name, func(last *service) (*service, error) {
		if err := s.halt(ctx, last); err != nil || !req.Remove {
			return last, err
		}
		s.serviceJournal(req.Name).discard()
		// Also with no run: the data may be from before a restart.
		if err := s.user.Do(func() error { return hostfs.RemoveTree(s.dataDir(req.Name)) }); err != nil {
			return nil, fmt.Errorf("removing the data of service %s: %w", req.Name, err)
		}
		return nil, nil
	})
}

// halt also kills the remaining children of a service that has exited.
func (s *server) halt(ctx context.Context, run *service) error {
	if run == nil {
		return nil
	}
	if process := run.halt(); process != nil {
		s.children.signal(process, syscall.SIGTERM)
		awaitEnd(ctx, run.log.ended)
		if err := s.children.kill(process); err != nil {
			return fmt.Errorf("stopping service %s: %w", run.name, err)
		}
	}
	awaitEnd(ctx, run.log.ended)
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
		entry, _ := run.log.observe()
		status := sdk.ServiceStatus{Name: run.name, Revision: run.revision, Running: entry.Running, Output: run.output.String()}
		if entry.Exit != nil {
			status.ExitCode = entry.Exit.Code
		}
		report = append(report, status)
	}
	return report, nil
}

// ownDir is in the temp folder, which every level can write and a restart keeps.
func (s *server) ownDir() string {
	return filepath.Join(cmp.Or(s.env["TMPDIR"], "/tmp"), sdk.OwnFolder)
}

func (s *server) dataDir(name string) string { return filepath.Join(s.ownDir(), "services", name) }

func (s *server) serviceJournal(name string) journalFiles {
	return journalFiles{s.user, filepath.Join(s.ownDir(), "service-logs", name)}
}
