package sandbox

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// hookTimeout is short, since on_error and on_destroy hold up the cleanup.
const hookTimeout = time.Minute

// Step is a command from the configuration: a setup step, a hook or a service's ready
// command. It does not queue under exec.serialize, or on_destroy could wait for the very
// command that the destroy is about to end.
type Step struct {
	Name string // for errors, such as `hook "on_ready"`
	Command

	// Spec gives the policy and the variables, which during setup are not the record's.
	Spec model.Spec

	// Show, if set, gets each line of the output, with the Secrets masked.
	Show    func(line string)
	Secrets []string

	// Log has the error also quote the first lines that were shown, and name a file with all of them.
	Log bool
}

// RunStep returns an error unless the step succeeds. If the output is shown, the
// error ends with its last lines.
func (s *Sandbox) RunStep(ctx context.Context, step Step) error {
	var (
		exit           Exit
		stdout, stderr io.Writer
	)
	output := newTranscript(step.Secrets, step.Show)
	if step.Log {
		output.log = &stepLog{create: func() (*os.File, error) { return s.Project.Engine.CreateLog(s.Record.ID) }}
	}
	if step.Show != nil {
		stdout, stderr = output.stream(), output.stream()
	}
	err := CheckCommand(s.Record.Address, step.Spec.Policy.Exec, step.Command)
	if err == nil {
		exit, err = s.run(ctx, s.request(step.Command, step.Spec, Input{}, stdout, stderr), step.Command, step.Spec.Policy)
	}
	last := output.finish()
	if failed := err != nil || exit.Code != 0 || exit.Notice != ""; step.Log && failed && ctx.Err() == nil {
		last = output.log.keep(output.tail)
	} else if step.Log {
		output.log.discard()
	}
	switch {
	case err != nil:
		return sdk.Errorf(sdk.CodeOf(err), "%s: %v%s", step.Name, err, last)
	case exit.Truncated():
		return sdk.Errorf(diag.CodeFailed, "in %s, %s%s", step.Name, exit.Notice, last)
	case exit.Notice != "":
		return sdk.Errorf(diag.CodeFailed, "%s exited with code %d: %s%s", step.Name, exit.Code, exit.Notice, last)
	case exit.Code != 0:
		return sdk.Errorf(diag.CodeFailed, "%s exited with code %d%s", step.Name, exit.Code, last)
	default:
		return nil
	}
}

// RunHook runs on_error or on_destroy, if it is declared. Its failure is only reported.
// If secrets is nil, the values to mask are read from the configuration.
func (s *Sandbox) RunHook(ctx context.Context, hook model.Hook, secrets []string) {
	command, declared := s.Record.Spec.Hooks[hook]
	if !declared || s.Record.Unsettled {
		return
	}
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(ctx), hookTimeout+sdk.KillGrace)
	defer cancel()
	step := Step{Name: fmt.Sprintf("hook %q", hook), Command: Command{Command: command, Timeout: hookTimeout}, Spec: s.Record.Spec}
	var known bool
	if step.Secrets, known = s.secretsToMask(ctx, secrets); known {
		step.Show = func(line string) { s.Project.Notice("%s: %s: %s", s.Record.Address, hook, line) }
	} else {
		s.Project.Notice("%s: the output of %s is not shown, since the secrets to mask in it are not known here.", s.Record.Address, step.Name)
	}
	if err := s.RunStep(ctx, step); err != nil && !Ended(err) {
		summary, _, _ := strings.Cut(err.Error(), "\n")
		s.Project.Notice("%s: %s. Carrying on.", s.Record.Address, summary)
	}
}
