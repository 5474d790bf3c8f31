package mcp

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const keptJobs = 32 // that have ended, as in a sandbox

// attached is a command that the server waits for, and that the client sees as a job.
// Unlike the sandbox's own jobs it can have input, be a snippet, and hold the exec lock.
type attached struct {
	id      string
	address model.Address
	command string
	began   time.Time

	signals       chan sdk.Signal
	cancel        context.CancelFunc
	started, done chan struct{}

	// These are set once done is closed.
	exit sandbox.Exit
	err  error

	mu     sync.Mutex
	output output
}

// attach starts a command, which includes making its sandbox. It ends with the server.
func (s *server) attach(address model.Address, command sandbox.Command, input sandbox.Input) *attached {
	ctx, cancel := context.WithCancel(s.serving)
	a := &attached{
		id: engine.NewID(), address: address, command: summary(command), began: time.Now(),
		signals: make(chan sdk.Signal), cancel: cancel, started: make(chan struct{}), done: make(chan struct{}),
	}
	input.Signals, input.Started = a.signals, sync.OnceFunc(func() { close(a.started) })
	s.background.Go(func() {
		defer close(a.done)
		defer cancel()
		box, err := s.session.Open(ctx, address)
		if err == nil {
			a.exit, err = box.Exec(ctx, command, input, attachedStream{a, false}, attachedStream{a, true})
		}
		if a.err = err; err != nil && ctx.Err() != nil {
			const killed = 128 + 9
			a.exit, a.err = sandbox.Exit{Code: killed, Reason: sdk.ExitSignal, Duration: time.Since(a.began)}, nil
		}
	})
	return a
}

type attachedStream struct {
	*attached
	stderr bool
}

func (w attachedStream) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.output.add(sdk.JobOutput{Stderr: w.stderr, Data: p})
	return len(p), nil
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (a *attached) state() jobState {
	state := jobState{ID: a.id, Command: a.command, Status: sdk.JobRunning}
	switch {
	case !closed(a.done):
	case a.err != nil:
		state.Status = sdk.JobLost
	default:
		state.end(a.exit)
	}
	return state
}

func (a *attached) read(_ context.Context, offset int64, _ int) (jobState, []sdk.JobOutput, error) {
	state := a.state() // first, so that the output of one that has ended is complete
	a.mu.Lock()
	defer a.mu.Unlock()
	if state.Status == sdk.JobLost {
		if a.output.end == 0 {
			return state, nil, a.err
		}
		state.failure = a.err
	}
	return state, a.output.from(offset), nil
}

func (a *attached) wait(ctx context.Context) error {
	select {
	case <-a.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *attached) signal(ctx context.Context, signal sdk.Signal) error {
	if !closed(a.started) { // it waits for its sandbox, or for the exec lock
		a.cancel()
		return a.wait(ctx)
	}
	select {
	case a.signals <- signal:
	case <-a.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// attachedJobs has the commands whose id the client was told, the oldest first.
type attachedJobs struct {
	mu  sync.Mutex
	all []*attached
}

func (j *attachedJobs) add(a *attached) {
	j.mu.Lock()
	defer j.mu.Unlock()
	ended := 0
	for i, old := range slices.Backward(j.all) {
		if closed(old.done) {
			if ended++; ended > keptJobs {
				j.all = slices.Delete(j.all, i, i+1)
			}
		}
	}
	j.all = append(j.all, a)
}

func (j *attachedJobs) in(address model.Address) []*attached {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.all), func(a *attached) bool { return a.address != address })
}
