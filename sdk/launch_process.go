package sdk

import (
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/bounded"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// pluginProcess runs a plugin for go-plugin, whose own runner would hand it
// this process's standard input and leave it running if this process is killed.
type pluginProcess struct {
	cmd            *exec.Cmd
	start          func(*exec.Cmd) error
	stdout, stderr io.ReadCloser
	stderrTail     bounded.Tail
	exited         chan struct{}
	frozen         atomic.Bool // killIfFrozen killed it

	// lifeline is the plugin's standard input. The kernel closes it when this
	// process dies, which tells a plugin in any language to exit.
	lifeline io.Closer

	mu     sync.Mutex // orders Start and kill
	killed bool
}

func newPluginProcess(cmd *exec.Cmd, start func(*exec.Cmd) error) (*pluginProcess, error) {
	if start == nil {
		start = (*exec.Cmd).Start
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// Ctrl-C and a CI runner's TERM go to the whole group. The plugin must
	// survive them, to clean up for its host.
	cmd.SysProcAttr.Setsid = true

	p := &pluginProcess{cmd: cmd, stderrTail: bounded.Tail{Limit: 32 << 10}, start: start, exited: make(chan struct{})}
	var err error
	if p.lifeline, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if p.stdout, err = cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	p.stderr, err = cmd.StderrPipe()
	return p, err
}

func (p *pluginProcess) Start(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.killed {
		return os.ErrProcessDone
	}
	if err := p.start(p.cmd); err != nil {
		return err
	}
	go p.killIfFrozen()
	return nil
}

// killIfFrozen kills a plugin that stays stopped, so that its calls fail and it can be
// restarted. It checks the process state rather than pinging, since a busy plugin may
// not answer either.
func (p *pluginProcess) killIfFrozen() {
	const step = time.Second
	for stopped := time.Duration(0); stopped < frozenTimeout; {
		select {
		case <-p.exited:
			return
		case <-time.After(step):
		}
		if stopped += step; !p.stopped() {
			stopped = 0
		}
	}
	p.frozen.Store(true)
	p.kill()
}

func (p *pluginProcess) stopped() bool {
	return p.cmd.Process != nil && hostfs.Stopped(p.cmd.Process.Pid)
}

func (p *pluginProcess) Wait(context.Context) error {
	defer close(p.exited)
	return p.cmd.Wait()
}

func (p *pluginProcess) Kill(context.Context) error {
	p.kill()
	return nil
}

func (p *pluginProcess) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.killed = true
	if p.cmd.Process != nil {
		_ = p.cmd.Process.Kill() // it may have exited already
	}
	// A child of the plugin may hold the pipes open, and go-plugin reads them
	// to their end. Leave time for what is already written.
	for _, pipe := range []io.ReadCloser{p.stdout, p.stderr} {
		if file, ok := pipe.(*os.File); ok {
			_ = file.SetReadDeadline(time.Now().Add(crashGrace))
		}
	}
}

// release closes the pipes of a process that never started. Otherwise Wait closes them.
func (p *pluginProcess) release() {
	for _, pipe := range []io.Closer{p.lifeline, p.stdout, p.stderr} {
		_ = pipe.Close()
	}
}

func (p *pluginProcess) ID() string {
	if p.cmd.Process == nil {
		return ""
	}
	return strconv.Itoa(p.cmd.Process.Pid)
}

func (p *pluginProcess) Name() string                  { return p.cmd.Path }
func (p *pluginProcess) Stdout() io.ReadCloser         { return p.stdout }
func (p *pluginProcess) Stderr() io.ReadCloser         { return p.stderr }
func (*pluginProcess) Diagnose(context.Context) string { return "" }

func (*pluginProcess) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (*pluginProcess) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

// lastOutput quotes the end of the plugin's standard error, to explain its exit.
func (p *pluginProcess) lastOutput() string {
	const tailLines = 20
	text := strings.TrimSpace(p.stderrTail.String())
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	// A Go program that crashes says the most in its first lines.
	first := slices.IndexFunc(lines, func(line string) bool {
		return strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ")
	})
	if first < 0 {
		first = max(0, len(lines)-tailLines)
	}
	return "\nIts last output:\n  " + strings.Join(lines[first:min(len(lines), first+tailLines)], "\n  ")
}
