package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	inputChunk = 64 << 10

	// inputBatch is how many waiting chunks share one round trip.
	inputBatch = 16
)

// invocation is a script for envd to run. envd shows all of it to whoever asks,
// so it holds no secret.
type invocation struct {
	user, script string
	args         []string
	input        bool
	terminal     *sdk.WindowSize
}

// remote is a process that envd has started.
type remote struct {
	*client
	pid      uint32
	terminal bool
	events   *connect.ServerStreamForClient[process.StartResponse]

	// hangUp ends the stream, which leaves the process running.
	hangUp context.CancelFunc
}

// start ignores a cancellation once it has begun, so that the caller always gets the process to kill.
func (l *client) start(ctx context.Context, i invocation) (*remote, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	streaming, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer time.AfterFunc(longestSilence, hangUp).Stop()
	r := &remote{client: l, terminal: i.terminal != nil, hangUp: hangUp}
	request := &process.StartRequest{
		// With -p, bash runs nothing that the environment names.
		Process: &process.ProcessConfig{Cmd: "/bin/bash", Args: append([]string{"--norc", "-p", "-c", i.script, "sbx"}, i.args...), Cwd: new("/")},
		Stdin:   &i.input,
	}
	if r.terminal {
		request.Pty = terminalOf(*i.terminal)
	}
	var err error
	if r.events, err = l.processes.Start(streaming, asUser(i.user, request)); err == nil {
		for r.pid == 0 && err == nil {
			var event *process.ProcessEvent
			event, err = r.next()
			if r.pid = event.GetStart().GetPid(); event.GetData() != nil || event.GetEnd() != nil {
				err = errors.New("the stream reported output or an exit before the process started")
			}
		}
	}
	if err != nil {
		hangUp()
		return nil, l.explain(ctx, err)
	}
	return r, nil
}

func terminalOf(size sdk.WindowSize) *process.PTY {
	return &process.PTY{Size: &process.PTY_Size{Cols: uint32(size.Columns), Rows: uint32(size.Rows)}}
}

func (r *remote) selector() *process.ProcessSelector {
	return &process.ProcessSelector{Selector: &process.ProcessSelector_Pid{Pid: r.pid}}
}

func (r *remote) next() (*process.ProcessEvent, error) {
	defer time.AfterFunc(longestSilence, r.hangUp).Stop()
	if r.events.Receive() {
		return r.events.Msg().GetEvent(), nil
	}
	return nil, cmp.Or(r.events.Err(), errors.New("the stream ended with no exit status"))
}

// close gives the stream a moment to end, so that its connection can be reused.
func (r *remote) close() {
	time.AfterFunc(time.Second, r.hangUp)
	go func() {
		for r.events.Receive() {
			continue
		}
		_ = r.events.Close() // nothing depends on it any more
	}()
}

// relay passes output on until the process ends, or a writer fails.
func (r *remote) relay(ctx context.Context, stdout, stderr io.Writer) (sdk.ExecResult, error) {
	for {
		event, err := r.next()
		if err != nil {
			return sdk.ExecResult{}, r.explain(ctx, err)
		}
		if _, err := writeOutput(event, stdout, stderr); err != nil {
			return sdk.ExecResult{}, err
		}
		if end := event.GetEnd(); end != nil {
			return resultOf(end)
		}
	}
}

// relayLate passes on what children write after a command's exit. envd ends the stream
// once they have closed it.
func (r *remote) relayLate(stdout, stderr io.Writer) error {
	for timeLeft, room := sdk.OutputGrace, sdk.MaxLateOutput; timeLeft > 0 && room > 0; {
		began, timer := time.Now(), time.AfterFunc(timeLeft, r.hangUp)
		received := r.events.Receive()
		if timer.Stop(); !received || r.events.Msg().GetEvent().GetEnd() != nil {
			break
		}
		timeLeft -= time.Since(began)
		n, err := writeOutput(r.events.Msg().GetEvent(), stdout, stderr)
		if err != nil {
			return err
		}
		room -= n
	}
	return nil
}

func writeOutput(event *process.ProcessEvent, stdout, stderr io.Writer) (int, error) {
	switch output := event.GetData().GetOutput().(type) {
	case *process.ProcessEvent_DataEvent_Stdout:
		return stdout.Write(output.Stdout)
	case *process.ProcessEvent_DataEvent_Pty:
		return stdout.Write(output.Pty)
	case *process.ProcessEvent_DataEvent_Stderr:
		return stderr.Write(output.Stderr)
	default:
		return 0, nil
	}
}

// resultOf reads an end event, which names a signal only in words.
func resultOf(end *process.ProcessEvent_EndEvent) (sdk.ExecResult, error) {
	if end.GetExited() {
		return sdk.ExecResult{ExitCode: int(end.GetExitCode()), Reason: sdk.ExitNormal}, nil
	}
	for name, number := range map[string]int{"hangup": 1, "interrupt": 2, "quit": 3, "killed": 9, "broken pipe": 13, "terminated": 15} {
		if strings.HasPrefix(end.GetStatus(), "signal: "+name) {
			return bySignal(number), nil
		}
	}
	return sdk.ExecResult{}, fmt.Errorf("a process in the sandbox ended with %.100q", end.GetStatus())
}

func bySignal(number int) sdk.ExecResult {
	return sdk.ExecResult{ExitCode: 128 + number, Reason: sdk.ExitSignal}
}

// feed sends all of a reader, and closes the input only if that ended cleanly.
func (r *remote) feed(ctx context.Context, from io.Reader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	chunks := make(chan []byte, inputBatch)
	var readErr error
	go func() {
		defer close(chunks)
		for readErr == nil && ctx.Err() == nil {
			chunk := make([]byte, inputChunk)
			var n int
			n, readErr = from.Read(chunk)
			select {
			case chunks <- chunk[:n]:
			case <-ctx.Done():
			}
		}
	}()
	for batch := range chunks {
		for range len(chunks) {
			batch = append(batch, <-chunks...)
		}
		if err := r.send(ctx, batch); err != nil {
			return r.inputError(ctx, err)
		}
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !errors.Is(readErr, io.EOF):
		return readErr
	case r.terminal:
		const endOfTransmission = 4
		return r.inputError(ctx, r.send(ctx, []byte{endOfTransmission}))
	default:
		_, err := r.processes.CloseStdin(ctx, asUser(root, &process.CloseStdinRequest{Process: r.selector()}))
		return r.inputError(ctx, err)
	}
}

func (r *remote) send(ctx context.Context, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	input := &process.ProcessInput{Input: &process.ProcessInput_Stdin{Stdin: data}}
	if r.terminal {
		input.Input = &process.ProcessInput_Pty{Pty: data}
	}
	_, err := r.processes.SendInput(ctx, asUser(root, &process.SendInputRequest{Process: r.selector(), Input: input}))
	return err
}

// inputError is nil if envd says that the process or its input is gone. After
// any other failure, nobody knows how much of the input arrived.
func (r *remote) inputError(ctx context.Context, err error) error {
	gone := []connect.Code{connect.CodeNotFound, connect.CodeInternal, connect.CodeUnknown}
	if err == nil || connect.IsWireError(err) && slices.Contains(gone, connect.CodeOf(err)) {
		return nil
	}
	return r.explain(ctx, err)
}
