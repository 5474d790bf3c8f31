package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"

	"github.com/creack/pty"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
)

const (
	pipeChunk     = 32 << 10
	terminalChunk = 16 << 10
)

// A command is one started process.
type command struct {
	info     *process.ProcessInfo
	cmd      *exec.Cmd
	stdin    io.WriteCloser // nil for /dev/null and for a terminal
	terminal *os.File

	// listening ends when the pipes have closed, or at the first signal.
	listening     context.Context
	stopListening context.CancelFunc

	ended chan struct{}
	end   *process.ProcessEvent_EndEvent

	mu        sync.Mutex
	followers []*follower
}

// A follower is a client that takes a command's output. A slow one slows the command.
type follower struct {
	output chan *process.ProcessEvent_DataEvent
	gone   <-chan struct{}
}

func newFollower(ctx context.Context) *follower {
	return &follower{make(chan *process.ProcessEvent_DataEvent), ctx.Done()}
}

type (
	data   = process.ProcessEvent_DataEvent
	source struct {
		reader io.Reader
		chunk  int
		wrap   func([]byte) *data
	}
)

func (c Config) launch(a account, request *process.StartRequest, first *follower) (*command, error) {
	config := request.GetProcess()
	// The shell gives 127 for a missing program, and keeps the pid.
	cmd := exec.Command("/bin/sh", append([]string{"-c", `exec "$@"`, "--", config.GetCmd()}, config.GetArgs()...)...)
	cmd.Dir, cmd.SysProcAttr = a.resolve(config.GetCwd()), a.processAttributes()
	if _, err := os.Stat(cmd.Dir); err != nil {
		return nil, errors.New("cwd '" + cmd.Dir + "' does not exist")
	}
	env := map[string]string{"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": a.home, "USER": a.name, "LOGNAME": a.name}
	maps.Copy(env, c.Env)
	maps.Copy(env, config.GetEnvs())
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}

	started := &command{cmd: cmd, ended: make(chan struct{}), followers: []*follower{first}}
	var sources []source
	var err error
	if request.Pty != nil {
		sources, err = started.startOnTerminal(request.GetPty())
	} else {
		sources, err = started.startOnPipes(request.Stdin == nil || request.GetStdin() || c.Version.Before(sinceStdinFalse))
	}
	if err != nil {
		return nil, err
	}
	started.info = &process.ProcessInfo{Config: config, Pid: uint32(cmd.Process.Pid), Tag: request.Tag}
	started.listening, started.stopListening = context.WithCancel(context.Background())
	go started.await(sources)
	return started, nil
}

func windowSize(p *process.PTY) *pty.Winsize {
	return &pty.Winsize{Cols: uint16(p.GetSize().GetCols()), Rows: uint16(p.GetSize().GetRows())}
}

func (c *command) startOnTerminal(p *process.PTY) (sources []source, err error) {
	c.terminal, err = pty.StartWithSize(c.cmd, windowSize(p))
	return []source{
		{c.terminal, terminalChunk, func(b []byte) *data { return &data{Output: &process.ProcessEvent_DataEvent_Pty{Pty: b}} }},
	}, err
}

// startOnPipes leaves the process in envd's own group.
func (c *command) startOnPipes(withStdin bool) ([]source, error) {
	stdout, stdoutErr := c.cmd.StdoutPipe()
	stderr, stderrErr := c.cmd.StderrPipe()
	var stdinErr error
	if withStdin {
		c.stdin, stdinErr = c.cmd.StdinPipe()
	}
	if err := errors.Join(stdoutErr, stderrErr, stdinErr); err != nil {
		return nil, err
	}
	return []source{
		{stdout, pipeChunk, func(b []byte) *data { return &data{Output: &process.ProcessEvent_DataEvent_Stdout{Stdout: b}} }},
		{stderr, pipeChunk, func(b []byte) *data { return &data{Output: &process.ProcessEvent_DataEvent_Stderr{Stderr: b}} }},
	}, c.cmd.Start()
}

func (c *command) await(sources []source) {
	var readers sync.WaitGroup
	for _, s := range sources {
		readers.Go(func() { c.relay(s) })
	}
	go func() {
		readers.Wait()
		c.stopListening()
	}()
	<-c.listening.Done()
	err := c.cmd.Wait()
	if c.terminal != nil {
		_ = c.terminal.Close()
	}
	state := c.cmd.ProcessState
	c.end = &process.ProcessEvent_EndEvent{ExitCode: int32(state.ExitCode()), Exited: state.Exited(), Status: state.String()}
	if err != nil {
		c.end.Error = new(err.Error())
	}
	close(c.ended)
}

func (c *command) relay(s source) {
	buffer := make([]byte, s.chunk)
	for {
		n, err := s.reader.Read(buffer)
		if n > 0 && c.listening.Err() == nil {
			c.publish(s.wrap(bytes.Clone(buffer[:n])))
		}
		if err != nil {
			return
		}
	}
}

func (c *command) publish(chunk *data) {
	c.mu.Lock()
	followers := slices.Clone(c.followers)
	c.mu.Unlock()
	for _, f := range followers {
		select {
		case f.output <- chunk:
		case <-f.gone:
		}
	}
}

func (c *command) follow(f *follower) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.followers = append(c.followers, f)
}

// signal reaches this process alone, and loses all output from here on.
func (c *command) signal(signal syscall.Signal) error {
	c.stopListening()
	if err := c.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

func (c *command) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *command) write(input *process.ProcessInput) error {
	var err error
	switch input := input.GetInput().(type) {
	case *process.ProcessInput_Stdin:
		if c.stdin == nil {
			return errors.New("stdin is not open")
		}
		_, err = c.stdin.Write(input.Stdin)
	case *process.ProcessInput_Pty:
		if c.terminal == nil {
			return errors.New("the process has no terminal")
		}
		_, err = c.terminal.Write(input.Pty)
	default:
		err = errors.New("no input was given")
	}
	return err
}
