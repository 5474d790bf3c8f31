package guest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/loginshell"
)

func (s *server) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	reached := s.limits.watch()
	result, err := s.exec(ctx, req)
	if result.ExitCode != 0 {
		result.Limit = reached()
	}
	return result, err
}

func (s *server) exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	cmd, err := s.plan(req)
	if err != nil {
		return sdk.ExecResult{}, err
	}
	streams, err := openStreams(req, cmd.user)
	if err != nil {
		return sdk.ExecResult{}, fmt.Errorf("connecting the command's input and output: %w", err)
	}
	process, err := cmd.start(s.children, streams)
	streams.closeChildEnds()
	if err != nil {
		streams.closeOwnEnds()
		return reportFailure(req, cmd.argv[0], err), nil
	}
	req.Started()
	streams.flow(req.Stdin)
	return s.supervise(ctx, req, process, streams)
}

// plan validates a request and resolves its user, folder and environment.
func (s *server) plan(req sdk.ExecRequest) (command, error) {
	if req.Service != "" {
		return s.planInService(req)
	}
	cmd := command{argv: req.Argv, user: s.user}
	if req.Line != "" {
		cmd.argv = append(slices.Clone(s.shell), req.Line)
	}
	cmd.argv = loginshell.KeepPath(cmd.argv, loginshell.Folders(s.workspace, req.Path))
	var err error
	if req.User != "" {
		if cmd.user, err = s.findUser(req.User); err != nil {
			return cmd, err
		}
	}
	err = cmd.user.Do(func() (err error) {
		cmd.dir, err = s.workingDir(req.Dir)
		return err
	})
	if err != nil {
		return cmd, fileError("running in", req.Dir, err)
	}
	cmd.env, err = s.environment(req, cmd.user, cmd.dir)
	return cmd, err
}

func (s *server) workingDir(name string) (string, error) {
	dir, err := s.resolve(name, followAll)
	if err != nil {
		return "", err
	}
	// Looking up "." needs the same search permission as chdir.
	var stat unix.Stat_t
	return dir, unix.Stat(dir+"/.", &stat)
}

// supervise forwards a running command's signals, and waits until its output is delivered.
func (s *server) supervise(ctx context.Context, req sdk.ExecRequest, process *child, streams *streams) (sdk.ExecResult, error) {
	var (
		status    syscall.WaitStatus
		delivered <-chan struct{}
	)
	abandon := func(cause error) (sdk.ExecResult, error) {
		err := s.children.kill(process)
		<-streams.finish()
		return sdk.ExecResult{}, errors.Join(cause, err)
	}
	for {
		select {
		case status = <-process.exited:
			delivered = streams.finish()
		case <-delivered:
			if err := streams.outputError(); err != nil {
				return abandon(err)
			}
			return resultOf(status), nil
		case <-ctx.Done():
			return abandon(ctx.Err())
		case err := <-streams.broken:
			return abandon(err)
		case size, open := <-req.Resizes:
			if !open {
				req.Resizes = nil
				continue
			}
			streams.resize(size)
		case name, open := <-req.Signals:
			if !open {
				req.Signals = nil
				continue
			}
			if delivered != nil {
				continue // it has exited, and a timeout must not take its daemons now
			}
			if err := s.deliver(process, name); err != nil {
				return abandon(err)
			}
		case paused := <-req.Pauses:
			// Not TSTP, which the kernel discards for a group that has a session to itself.
			number := syscall.SIGCONT
			if paused {
				number = syscall.SIGSTOP
			}
			s.children.signal(process, number)
		}
	}
}

func (s *server) deliver(process *child, name sdk.Signal) error {
	switch number := unix.SignalNum("SIG" + string(name)); number {
	case 0:
		return sdk.Errorf(sdk.CodeInvalid, "there is no signal named %q", name)
	case unix.SIGKILL:
		return s.children.kill(process)
	default:
		s.children.signal(process, number)
		return nil
	}
}

func resultOf(status syscall.WaitStatus) sdk.ExecResult {
	if status.Signaled() {
		return sdk.ExecResult{ExitCode: 128 + int(status.Signal()), Reason: sdk.ExitSignal}
	}
	return sdk.ExecResult{ExitCode: status.ExitStatus(), Reason: sdk.ExitNormal}
}

// reportFailure reports a program that did not start as a shell would. The wording is
// part of the protocol, since the Docker plugin parses it.
func reportFailure(req sdk.ExecRequest, program string, err error) sdk.ExecResult {
	result := sdk.ExecResult{ExitCode: 126, Reason: sdk.ExitNormal}
	if errors.Is(err, errNoProgram) || errors.Is(err, errNoInterpreter) {
		result.ExitCode = 127
	}
	req.Started()
	if req.Terminal != nil {
		fmt.Fprintf(req.Stdout, "sbx: %s: %v\r\n", program, err)
	} else {
		fmt.Fprintf(req.Stderr, "sbx: %s: %v\n", program, err)
	}
	return result
}
