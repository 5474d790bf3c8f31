package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (t *task) runSetup(ctx context.Context, runtime sdk.Runtime, want *desire) error {
	// An earlier step may have left its secrets where a later one prints them.
	secrets := slices.Collect(maps.Values(want.declared.Secrets))
	for _, step := range want.declared.Steps {
		secrets = slices.AppendSeq(secrets, maps.Values(step.Secrets))
	}
	for i, step := range want.Spec.Setup {
		name := fmt.Sprintf("setup %q", step.Name)
		t.progress(name)
		req := execRequest(t.record, step.Run, step.Env, want.declared.Steps[i].Secrets)
		req.Timeout = step.Timeout
		if err := t.runShown(ctx, runtime, name, req, secrets); err != nil {
			return err
		}
	}
	return nil
}

// runShown runs a command whose output becomes events. If it fails, the error
// ends with the last of that output.
func (t *task) runShown(ctx context.Context, runtime sdk.Runtime, name string, req sdk.ExecRequest, secrets []string) error {
	output := newTranscript(secrets, func(line string) { t.emit(Event{Type: EventOutput, Message: line}) })
	req.Stdout, req.Stderr = output.stream(), output.stream()
	result, err := runtime.Exec(ctx, req)
	last := output.finish()
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w%s", name, err, last)
	case result.Reason == sdk.ExitTimeout:
		return sdk.Errorf(codeFailed, "%s was stopped at its timeout of %s%s", name, req.Timeout, last)
	case result.ExitCode != 0:
		return sdk.Errorf(codeFailed, "%s exited with code %d%s", name, result.ExitCode, last)
	default:
		return nil
	}
}

// codeFailed is for a command of the user's that failed.
const codeFailed sdk.Code = "failed"

// execRequest is a command with the sandbox's environment, and more on top.
func execRequest(record model.Record, command model.Command, more ...map[string]string) sdk.ExecRequest {
	env := map[string]string{
		"SBX_SANDBOX":    record.Address.Short(),
		"SBX_SANDBOX_ID": record.ID,
		"SBX_INSTANCE":   record.Key,
		"SBX_WORKSPACE":  record.WorkspacePath,
	}
	maps.Copy(env, record.Spec.Env)
	for _, variables := range more {
		maps.Copy(env, variables)
	}
	return sdk.ExecRequest{
		Argv: command.Argv, Line: command.Line,
		Env: env, Path: record.Spec.Path, Secrets: slices.Sorted(maps.Keys(record.Spec.Secrets)),
	}
}
