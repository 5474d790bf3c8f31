package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	pollInterval = 20 * time.Millisecond
	// serverTimeout bounds a start or a stop on a machine that is busy compiling.
	serverTimeout = 2 * time.Minute
)

// A process is a running server.
type process struct {
	cmd   *exec.Cmd
	ended chan struct{}
}

// startProcess starts a server, logging to dir, and waits until ready succeeds.
func startProcess(ctx context.Context, dir string, cmd *exec.Cmd, ready func(context.Context) error) (*process, error) {
	name := filepath.Base(cmd.Args[0])
	log, err := os.Create(filepath.Join(dir, name+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(cleanEnvironment(), cmd.Env...)
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true // Ctrl-C is for the command, which may need the server to clean up.
	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) {
		return nil, fmt.Errorf("%s is not installed", name)
	} else if err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	p := &process{cmd, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // The outcome is in cmd.ProcessState.
		close(p.ended)
	}()

	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return p, nil
		}
		select {
		case <-p.ended:
			return nil, fmt.Errorf("%s ended with %s:\n%s", name, cmd.ProcessState, lastLines(log.Name()))
		case <-ctx.Done():
			p.kill()
			return nil, fmt.Errorf("%s did not answer: %w\n%s", name, err, lastLines(log.Name()))
		case <-time.After(pollInterval):
		}
	}
}

// stop lets the server shut down in good order.
func (p *process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // It may have ended already.
	select {
	case <-p.ended:
	case <-time.After(serverTimeout):
		p.kill()
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.ended
}

func lastLines(path string) string {
	content, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(content)), "\n")
	return strings.Join(lines[max(0, len(lines)-5):], "\n")
}
