package run

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// ErrNotStarted is what [Options.Execute] returns for a member whose turn came after an interrupt.
var ErrNotStarted = sdk.Errorf(sdk.CodeCanceled, "the command was not started, since sbx was interrupted")

func namesNothing(command sandbox.Command) bool { return command.ForRules().IsZero() }

// validateCommand checks what it can before anything is created.
func (r *run) validateCommand(members []config.Sandbox) error {
	command := r.options.Command
	for _, member := range members {
		if r.options.Pull {
			if err := work.CheckPullable(r.shared.Engine, member.Address, member.Spec.Workspace); err != nil {
				return err
			}
		}
		if r.options.Detached {
			if err := sandbox.CheckDetachable(member.Address, member.Spec.Policy.Exec); err != nil {
				return err
			}
		}
		switch {
		case namesNothing(command) && member.Spec.Command.IsZero():
			return diag.Errorf(sdk.CodeInvalid, "No command to run", "Give one after --, or set command in %s.", member.Address)
		case namesNothing(command) || len(member.Ignore) > 0:
			// The recorded command or policy may differ from the declared one.
		default:
			if err := sandbox.CheckCommand(member.Address, member.Spec.Policy.Exec, command); err != nil {
				return err
			}
		}
	}
	return nil
}

// execute runs the command in the named sandboxes side by side, and lets all of them finish.
func (r *run) execute(ctx context.Context, named []config.Sandbox) ([]Member, error) {
	isNamed := map[model.Address]bool{}
	for _, member := range named {
		isNamed[member.Address] = true
	}
	records := slices.DeleteFunc(slices.Clone(r.ready), func(record model.Record) bool { return !isNamed[record.Address] })
	members, artifactErrs := make([]Member, len(records)), make([]error, len(records))
	var running errgroup.Group
	running.SetLimit(cmp.Or(r.options.Parallelism, -1))
	for i, record := range records {
		running.Go(func() (_ error) {
			member := &members[i]
			*member = Member{Address: record.Address, ID: record.ID, Action: r.actions[record.ID]}
			var box *sandbox.Sandbox
			if box, member.Err = sandbox.FromRecord(ctx, r.projectOf(record), record); member.Err != nil {
				return
			}
			command := r.options.Command
			if namesNothing(command) {
				command.Command = record.Spec.Command
			}
			began := time.Now()
			member.ExitCode, member.Err = r.options.Execute(ctx, box, command, len(records))
			if member.Elapsed = time.Since(began); errors.Is(member.Err, ErrNotStarted) {
				return
			}
			member.ID = box.Record.ID // it may have been replaced while the command queued
			if member.failed() {
				box.RunHook(ctx, model.OnError, nil)
			}
			artifactErrs[i] = box.FetchArtifacts(ctx, r.options.Artifacts, r.named.First().Unnamed(box.Record.Address))
			return
		})
	}
	_ = running.Wait() // each member has its own error

	// Show the services of the members that failed, and of their dependencies.
	for _, record := range r.ready {
		if slices.ContainsFunc(members, func(m Member) bool { return m.failed() && (!isNamed[record.Address] || m.Address == record.Address) }) {
			if box, err := sandbox.FromRecord(ctx, r.projectOf(record), record); err == nil {
				box.NoticeServices(ctx)
			}
		}
	}
	return members, errors.Join(append(artifactErrs, r.pull(ctx, records))...)
}

// salvage fetches the artifacts of a member whose creation failed. That failure is the run's error.
func (r *run) salvage(ctx context.Context, box *sandbox.Sandbox) {
	if len(r.options.Artifacts) == 0 || !r.named.First().Matches(box.Record.Address) {
		return
	}
	// Reading one that has stopped can take the instance's lock, which the run holds.
	if err := box.Peek(ctx, sandbox.NeverStart, func(sdk.Runtime) error { return nil }); err != nil {
		r.shared.Notice("Warning: nothing can be copied out of %s: %v.", box.Record.Address, err)
		return
	}
	r.shared.Warn(diag.From(box.FetchArtifacts(ctx, r.options.Artifacts, r.named.First().Unnamed(box.Record.Address))))
}

// noticeRefusals shows what the allowlists have refused during the run, whose cleanup
// may remove their logs.
func (r *run) noticeRefusals(ctx context.Context, since time.Time) {
	for _, record := range r.ready {
		if record.Spec.Policy.Network.Mode != sdk.NetworkAllowlist {
			continue
		}
		if box, err := sandbox.FromRecord(ctx, r.projectOf(record), record); err == nil {
			box.NoticeRefusals(ctx, since)
		}
	}
}

func (m Member) failed() bool { return m.Err == nil && m.ExitCode != 0 }
