package provision

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// abandon removes a sandbox whose build failed with err, or keeps it if that was asked for.
func (t *task) abandon(ctx context.Context, want *desired, err error) error {
	if t.box.Record.WorkspacePath != "" && ctx.Err() == nil {
		err = t.withRefusals(ctx, want, err)
		t.box.RunHook(ctx, model.OnError, sandbox.SecretValues(want.declared))
	}
	t.resolver.cfg.SetFacts(t.address, config.Facts{})
	if t.options.Salvage != nil && t.filled != nil {
		t.options.Salvage(context.WithoutCancel(ctx), t.box)
	}
	if t.options.KeepFailed && t.box.Record.WorkspacePath != "" && ctx.Err() == nil {
		keepErr := t.keepFailed(ctx, err)
		if keepErr == nil {
			return fmt.Errorf("%w\n%s", err, sandbox.DescribeKept(t.box.Record))
		}
		err = fmt.Errorf("%w\nIt could not be kept: %v.", err, keepErr) //nolint:errorlint,revive,staticcheck // the code is the failure's, and this is a sentence
	}
	if cleanupErr := t.box.Remove(ctx); cleanupErr != nil {
		return sdk.Errorf(sdk.CodeInternal, "%v\nIt could not be removed either: %w\nIts record is kept, and the next apply or destroy tries again.", err, cleanupErr)
	}
	return err
}

// keepFailed records the sandbox as it is. All that it holds by now is nobody's work.
func (t *task) keepFailed(ctx context.Context, failure error) error {
	want, record := t.filled, &t.box.Record
	switch {
	case want == nil: // a pull would take the missing files for deleted ones
		return errors.New("its files were not all copied in")
	case record.Unsettled:
		return errors.New("its backend may have either the policy of setup or the final one")
	}
	notes := work.NoteInitial(ctx, t.box, want.files.With(t.image), changes.Copy.NoteSetup)
	_ = t.noteHome(ctx) // if this fails, a plan takes setup's edits there for the user's
	if !t.sealed {
		record.Spec.Policy, record.Spec.Settings = want.buildPolicy(), want.unsealed().Settings
		record.Unsealed = model.JSONText(record.Spec.Policy) != model.JSONText(want.Spec.Policy)
		// The failed step's own credentials must be gone, even if withdrawing them failed too.
		record.Spec.Credentials = want.Spec.SetupCredentials(model.Step{}, record.Spec.Policy.Network)
		if err := t.box.InstallCredentials(ctx, record.Spec.Policy, record.Spec.Credentials, want.declared.Credentials); err != nil {
			return err
		}
	}
	record.Failure = summaryOf(failure)
	return t.box.Save(ctx, model.PhaseFailed, want.files.With(notes))
}

// summaryOf is an error's first line, which has none of a command's output.
func summaryOf(err error) string {
	summary, _, _ := strings.Cut(err.Error(), "\n")
	return strings.TrimSuffix(summary, ".")
}
