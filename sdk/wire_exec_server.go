package sdk

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

const (
	// TimeoutExitCode is the exit code of a command that its timeout ended.
	TimeoutExitCode = 124

	// KillGrace is how long a sandbox gets to confirm a kill. After that a command
	// counts as ended, so a timeout returns even if the sandbox does not answer.
	KillGrace = 10 * time.Second

	// maxBacklog is more output than can be in transit when a command ends.
	maxBacklog = 8 * windowSize
)

// controls carry signals, window sizes and pauses to one running command.
type controls struct {
	signals chan Signal
	resizes chan WindowSize
	pauses  chan bool // holds only the latest, since a Runtime need not read it
	ended   <-chan struct{}
}

func deliver[Value any](ctx context.Context, to chan<- Value, value Value, ended <-chan struct{}) {
	select {
	case to <- value:
	case <-ended:
	case <-ctx.Done():
	}
}

func (s *runtimeServer) Exec(stream grpc.BidiStreamingServer[pb.ExecRequest, pb.ExecResponse]) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	command := first.GetCommand()
	req := commandFromWire(command)
	if err := req.check(); err != nil {
		return err
	}
	runtime, err := s.connectFor(ctx, command.GetTarget(), &req)
	if err != nil {
		return err
	}
	defer runtime.Close()

	c := &controls{signals: make(chan Signal), resizes: make(chan WindowSize), pauses: make(chan bool, 1), ended: ctx.Done()}
	s.running.Store(command.GetExecId(), c)
	defer s.running.Delete(command.GetExecId())
	req.Signals, req.Resizes, req.Pauses = c.signals, c.resizes, c.pauses

	out := &sharedSender[pb.ExecResponse]{stream: stream}
	defer out.close()
	req.Started = func() {
		// If the client is gone, ctx is cancelled.
		_ = out.send(&pb.ExecResponse{Event: &pb.ExecResponse_Started{Started: &pb.Done{}}})
	}
	req.Stdout = chunkWriter(func(chunk []byte) error {
		return out.send(&pb.ExecResponse{Event: &pb.ExecResponse_Stdout{Stdout: chunk}})
	})
	req.Stderr = chunkWriter(func(chunk []byte) error {
		return out.send(&pb.ExecResponse{Event: &pb.ExecResponse_Stderr{Stderr: chunk}})
	})
	if command.GetHasStdin() {
		req.Stdin = &chunkReader{receive: func() ([]byte, error) {
			m, err := stream.Recv()
			return m.GetStdin(), err
		}}
	}

	result, err := execWithTimeout(ctx, runtime, req, c)
	if err != nil {
		return err
	}
	return out.send(&pb.ExecResponse{Event: &pb.ExecResponse_Exit{Exit: exitToWire(result)}})
}

// connectFor prepares a command, and returns a Runtime that can run it.
func (s *runtimeServer) connectFor(ctx context.Context, target *pb.Target, req *ExecRequest, needs ...Capability) (Runtime, error) {
	if s.prepare != nil {
		prepared := req
		if req.Service != "" {
			prepared = &ExecRequest{} // it has the service's variables, which were prepared
		}
		if err := s.prepare(ctx, target, prepared); err != nil {
			return nil, err
		}
	}
	return s.connect(ctx, target, append(needs, req.requires()...)...)
}

func exitToWire(r ExecResult) *pb.Exit {
	return &pb.Exit{Code: int32(r.ExitCode), Reason: string(r.Reason), Limit: string(r.Limit)}
}

func execWithTimeout(ctx context.Context, runtime Runtime, req ExecRequest, c *controls) (ExecResult, error) {
	timeout := req.Timeout
	if timeout == 0 {
		return runtime.Exec(ctx, req)
	}
	req.Timeout = 0
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var output outflow
	req.Stdout, req.Stderr = output.watch(req.Stdout), output.watch(req.Stderr)
	var expired atomic.Bool
	kill := time.AfterFunc(timeout, func() {
		expired.Store(true)
		go deliver(ctx, c.signals, SignalKill, c.ended)
		output.sleep(ctx, KillGrace)
		cancel()
	})
	defer kill.Stop()

	result, err := runtime.Exec(ctx, req)
	// A command that exited by itself keeps its code, however slowly its
	// output was read.
	killed := result.Reason == ExitSignal || errors.Is(err, context.Canceled)
	if expired.Load() && killed {
		return ExecResult{ExitCode: TimeoutExitCode, Reason: ExitTimeout, Limit: result.Limit}, nil
	}
	return result, err
}

// outflow measures a command's output on its way to the caller.
type outflow struct{ waiting, bytes atomic.Int64 }

func (o *outflow) watch(to io.Writer) io.Writer {
	return chunkWriter(func(chunk []byte) error {
		o.bytes.Add(int64(len(chunk)))
		o.waiting.Add(1)
		defer o.waiting.Add(-1)
		_, err := to.Write(chunk)
		return err
	})
}

// sleep waits for length, not counting time spent blocked on a slow caller, since the
// sandbox's exit status is queued behind that output.
func (o *outflow) sleep(ctx context.Context, length time.Duration) {
	const step = 100 * time.Millisecond
	for before := o.bytes.Load(); length > 0 && Sleep(ctx, step) == nil; {
		if o.waiting.Load() == 0 || o.bytes.Load()-before > maxBacklog {
			length -= step
		}
	}
}

// Control succeeds for a command that has ended, since the caller cannot avoid that race.
func (s *runtimeServer) Control(ctx context.Context, m *pb.ControlRequest) (*pb.Done, error) {
	switch c, running := s.running.Load(m.GetExecId()); {
	case !running:
	case m.GetResize() != nil:
		deliver(ctx, c.resizes, windowFromWire(m.GetResize()), c.ended)
	default:
		deliver(ctx, c.signals, Signal(m.GetSignal()), c.ended)
	}
	return &pb.Done{}, nil
}

func (s *runtimeServer) Pause(ctx context.Context, m *pb.PauseRequest) (*pb.Done, error) {
	if c, running := s.running.Load(m.GetExecId()); running {
		select {
		case <-c.pauses:
		default:
		}
		deliver(ctx, c.pauses, m.GetPaused(), c.ended)
	}
	return &pb.Done{}, nil
}

func (r ExecRequest) check() error {
	hasNUL := func(s string) bool { return strings.ContainsRune(s, 0) }
	switch {
	case len(r.Argv) > 0 && r.Line != "":
		return Errorf(CodeInvalid, "a command is an argv or a shell line, not both")
	case r.Line == "" && (len(r.Argv) == 0 || r.Argv[0] == ""):
		return Errorf(CodeInvalid, "no command was given")
	case r.Timeout < 0:
		return Errorf(CodeInvalid, "the timeout %s is negative", r.Timeout)
	case slices.ContainsFunc(slices.Concat(r.Argv, r.Path, []string{r.Line, r.Dir, r.User}), hasNUL):
		return Errorf(CodeInvalid, "a command cannot hold a NUL byte")
	case r.Service != "":
		return cmp.Or(checkServiceName(r.Service), checkVariables(r.Env))
	}
	return checkVariables(r.Env)
}

func checkVariables(variables map[string]string) error {
	for name, value := range variables {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return Errorf(CodeInvalid, "%q cannot be the name of an environment variable", name)
		}
		if strings.ContainsRune(value, 0) {
			return Errorf(CodeInvalid, "the value of %s cannot hold a NUL byte", name)
		}
	}
	return nil
}

func (r ExecRequest) requires() []Capability {
	var needs []Capability
	if r.Terminal != nil {
		needs = append(needs, CapTerminal)
	}
	if r.User != "" {
		needs = append(needs, CapUser)
	}
	if r.Service != "" {
		needs = append(needs, CapServiceControl)
	}
	return needs
}
