package engine

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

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

// Exec runs a command. How the command ended is in the result: an error means
// that sbx or the sandbox failed.
func (s *Sandbox) Exec(ctx context.Context, command Command) (Result, error) {
	if command.Detach {
		return s.startJob(ctx, command)
	}
	judged := command.Command
	if command.Shell {
		judged, command.Command = model.Command{Argv: []string{"sh"}}, model.Command{Line: `exec "${SHELL:-sh}"`}
	}
	done, err := s.admit(ctx, judged)
	if err != nil {
		return Result{}, err
	}
	defer done()

	rules := s.record.Spec.Policy.Exec
	command.Timeout, command.OutputLimit = ceiling(rules.Timeout, command.Timeout), ceiling(rules.OutputLimit, command.OutputLimit)
	var stdout, stderr bytes.Buffer
	if command.Capture {
		command.Stdout, command.Stderr = &stdout, &stderr
		command.Timeout = cmp.Or(command.Timeout, CapturedTimeout)
		command.OutputLimit = cmp.Or(command.OutputLimit, CapturedOutputLimit)
	}
	req := s.request(command)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := limitOutput(ctx, cancel, &req, command.OutputLimit)

	began := time.Now()
	ended, snippet, err := s.perform(ctx, req, command.snippet)
	result := Result{ExitCode: ended.ExitCode, Reason: ended.Reason, Duration: time.Since(began), Snippet: snippet}
	switch {
	case limit.tripped():
		result.ExitCode, result.Reason = outputLimitExitCode, sdk.ExitOutputLimit
		result.Notice = fmt.Sprintf("the command was stopped at its output limit of %s", units.BytesSize(float64(command.OutputLimit)))
	case sdk.CodeOf(err) == sdk.CodeUnavailable && command.Timeout > 0 && result.Duration >= command.Timeout:
		result.ExitCode, result.Reason = sdk.TimeoutExitCode, sdk.ExitTimeout
		result.Notice = fmt.Sprintf("the command's timeout of %s has passed, and it may still be running: %v", command.Timeout, err)
	case err != nil:
		return Result{}, err
	case ended.Reason == sdk.ExitTimeout:
		result.Notice = fmt.Sprintf("the command was stopped at its timeout of %s", command.Timeout)
	default:
		result.Limit, result.Notice = ended.Limit, limitNotice(s.record.Spec.Policy.Limits, ended.Limit)
	}
	switch {
	case !command.Capture:
	case !result.Cut():
		result.Stdout, result.Stderr = stdout.String(), stderr.String()
	default:
		result.Stderr, result.PartialStdout, result.PartialStderr = result.Notice, endOf(&stdout), endOf(&stderr)
	}
	return result, nil
}

// request is a command in the sandbox's environment.
func (s *Sandbox) request(c Command) sdk.ExecRequest {
	own := map[string]string{
		"SBX_SANDBOX":    s.record.Address.Short(),
		"SBX_SANDBOX_ID": s.record.ID,
		"SBX_INSTANCE":   s.record.Key,
		"SBX_WORKSPACE":  s.record.WorkspacePath,
	}
	spec := s.record.Spec
	var available []string
	for _, service := range spec.Services {
		if available = append(available, service.Name); slices.Contains(s.record.Services, service.Name) {
			maps.Copy(own, service.Variables(s.record.Seed))
		}
	}
	own["SBX_SERVICES_AVAILABLE"] = strings.Join(available, ",")
	for _, link := range spec.Links {
		maps.Copy(own, link.Variables())
	}
	return sdk.ExecRequest{
		Argv: c.Argv, Line: c.Line, Dir: c.Dir, User: c.User, Timeout: c.Timeout, Terminal: c.Terminal,
		Env: merged(own, spec.Env, c.Env), Path: spec.Path, Secrets: slices.Sorted(maps.Keys(spec.Secrets)),
		Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Signals: c.Signals, Resizes: c.Resizes, Started: c.Started,
	}
}

func endOf(output *bytes.Buffer) string {
	return string(output.Bytes()[max(0, output.Len()-partialBytes):])
}

func (s *Sandbox) exec(ctx context.Context, req sdk.ExecRequest) (result sdk.ExecResult, err error) {
	err = s.withSecrets(ctx, func(runtime sdk.Runtime) (err error) {
		result, err = runtime.Exec(ctx, req)
		return err
	})
	return result, err
}

// merged joins sets of variables or settings; later wins.
func merged[Set ~map[string]Value, Value any](sets ...Set) Set {
	all := Set{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}
