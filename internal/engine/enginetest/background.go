package enginetest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Services and jobs: the commands that have no caller attached. A service is never restarted,
// and its journal is only the end of its output.

type service struct {
	*process
	revision string
	command  sdk.ExecRequest
	output   tail
	done     chan struct{} // it has exited, and its output is complete
}

// tail keeps the end of a service's output.
type tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *tail) Write(data []byte) (int, error) {
	const limit = 4 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, data...)
	t.kept = t.kept[max(0, len(t.kept)-limit):]
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.kept)
}

// stopGrace is how long a service gets to end by itself.
const stopGrace = time.Second

func (s *sandbox) serviceData(name string) string { return filepath.Join(s.dir, "services", name) }

func (r runtime) StartService(ctx context.Context, req sdk.ServiceRequest) error {
	return r.do(ctx, "StartService", req, func(s *sandbox) (err error) {
		if old := s.session.services[req.Name]; old != nil {
			old.kill()
		}
		if err := os.MkdirAll(s.serviceData(req.Name), 0o700); err != nil {
			return err
		}
		command := req.Process
		command.Env = map[string]string{"SBX_SERVICE_DATA": s.serviceData(req.Name)}
		maps.Copy(command.Env, req.Process.Env)
		maps.Copy(command.Env, req.Secrets)
		started := &service{revision: req.Revision, command: command, done: make(chan struct{})}
		if started.process, err = s.spawn(command); err != nil {
			return err
		}
		s.session.services[req.Name] = started
		go func() {
			defer close(started.done)
			_, _ = started.attend(context.Background(), sdk.ExecRequest{Stdout: &started.output, Stderr: &started.output})
		}()
		return nil
	}, sdk.CapServices)
}

func (r runtime) StopService(ctx context.Context, req sdk.StopServiceRequest) error {
	return r.do(ctx, "StopService", req, func(s *sandbox) error {
		if started := s.session.services[req.Name]; started != nil {
			started.signal(sdk.SignalTerminate)
			grace, cancel := context.WithTimeout(ctx, stopGrace)
			defer cancel()
			r.backend.await(grace, started.exited)
			started.kill()
		}
		if !req.Remove {
			return nil
		}
		delete(s.session.services, req.Name)
		return os.RemoveAll(s.serviceData(req.Name))
	})
}

func (r runtime) Services(ctx context.Context) ([]sdk.ServiceStatus, error) {
	return enter(ctx, r, "Services", nil, func(s *sandbox) (listed []sdk.ServiceStatus, _ error) {
		for _, name := range slices.Sorted(maps.Keys(s.session.services)) {
			listed = append(listed, s.session.services[name].status(name))
		}
		return listed, nil
	})
}

func (s *service) status(name string) sdk.ServiceStatus {
	status := sdk.ServiceStatus{Name: name, Revision: s.revision, Running: s.running()}
	if !status.Running {
		<-s.done
		status.ExitCode = s.result().ExitCode
	}
	status.Output = s.output.String()
	return status
}

type job struct {
	sdk.Job
	process *process
	output  []sdk.JobOutput
	size    int64
	changed chan struct{} // closed and replaced at each change
}

func (j *job) announce() {
	close(j.changed)
	j.changed = make(chan struct{})
}

var errOutputLimit = errors.New("the job reached its output limit")

// jobWriter keeps one of a job's streams.
type jobWriter struct {
	backend *Backend
	job     *job
	limit   int64
	stderr  bool
}

func (w jobWriter) Write(data []byte) (n int, err error) {
	w.backend.mu.Lock()
	defer w.backend.mu.Unlock()
	j := w.job
	if w.limit > 0 && j.size+int64(len(data)) > w.limit {
		data, err = data[:w.limit-j.size], errOutputLimit
	}
	j.output = append(j.output, sdk.JobOutput{Offset: j.size, Stderr: w.stderr, Data: bytes.Clone(data)})
	j.size += int64(len(data))
	j.announce()
	return len(data), err
}

func (s *sandbox) job(id string) (*job, error) {
	if i := slices.IndexFunc(s.jobs, func(j *job) bool { return j.ID == id }); i >= 0 {
		return s.jobs[i], nil
	}
	return nil, sdk.Errorf(sdk.CodeNotFound, "the sandbox has no job %s", id)
}

func (r runtime) StartJob(ctx context.Context, req sdk.JobRequest) error {
	return r.do(ctx, "StartJob", req, func(s *sandbox) error {
		if _, err := s.job(req.ID); err == nil {
			return sdk.Errorf(sdk.CodeInvalid, "the sandbox already has a job %s", req.ID)
		}
		command := req.Process
		p, err := s.spawn(command)
		if err != nil {
			return err
		}
		j := &job{process: p, changed: make(chan struct{})}
		j.Job = sdk.Job{ID: req.ID, Command: cmp.Or(command.Line, strings.Join(command.Argv, " ")), Status: sdk.JobRunning, StartedAt: time.Now()}
		s.jobs = append(s.jobs, j)
		command.Stdout, command.Stderr = jobWriter{r.backend, j, req.OutputLimit, false}, jobWriter{r.backend, j, req.OutputLimit, true}
		go r.backend.attendJob(s.session, j, command)
		return nil
	})
}

func (b *Backend) attendJob(session *session, j *job, command sdk.ExecRequest) {
	result, err := j.process.attend(context.Background(), command)
	if errors.Is(err, errOutputLimit) {
		result = sdk.ExecResult{ExitCode: 1, Reason: sdk.ExitOutputLimit}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if j.Status = sdk.JobLost; session.ctx.Err() == nil {
		j.Status, j.Result, j.EndedAt = sdk.JobEnded, result, time.Now()
	}
	j.announce()
}

func (r runtime) Jobs(ctx context.Context) ([]sdk.Job, error) {
	return enter(ctx, r, "Jobs", nil, func(s *sandbox) (listed []sdk.Job, _ error) {
		for _, j := range s.jobs {
			if !j.process.running() {
				r.backend.awaitJob(ctx, j)
			}
			listed = append(listed, j.Job)
		}
		return listed, ctx.Err()
	})
}

func (b *Backend) awaitJob(ctx context.Context, j *job) {
	for j.Status == sdk.JobRunning && ctx.Err() == nil {
		b.await(ctx, j.changed)
	}
}

func (r runtime) ReadJob(ctx context.Context, req sdk.ReadJobRequest) (sdk.Job, error) {
	return enter(ctx, r, "ReadJob", req, func(s *sandbox) (sdk.Job, error) {
		if started := s.session.services[req.ID]; req.Service && started != nil {
			if req.Follow {
				r.backend.await(ctx, started.done)
			}
			status := started.status(req.ID)
			_, err := io.WriteString(req.Writer(), status.Output)
			return status.Job(), err
		}
		j, err := s.job(req.ID)
		for read := 0; err == nil; err = cmp.Or(err, ctx.Err()) {
			state, changed, unread := j.Job, j.changed, j.output[read:]
			read = len(j.output)
			r.backend.unlocked(func() { err = replay(unread, req) })
			if err != nil || !req.Follow || state.Status != sdk.JobRunning {
				return state, err
			}
			r.backend.await(ctx, changed)
		}
		return sdk.Job{}, err
	})
}

func replay(pieces []sdk.JobOutput, req sdk.ReadJobRequest) error {
	for _, piece := range pieces {
		skip := max(0, req.Offset-piece.Offset)
		if req.Output == nil || skip >= int64(len(piece.Data)) {
			continue
		}
		piece.Offset, piece.Data = piece.Offset+skip, piece.Data[skip:]
		if err := req.Output(piece); err != nil {
			return err
		}
	}
	return nil
}

func (r runtime) SignalJob(ctx context.Context, req sdk.SignalJobRequest) error {
	return r.do(ctx, "SignalJob", req, func(s *sandbox) error {
		j, err := s.job(req.ID)
		if err != nil || j.Status != sdk.JobRunning {
			return err
		}
		if j.process.signal(req.Signal); req.Signal == sdk.SignalKill {
			r.backend.awaitJob(ctx, j)
		}
		return ctx.Err()
	})
}
