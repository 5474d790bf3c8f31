package guest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/internal/journal"
	"github.com/sbx-provisioner/sbx/sdk/internal/syncmap"
)

// job is a job that this guest started. Its fields take precedence over the journal,
// which the job itself can modify.
type job struct {
	limit   int64
	signals chan sdk.Signal
	ended   chan struct{}

	terminal *jobTerminal // nil if it has none

	mu       sync.Mutex
	entry    journal.Entry
	output   journal.Writer
	killedBy sdk.ExitReason // why the guest has killed it, if it has
	changed  chan struct{}  // closed at the next output, if a reader is following
}

type jobTable struct {
	// starting is held until a new job is in the table, so that its journal is not
	// mistaken for a lost job's.
	starting sync.RWMutex

	syncmap.Map[string, *job] // by id
}

func (s *server) StartJob(_ context.Context, req sdk.JobRequest) error {
	s.jobs.starting.Lock()
	defer s.jobs.starting.Unlock()
	entries := s.jobEntries()
	if slices.ContainsFunc(entries, func(e journal.Entry) bool { return e.ID == req.ID }) {
		return sdk.Errorf(sdk.CodeInvalid, "the sandbox already has a job %s", req.ID)
	}
	for _, id := range journal.Surplus(entries) {
		s.jobs.Delete(id)
		s.journalOf(id).discard()
	}
	files := s.journalOf(req.ID)
	j := &job{
		limit: req.OutputLimit, signals: make(chan sdk.Signal), ended: make(chan struct{}),
		entry:  journal.Entry{ID: req.ID, Head: journal.NewHead(req.Process.Argv, req.Process.Line), Running: true},
		output: journal.Writer{Create: files.create, Remove: files.remove},
	}
	if size := req.Process.Terminal; size != nil {
		j.entry.Terminal, j.terminal = true, newJobTerminal(*size, j.ended)
		req.Process.Stdin, req.Process.Resizes = j.terminal, j.terminal.resizes
	}
	err := files.write(journal.HeadFile, j.entry.Encode())
	if err != nil {
		err = fmt.Errorf("starting the job's journal: %w", err)
	} else {
		started := make(chan error, 1)
		go s.runJob(j, req.Process, started)
		err = <-started
	}
	if err != nil {
		files.discard()
		return err
	}
	s.jobs.Store(req.ID, j)
	return nil
}

// runJob sends once on started, and then runs the job to its end.
func (s *server) runJob(j *job, req sdk.ExecRequest, started chan<- error) {
	defer s.use()()
	if req.Timeout > 0 {
		defer time.AfterFunc(req.Timeout, j.timeOut).Stop()
	}
	running := false
	req.Stdout, req.Stderr, req.Signals = jobStream{j, false}, jobStream{j, true}, j.signals
	req.Started = func() {
		running = true
		started <- nil
	}
	result, err := s.Exec(context.Background(), req)
	if !running {
		started <- err // and StartJob discards the journal, so nothing more may be written
		return
	}

	defer close(j.ended)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entry.Running = false
	if err != nil { // so the job is lost
		j.output.Append(true, fmt.Appendf(nil, "sbx: %v\n", err))
		j.output.Close()
		return
	}
	j.output.Close()
	switch {
	case j.killedBy == sdk.ExitOutputLimit:
		result = sdk.ExecResult{ExitCode: 1, Reason: j.killedBy}
	case j.killedBy == sdk.ExitTimeout && result.Reason == sdk.ExitSignal:
		result = sdk.ExecResult{ExitCode: sdk.TimeoutExitCode, Reason: j.killedBy}
	}
	j.entry.Exit = &journal.Exit{Code: result.ExitCode, Reason: string(result.Reason), Limit: string(result.Limit), Output: j.output.Offset, EndedAt: time.Now()}
	_ = s.journalOf(j.entry.ID).write(journal.ExitFile, j.entry.Exit.Encode()) // on a full disk the status is kept in memory only
}

func (j *job) timeOut() {
	j.mu.Lock()
	j.killedBy = cmp.Or(j.killedBy, sdk.ExitTimeout)
	j.mu.Unlock()
	j.send(sdk.SignalKill)
}

func (j *job) send(signal sdk.Signal) {
	select {
	case j.signals <- signal:
	case <-j.ended:
	}
}

// observe returns the job as it is, and a channel that its next output closes.
func (j *job) observe() (journal.Entry, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.changed == nil {
		j.changed = make(chan struct{})
	}
	return j.entry, j.changed
}

type jobStream struct {
	*job
	stderr bool
}

func (w jobStream) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	allowed := p
	if left := w.limit - w.output.Offset; w.limit > 0 && int64(len(p)) > left {
		if allowed = p[:left]; w.killedBy == "" {
			w.killedBy = sdk.ExitOutputLimit
			go w.send(sdk.SignalKill)
		}
	}
	w.output.Append(w.stderr, allowed)
	if w.terminal != nil {
		w.terminal.show(allowed)
	}
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
	return len(p), nil
}

// jobEntries lists this guest's jobs, and those from before a restart.
func (s *server) jobEntries() (entries []journal.Entry) {
	for _, j := range s.jobs.Values() {
		entry, _ := j.observe()
		entries = append(entries, entry)
	}
	for _, id := range s.journalOf("").names() {
		if _, known := s.jobs.Load(id); journal.ValidID(id) && !known {
			entries = append(entries, s.journalOf(id).entry(id))
		}
	}
	journal.Sort(entries)
	return entries
}

func (s *server) Jobs(context.Context) (jobs []sdk.Job, _ error) {
	s.jobs.starting.RLock()
	defer s.jobs.starting.RUnlock()
	for _, entry := range s.jobEntries() {
		jobs = append(jobs, jobOf(entry))
	}
	return jobs, nil
}

// findJob also finds a job from before a restart, which has ended.
func (s *server) findJob(id string) (*job, error) {
	s.jobs.starting.RLock()
	defer s.jobs.starting.RUnlock()
	if j, known := s.jobs.Load(id); known {
		return j, nil
	}
	if !slices.Contains(s.journalOf("").names(), id) {
		return nil, sdk.Errorf(sdk.CodeNotFound, "the sandbox has no job %s", id)
	}
	j := &job{entry: s.journalOf(id).entry(id), ended: make(chan struct{})}
	close(j.ended)
	return j, nil
}

func (s *server) ReadJob(ctx context.Context, req sdk.ReadJobRequest) (sdk.Job, error) {
	if req.Service {
		run, err := s.findService(req.ID)
		if err != nil {
			return sdk.Job{}, err
		}
		return run.log.read(ctx, s.serviceJournal(req.ID), req)
	}
	j, err := s.findJob(req.ID)
	if err != nil {
		return sdk.Job{}, err
	}
	if req.Attach != nil {
		return j.attach(ctx, req)
	}
	return j.read(ctx, s.journalOf(req.ID), req)
}

func (j *job) read(ctx context.Context, files journalFiles, req sdk.ReadJobRequest) (_ sdk.Job, err error) {
	reader := journal.Reader{
		Offset: req.Offset,
		Read: func(name string, from int64) ([]byte, error) {
			return files.read(name, from, journal.LargestSegment), ctx.Err()
		},
		Emit: func(piece journal.Piece) error { return req.Output(sdk.JobOutput(piece)) },
	}
	for {
		entry, changed := j.observe()
		if req.Output == nil {
			changed = nil
		} else {
			err = reader.Advance(entry, files.names())
		}
		if err != nil || !req.Follow || !entry.Running {
			return jobOf(entry), err
		}
		select {
		case <-changed:
		case <-j.ended:
		case <-ctx.Done():
			return sdk.Job{}, ctx.Err()
		}
	}
}

func (j *job) attach(ctx context.Context, req sdk.ReadJobRequest) (_ sdk.Job, err error) {
	if j.terminal != nil { // one from before a restart has no screen any more
		err = j.terminal.attach(ctx, req)
	}
	entry, _ := j.observe()
	if !entry.Terminal {
		err = sdk.Errorf(sdk.CodeInvalid, "job %s has no terminal", req.ID)
	}
	return jobOf(entry), err
}

func (s *server) SignalJob(ctx context.Context, req sdk.SignalJobRequest) error {
	j, err := s.findJob(req.ID)
	if err != nil {
		return err
	}
	if j.send(req.Signal); req.Signal == sdk.SignalKill {
		_, err = s.ReadJob(ctx, sdk.ReadJobRequest{ID: req.ID, Follow: true})
	}
	return err
}

func jobOf(e journal.Entry) sdk.Job {
	job := sdk.Job{ID: e.ID, Command: e.Command, Status: sdk.JobStatus(e.Status()), Terminal: e.Terminal, StartedAt: e.StartedAt}
	if exit := e.Exit; exit != nil {
		job.EndedAt, job.Result = exit.EndedAt, sdk.ExecResult{ExitCode: exit.Code, Reason: sdk.ExitReason(exit.Reason), Limit: sdk.Capability(exit.Limit)}
	}
	return job
}
