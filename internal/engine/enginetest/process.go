package enginetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// anchorScript leads a command's process group until the group is killed, so that the
// group's id is never reused while it may be signalled. If the test's process dies,
// the anchor's input ends and it kills the group.
const anchorScript = `trap '' HUP INT QUIT TERM USR1 USR2; read -r line; kill -KILL 0`

// process is one command and its process group.
type process struct {
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr *os.File
	exited         chan struct{}

	mu     sync.Mutex
	anchor *exec.Cmd // nil once the group has been killed
}

// environ layers a command's variables as [sdk.ExecRequest] describes.
func (s *sandbox) environ(req sdk.ExecRequest) (entries []string, _ error) {
	env := map[string]string{"PATH": os.Getenv("PATH"), "HOME": filepath.Join(s.dir, "home"), "TMPDIR": filepath.Join(s.dir, "tmp")}
	for _, name := range req.Secrets {
		value, held := s.session.secrets[name]
		if !held {
			return nil, sdk.Errorf(sdk.CodeNoSecret, "the sandbox does not hold the secret %s", name)
		}
		env[name] = value
	}
	maps.Copy(env, req.Env)
	for _, dir := range slices.Backward(req.Path) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(s.workspace(), dir)
		}
		env["PATH"] = dir + ":" + env["PATH"]
	}
	for name, value := range env {
		entries = append(entries, name+"="+value)
	}
	return entries, nil
}

// spawn starts a command. The caller must then call attend.
func (s *sandbox) spawn(req sdk.ExecRequest) (_ *process, err error) {
	if (len(req.Argv) == 0) == (req.Line == "") {
		return nil, sdk.Errorf(sdk.CodeInvalid, "a command is either an argv or a shell line")
	}
	// The shell finds the program in the command's PATH, and gives 126 and 127.
	args := append([]string{"-c", `exec "$@"`, "sbx"}, req.Argv...)
	if req.Line != "" {
		args = []string{"-c", req.Line}
	}
	p := &process{cmd: exec.Command("/bin/sh", args...), anchor: exec.Command("/bin/sh", "-c", anchorScript), exited: make(chan struct{})}
	if p.cmd.Env, err = s.environ(req); err != nil {
		return nil, err
	}
	err = s.view().at(cmp.Or(req.Dir, "."), func(root *os.Root, name string) error {
		p.cmd.Dir = filepath.Join(root.Name(), name)
		_, err := root.Stat(name + "/.")
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := p.start(req.MergeOutput); err != nil {
		return nil, fmt.Errorf("starting a command: %w", err)
	}
	s.session.processes = append(s.session.processes, p)
	return p, nil
}

func (p *process) start(mergeOutput bool) (err error) {
	p.anchor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := p.anchor.StdinPipe(); err != nil {
		return err
	}
	if err := p.anchor.Start(); err != nil {
		return err
	}
	var stdout, stderr *os.File
	var errs [3]error
	p.stdin, errs[0] = p.cmd.StdinPipe()
	p.stdout, stdout, errs[1] = os.Pipe()
	p.stderr, stderr, errs[2] = os.Pipe()
	defer stdout.Close()
	defer stderr.Close()
	if p.cmd.Stdout, p.cmd.Stderr = stdout, stderr; mergeOutput {
		p.cmd.Stderr = stdout
	}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: p.anchor.Process.Pid}
	if err = errors.Join(errs[:]...); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		close(p.exited)
		p.kill()
		return err
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState has the outcome
		close(p.exited)
	}()
	return nil
}

func (p *process) signal(signal sdk.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.anchor == nil {
		return
	}
	_ = syscall.Kill(-p.anchor.Process.Pid, unix.SignalNum("SIG"+string(signal))) // all may have exited
	if signal == sdk.SignalKill {
		_ = p.anchor.Wait()
		p.anchor = nil
	}
}

func (p *process) kill() {
	p.signal(sdk.SignalKill)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cmd.Process != nil {
		_ = p.cmd.Process.Kill() // in case it has left the group
	}
	<-p.exited
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// result is valid once the process has exited.
func (p *process) result() sdk.ExecResult {
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return sdk.ExecResult{ExitCode: 128 + int(status.Signal()), Reason: sdk.ExitSignal}
	}
	return sdk.ExecResult{ExitCode: p.cmd.ProcessState.ExitCode(), Reason: sdk.ExitNormal}
}

// attend connects the streams, and returns once the command has exited and its output is delivered.
func (p *process) attend(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if req.Started != nil {
		req.Started()
	}
	go func() {
		_, _ = io.Copy(p.stdin, cmp.Or[io.Reader](req.Stdin, strings.NewReader(""))) // the command need not read it
		_ = p.stdin.Close()
	}()
	var relays sync.WaitGroup
	var writing sync.Mutex // a plugin's client never calls two writers at once
	for pipe, to := range map[*os.File]io.Writer{p.stdout: req.Stdout, p.stderr: req.Stderr} {
		relays.Go(func() {
			relay(pipe, func(data []byte) {
				writing.Lock()
				defer writing.Unlock()
				if to != nil && ctx.Err() == nil {
					if _, err := to.Write(data); err != nil {
						cancel(err)
					}
				}
			})
		})
	}
	timedOut := p.await(ctx, req)
	end := time.Now().Add(sdk.OutputGrace)
	_, _ = p.stdout.SetReadDeadline(end), p.stderr.SetReadDeadline(end)
	relays.Wait()
	if timedOut {
		return sdk.ExecResult{ExitCode: 124, Reason: sdk.ExitTimeout}, nil
	}
	return p.result(), context.Cause(ctx)
}

// await delivers signals until the command has exited.
func (p *process) await(ctx context.Context, req sdk.ExecRequest) (timedOut bool) {
	var timeout <-chan time.Time
	if req.Timeout > 0 {
		timeout = time.After(req.Timeout)
	}
	for {
		select {
		case <-p.exited:
			return false
		case <-timeout:
			p.kill()
			return true
		case <-ctx.Done():
			p.kill()
		case signal, open := <-req.Signals:
			if !open {
				req.Signals = nil
				continue
			}
			p.signal(signal)
		}
	}
}

// relay passes on what is written to a pipe until its read deadline, and then what is
// still in it. Whatever background children write later is discarded.
func relay(pipe *os.File, deliver func([]byte)) {
	buffer := make([]byte, 64<<10) // a pipe's capacity
	for {
		n, err := pipe.Read(buffer)
		if err != nil {
			break
		}
		deliver(buffer[:n])
	}
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if n, _ := syscall.Read(int(fd), buffer); n > 0 { // it does not block
				deliver(buffer[:n])
			}
		})
	}
	go func() {
		defer pipe.Close()
		for pipe.SetReadDeadline(time.Time{}) == nil {
			if _, err := io.Copy(io.Discard, pipe); !errors.Is(err, os.ErrDeadlineExceeded) {
				return
			}
		}
	}()
}
