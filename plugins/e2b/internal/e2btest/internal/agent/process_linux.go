package agent

import (
	"context"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"github.com/creack/pty"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
)

const (
	defaultKeepalive = 90 * time.Second
	// endRetention is how long Connect can still tell how a command ended.
	endRetention = 30 * time.Second
)

type processService struct {
	Config
	mu       sync.Mutex
	commands map[uint32]*command
}

func (s *processService) Start(ctx context.Context, r *connect.Request[process.StartRequest], stream *connect.ServerStream[process.StartResponse]) error {
	a, err := s.caller(r.Header())
	if err != nil {
		return err
	}
	f := newFollower(ctx)
	c, err := s.launch(a, r.Msg, f)
	if err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	s.mu.Lock()
	s.commands[c.info.GetPid()] = c
	s.mu.Unlock()
	go s.retire(ctx, c)
	return follow(ctx, r.Header(), c, f, func(e *process.ProcessEvent) error { return stream.Send(&process.StartResponse{Event: e}) })
}

// retire enforces the call's deadline on a command, even after the caller has gone.
func (s *processService) retire(call context.Context, c *command) {
	var overdue <-chan time.Time
	if deadline, ok := call.Deadline(); ok {
		overdue = time.After(time.Until(deadline))
	}
	select {
	case <-overdue:
		<-call.Done() // so the stream ends with the deadline, and not with the kill
		_ = c.signal(syscall.SIGKILL)
		<-c.ended
	case <-c.ended:
	}
	time.AfterFunc(endRetention, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.commands[c.info.GetPid()] == c {
			delete(s.commands, c.info.GetPid())
		}
	})
}

func (s *processService) Connect(ctx context.Context, r *connect.Request[process.ConnectRequest], stream *connect.ServerStream[process.ConnectResponse]) error {
	s.mu.Lock()
	c := s.commands[r.Msg.GetProcess().GetPid()]
	s.mu.Unlock()
	if c == nil {
		var err error
		if c, err = s.find(r.Msg.GetProcess()); err != nil {
			return err
		}
	}
	f := newFollower(ctx)
	c.follow(f)
	return follow(ctx, r.Header(), c, f, func(e *process.ProcessEvent) error { return stream.Send(&process.ConnectResponse{Event: e}) })
}

func follow(ctx context.Context, header http.Header, c *command, f *follower, send func(*process.ProcessEvent) error) error {
	silence := keepaliveInterval(header)
	event := &process.ProcessEvent{Event: &process.ProcessEvent_Start{Start: &process.ProcessEvent_StartEvent{Pid: c.info.GetPid()}}}
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := send(event); err != nil || event.GetEnd() != nil {
			return err
		}
		event = &process.ProcessEvent{}
		select {
		case chunk := <-f.output:
			event.Event = &process.ProcessEvent_Data{Data: chunk}
		case <-c.ended:
			event.Event = &process.ProcessEvent_End{End: c.end}
		case <-time.After(silence):
			event.Event = &process.ProcessEvent_Keepalive{Keepalive: &process.ProcessEvent_KeepAlive{}}
		case <-ctx.Done():
		}
	}
}

func keepaliveInterval(header http.Header) time.Duration {
	seconds, err := strconv.Atoi(header.Get(envd.HeaderKeepalive))
	if err != nil {
		return defaultKeepalive
	}
	if seconds < 1 {
		os.Exit(2) // the real one panics
	}
	return time.Duration(seconds) * time.Second
}

func (s *processService) running() []*command {
	s.mu.Lock()
	defer s.mu.Unlock()
	var running []*command
	for _, pid := range slices.Sorted(maps.Keys(s.commands)) {
		if c := s.commands[pid]; !c.hasEnded() {
			running = append(running, c)
		}
	}
	return running
}

func (s *processService) find(selector *process.ProcessSelector) (*command, error) {
	_, byTag := selector.GetSelector().(*process.ProcessSelector_Tag)
	for _, c := range s.running() {
		if byTag && c.info.Tag != nil {
			if c.info.GetTag() != selector.GetTag() {
				break // the real one misses live commands too
			}
			return c, nil
		}
		if c.info.GetPid() == selector.GetPid() {
			return c, nil
		}
	}
	if byTag {
		return nil, rpcError(connect.CodeNotFound, "process with tag %s not found", selector.GetTag())
	}
	return nil, rpcError(connect.CodeNotFound, "process with pid %d not found", selector.GetPid())
}

// actOn makes the empty response of a call that does something to one command.
func actOn[Response any](s *processService, selector *process.ProcessSelector, act func(*command) error) (*connect.Response[Response], error) {
	c, err := s.find(selector)
	if err != nil {
		return nil, err
	}
	if err := act(c); err != nil {
		return nil, connect.NewError(connect.CodeInternal, err)
	}
	return connect.NewResponse(new(Response)), nil
}

func (s *processService) List(context.Context, *connect.Request[process.ListRequest]) (*connect.Response[process.ListResponse], error) {
	list := &process.ListResponse{}
	for _, c := range s.running() {
		list.Processes = append(list.Processes, c.info)
	}
	return connect.NewResponse(list), nil
}

func (s *processService) Update(_ context.Context, r *connect.Request[process.UpdateRequest]) (*connect.Response[process.UpdateResponse], error) {
	return actOn[process.UpdateResponse](s, r.Msg.GetProcess(), func(c *command) error {
		switch {
		case r.Msg.Pty == nil:
			return nil
		case c.terminal == nil:
			return syscall.ENOTTY
		default:
			return pty.Setsize(c.terminal, windowSize(r.Msg.GetPty()))
		}
	})
}

func (s *processService) SendInput(_ context.Context, r *connect.Request[process.SendInputRequest]) (*connect.Response[process.SendInputResponse], error) {
	return actOn[process.SendInputResponse](s, r.Msg.GetProcess(), func(c *command) error { return c.write(r.Msg.GetInput()) })
}

func (s *processService) StreamInput(_ context.Context, stream *connect.ClientStream[process.StreamInputRequest]) (*connect.Response[process.StreamInputResponse], error) {
	var selector *process.ProcessSelector
	for stream.Receive() {
		var err error
		switch event := stream.Msg().GetEvent().(type) {
		case *process.StreamInputRequest_Start:
			selector = event.Start.GetProcess()
			_, err = s.find(selector)
		case *process.StreamInputRequest_Data:
			_, err = actOn[process.StreamInputResponse](s, selector, func(c *command) error { return c.write(event.Data.GetInput()) })
		}
		if err != nil {
			return nil, err
		}
	}
	return connect.NewResponse(&process.StreamInputResponse{}), stream.Err()
}

func (s *processService) SendSignal(_ context.Context, r *connect.Request[process.SendSignalRequest]) (*connect.Response[process.SendSignalResponse], error) {
	signal := r.Msg.GetSignal()
	if signal != process.Signal_SIGNAL_SIGKILL && signal != process.Signal_SIGNAL_SIGTERM {
		return nil, rpcError(connect.CodeUnimplemented, "invalid signal: %s", signal)
	}
	return actOn[process.SendSignalResponse](s, r.Msg.GetProcess(), func(c *command) error { return c.signal(syscall.Signal(signal)) })
}

func (s *processService) CloseStdin(_ context.Context, r *connect.Request[process.CloseStdinRequest]) (*connect.Response[process.CloseStdinResponse], error) {
	return actOn[process.CloseStdinResponse](s, r.Msg.GetProcess(), func(c *command) error {
		if c.stdin != nil {
			_ = c.stdin.Close() // a second time is harmless
		}
		return nil
	})
}
