package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// runSetup runs the steps, and leaves nothing of theirs running.
func (t *task) runSetup(ctx context.Context, want *desire) error {
	if len(want.Spec.Setup) == 0 {
		return nil
	}
	if err := t.giveSecrets(ctx, want, nil); err != nil {
		return err
	}
	// An earlier step may have left its secrets where a later one prints them.
	secrets := slices.Collect(maps.Values(want.declared.Secrets))
	for _, step := range want.declared.Steps {
		secrets = slices.AppendSeq(secrets, maps.Values(step.Secrets))
	}
	box := &Sandbox{project: t.project, record: t.record, backend: want.backend, ref: t.ref()}
	box.record.Spec.Policy = want.buildPolicy()
	for i, step := range want.Spec.Setup {
		name := fmt.Sprintf("setup %q", step.Name)
		t.progress(name)
		command := Command{Command: step.Run, Env: merged(step.Env, want.declared.Steps[i].Secrets), Timeout: step.Timeout}
		if err := t.runShown(ctx, box, name, command, secrets); err != nil {
			return err
		}
	}
	return want.backend.withRuntime(ctx, t.ref(), func(runtime sdk.Runtime) error { return runtime.KillAll(ctx) })
}

// runShown runs a command whose output becomes events. If it fails, the error
// ends with the last of that output.
func (t *task) runShown(ctx context.Context, box *Sandbox, name string, command Command, secrets []string) error {
	output := newTranscript(secrets, func(line string) { t.emit(Event{Type: EventOutput, Message: line}) })
	command.Stdout, command.Stderr = output.stream(), output.stream()
	result, err := box.Exec(ctx, command)
	last := output.finish()
	switch {
	case err != nil:
		return sdk.Errorf(diag.From(err)[0].Code, "%s: %v%s", name, err, last) //nolint:errorlint // it is retold, with the step and its output
	case result.Cut():
		return sdk.Errorf(codeFailed, "in %s, %s%s", name, result.Notice, last)
	case result.Notice != "":
		return sdk.Errorf(codeFailed, "%s exited with code %d: %s%s", name, result.ExitCode, result.Notice, last)
	case result.ExitCode != 0:
		return sdk.Errorf(codeFailed, "%s exited with code %d%s", name, result.ExitCode, last)
	default:
		return nil
	}
}

// codeFailed is for a command of the user's that failed.
const codeFailed sdk.Code = "failed"

// merged joins sets of variables; later wins.
func merged(sets ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}
