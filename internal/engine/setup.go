package engine

import (
	"context"
	"fmt"
	"maps"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

const offlineSetup = `Setup had no network. If it downloads anything, declare policy "online" with network { mode = "open" }, and set setup_policy = policy.online in the sandbox.`

// runSetup runs the steps, and leaves nothing of theirs running. They do not get
// the withheld variables.
func (t *task) runSetup(ctx context.Context, want *desire, withheld []string) error {
	if !want.setsUp() {
		return nil
	}
	if t.partial { // no plan was shown
		for _, warning := range want.uncopiedInputs() {
			t.project.notice("Warning: in %s, %s.", t.address, warning)
		}
	}
	if err := t.giveSecrets(ctx, want, nil); err != nil {
		return err
	}
	box := t.sandbox(want.backend)
	box.record.Spec.Policy = want.buildPolicy()
	box.record.Spec.Env = maps.Clone(want.Spec.Env)
	for _, name := range withheld {
		delete(box.record.Spec.Env, name)
	}
	for i, step := range want.Spec.Setup {
		command := Command{Command: step.Run, Env: merged(step.Env, want.declared.Steps[i].Secrets), Timeout: step.Timeout}
		if err := t.runStage(ctx, box, want, fmt.Sprintf("setup %q", step.Name), command); err != nil {
			if sdk.CodeOf(err) == codeFailed && want.buildPolicy().Network.Mode == sdk.NetworkNone {
				return sdk.Errorf(codeFailed, "%v\n%s", err, offlineSetup)
			}
			return err
		}
	}
	return want.backend.withRuntime(ctx, t.ref(), func(runtime sdk.Runtime) error { return runtime.KillAll(ctx) })
}

// runStage runs a command as a stage of a creation, with its output as events.
func (t *task) runStage(ctx context.Context, box *Sandbox, want *desire, name string, command Command) error {
	t.progress(name)
	return box.runShown(ctx, name, command, newTranscript(secretValues(want.declared), func(line string) { t.emit(Event{Type: EventOutput, Message: line}) }))
}

// runShown runs a command into a transcript, unless that is nil. If the command
// fails, the error ends with the last of its output.
func (s *Sandbox) runShown(ctx context.Context, name string, command Command, output *transcript) error {
	if output != nil {
		command.Stdout, command.Stderr = output.stream(), output.stream()
	}
	result, err := s.Exec(ctx, command)
	var last string
	if output != nil {
		last = output.finish()
	}
	switch {
	case err != nil:
		return sdk.Errorf(diag.From(err)[0].Code, "%s: %v%s", name, err, last)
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

// unreadableRepository begins the note of a folder whose .git setup left unreadable.
const unreadableRepository = "unreadable "

// noteSetup records what a new sandbox has that is nobody's work. If that fails, all
// counts as work.
func (t *task) noteSetup(ctx context.Context, want *desire, note func(changes.Copy, context.Context) (changes.Notes, []string, error)) (notes changes.Notes) {
	if t.record.Throwaway || want.Spec.Workspace.Mount {
		return notes
	}
	err := want.backend.withRuntime(ctx, t.ref(), func(runtime sdk.Runtime) (err error) {
		var repositories []string
		notes, repositories, err = note(t.project.engine.copyIn(t.record, runtime, newContents(want.files.manifest)), ctx)
		for _, dir := range repositories {
			refs, err := history.ReadRefs(ctx, runtime, dir)
			if notes.SetupRefs = append(notes.SetupRefs, refs.Targets()...); sdk.CodeOf(err) == sdk.CodeDenied {
				notes.SetupRefs = append(notes.SetupRefs, unreadableRepository+dir)
			}
		}
		return err
	})
	if err != nil {
		t.project.engine.logger.Debug("noting what setup made", "error", err)
	}
	return notes
}
