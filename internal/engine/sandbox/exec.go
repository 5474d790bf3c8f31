package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/authority"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// The defaults of a command whose output is captured.
const (
	CapturedTimeout     = 120 * time.Second
	CapturedOutputLimit = 2 << 20
)

const (
	partialBytes = 16 << 10

	outputLimitExitCode = 1
)

// Command is what to run in a sandbox: an argv, a line, the shell or a snippet.
type Command struct {
	model.Command
	Shell   bool // the sandbox's interactive shell
	Snippet *Snippet

	// Service, if set, is the service to run in. The command then has its variables, not the sandbox's.
	Service string

	Dir, User   string
	Env         map[string]string
	Timeout     time.Duration
	OutputLimit int64 // for both streams together
}

// ForRules is the command as exec.allow and exec.deny see it.
func (c Command) ForRules() model.Command {
	switch {
	case c.Shell:
		return model.Command{Argv: []string{"sh"}}
	case c.Snippet != nil:
		return model.Command{Argv: append(languages()[c.Snippet.Language].forRules, c.Snippet.Source)}
	default:
		return c.Command
	}
}

// Input is how a caller drives a command that it waits for. All of it is optional.
type Input struct {
	Stdin    io.Reader
	Terminal *sdk.WindowSize
	Signals  <-chan sdk.Signal
	Resizes  <-chan sdk.WindowSize
	Pauses   <-chan bool

	// MergeOutput says that both streams lead to one place, where their order shows.
	MergeOutput bool

	// Started is called once the command runs.
	Started func()

	// Queue, in place of the call's context, bounds the wait under exec.serialize.
	Queue context.Context
}

// Exit is how a command ended.
type Exit struct {
	Code     int
	Reason   sdk.ExitReason
	Duration time.Duration

	// Limit is the sandbox's limit that a failed command reached, if any.
	Limit sdk.Capability

	// Notice explains a timeout, an output limit or a Limit.
	Notice string

	Snippet *SnippetResult // if the command was one
}

// Truncated reports whether sbx stopped the command, so that its output is incomplete.
func (e Exit) Truncated() bool { return e.Reason == sdk.ExitTimeout || e.Reason == sdk.ExitOutputLimit }

// Output is how a captured command ended, and what it wrote. If that was truncated,
// Stdout is empty and Stderr is the notice, so that nobody takes a part for the
// whole, and the partial fields have the ends of the streams.
type Output struct {
	Exit
	Stdout, Stderr               string
	PartialStdout, PartialStderr string
}

// Exec runs a command, and streams its output. How the command ended is in the
// result: an error means that sbx or the sandbox failed.
func (s *Sandbox) Exec(ctx context.Context, command Command, in Input, stdout, stderr io.Writer) (Exit, error) {
	unlock, err := s.admit(cmp.Or(in.Queue, ctx), command)
	if err != nil {
		return Exit{}, err
	}
	defer unlock()
	return s.run(ctx, s.request(command, s.Record.Spec, in, stdout, stderr), command, s.Record.Spec.Policy)
}

// Capture is Exec, but returns the output. Where neither the command nor the policy
// has a timeout or an output limit, the defaults above apply.
func (s *Sandbox) Capture(ctx context.Context, command Command, in Input) (Output, error) {
	unlock, err := s.admit(cmp.Or(in.Queue, ctx), command)
	if err != nil {
		return Output{}, err
	}
	defer unlock()
	spec := s.Record.Spec
	command.Timeout = cmp.Or(command.Timeout, spec.Policy.Exec.Timeout, CapturedTimeout)
	command.OutputLimit = cmp.Or(command.OutputLimit, spec.Policy.Exec.OutputLimit, CapturedOutputLimit)
	var stdout, stderr bytes.Buffer
	exit, err := s.run(ctx, s.request(command, spec, in, &stdout, &stderr), command, spec.Policy)
	if exit.Truncated() {
		return Output{Exit: exit, Stderr: exit.Notice, PartialStdout: endOf(&stdout), PartialStderr: endOf(&stderr)}, err
	}
	return Output{Exit: exit, Stdout: stdout.String(), Stderr: stderr.String()}, err
}

func endOf(output *bytes.Buffer) string {
	return string(output.Bytes()[max(0, output.Len()-partialBytes):])
}

// request is a command with the variables and the timeout that a spec gives it.
func (s *Sandbox) request(c Command, spec model.Spec, in Input, stdout, stderr io.Writer) sdk.ExecRequest {
	own := map[string]string{
		"SBX_SANDBOX":    s.Record.Address.Short(),
		"SBX_SANDBOX_ID": s.Record.ID,
		"SBX_INSTANCE":   s.Record.Key,
		"SBX_WORKSPACE":  s.Record.WorkspacePath,
	}
	var available []string
	for _, service := range spec.Services {
		if available = append(available, service.Name); slices.Contains(s.Record.Services, service.Name) {
			maps.Copy(own, service.Variables(s.Record.Seeds()))
		}
	}
	own["SBX_SERVICES_AVAILABLE"] = strings.Join(available, ",")
	for _, link := range spec.Links {
		maps.Copy(own, link.Variables())
	}
	if c.Shell {
		c.Line = `exec "${SHELL:-sh}"`
	}
	req := sdk.ExecRequest{
		Argv: c.Argv, Line: c.Line, Dir: cmp.Or(c.Dir, spec.Workdir), User: c.User, Timeout: lowerLimit(spec.Policy.Exec.Timeout, c.Timeout),
		Env: model.Merge(own, spec.Env, s.placeholders(spec.Credentials), c.Env), Path: spec.Path, Secrets: slices.Sorted(maps.Keys(spec.Secrets)),
		Stdin: in.Stdin, Stdout: stdout, Stderr: stderr, Terminal: in.Terminal, Signals: in.Signals, Resizes: in.Resizes, Started: in.Started,
		Pauses: in.Pauses, MergeOutput: in.MergeOutput && c.Snippet == nil, // a snippet's results come on stderr
	}
	if req.Service = c.Service; c.Service != "" {
		req.Dir, req.Env, req.Path, req.Secrets = c.Dir, c.Env, nil, nil
		return req
	}
	authority.Apply(s.Record.Authorities, &req)
	return req
}

// run sends a request that the policy has allowed, and explains how it ended.
func (s *Sandbox) run(ctx context.Context, req sdk.ExecRequest, command Command, policy model.Policy) (exit Exit, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	maxOutput := lowerLimit(policy.Exec.OutputLimit, command.OutputLimit)
	limit := limitOutput(ctx, cancel, &req, maxOutput)

	began := time.Now()
	var ended sdk.ExecResult
	if command.Snippet != nil {
		ended, exit.Snippet, err = s.runSnippet(ctx, req, *command.Snippet)
	} else {
		ended, err = s.exec(ctx, req)
	}
	exit.Code, exit.Reason, exit.Duration = ended.ExitCode, ended.Reason, time.Since(began)
	_, explained := errors.AsType[diag.List](err) // the sandbox ended, so the command is not still running
	switch {
	case limit.exceeded():
		exit.Code, exit.Reason = outputLimitExitCode, sdk.ExitOutputLimit
		exit.Notice = fmt.Sprintf("the command was stopped at its output limit of %s", units.BytesSize(float64(maxOutput)))
	case !explained && sdk.CodeOf(err) == sdk.CodeUnavailable && req.Timeout > 0 && exit.Duration >= req.Timeout:
		exit.Code, exit.Reason = sdk.TimeoutExitCode, sdk.ExitTimeout
		exit.Notice = fmt.Sprintf("the command's timeout of %s has passed, and it may still be running: %v", req.Timeout, err)
	case err != nil:
		return Exit{}, err
	case ended.Reason == sdk.ExitTimeout:
		exit.Notice = fmt.Sprintf("the command was stopped at its timeout of %s", req.Timeout)
	default:
		exit.Limit, exit.Notice = ended.Limit, limitNotice(policy.Limits, ended.Limit)
	}
	return exit, nil
}

func (s *Sandbox) exec(ctx context.Context, req sdk.ExecRequest) (result sdk.ExecResult, err error) {
	err = s.useWithSecrets(ctx, func(runtime engine.Runtime) (err error) {
		result, err = runtime.Exec(ctx, req)
		return err
	})
	return result, err
}
