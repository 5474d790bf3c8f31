package cli

import (
	"bufio"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/sdk"
)

type applyFlags struct {
	plan         provision.Options
	apply        provision.ApplyOptions
	autoApprove  bool
	caches       bool
	allInstances bool
	saved        *provision.SavedPlan
}

func (a *app) applyCommand() *cobra.Command {
	var flags applyFlags
	cmd := a.applying(&flags, &cobra.Command{
		Use:   "apply [PLAN]",
		Short: "Make the sandboxes match the configuration",
		Long: `Make the sandboxes match the configuration: show the plan, ask for "yes", and
apply it. Without a terminal, or under --json, it needs --auto-approve.

PLAN is a file from sbx plan --out, which is applied without asking.`,
		Example: `  sbx apply
  sbx apply --auto-approve --var python=3.13 --instance pr-42
  sbx plan --out ci.plan && sbx apply ci.plan`,
		SuggestFor: []string{"up", "create"},
	})
	cmd.Args = takes(0, 1)
	a.addSelectors(cmd, &flags.plan)
	cmd.Flags().BoolVar(&flags.apply.KeepFailed, "keep-failed", false, "keep a sandbox whose creation fails, for exec and shell, until the next apply")
	return cmd
}

func (a *app) destroyCommand() *cobra.Command {
	flags := applyFlags{plan: provision.Options{Destroy: true}}
	cmd := a.applying(&flags, &cobra.Command{
		Use:   "destroy",
		Short: "Destroy the sandboxes, even if the configuration is broken or gone",
		Long: `Destroy the sandboxes. It works from state alone, so the configuration may be
broken or gone. It asks first, as apply does.`,
		Example: `  sbx destroy
  sbx destroy --auto-approve --target web
  sbx destroy --project /src/shop --all-instances`,
		SuggestFor: []string{"down", "rm", "delete"},
	})
	a.addTarget(cmd, &flags.plan)
	cmd.Flags().StringVar(&a.flags.project, "project", "", "destroy the project with this `ID`, as ls --all shows it, from anywhere")
	cmd.Flags().BoolVar(&flags.caches, "caches", false, "also remove the project's caches, cached setups and bases")
	cmd.Flags().BoolVar(&flags.allInstances, "all-instances", false, "destroy every instance of the project")
	return cmd
}

// applying adds the flags and the action of a command that plans, asks and applies.
func (a *app) applying(flags *applyFlags, cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{streamsEvents: ""}
	cmd.Args = takes(0, 0)
	cmd.Flags().BoolVar(&flags.autoApprove, "auto-approve", false, "do not ask before making changes")
	a.addDiscard(cmd)
	cmd.Flags().IntVar(&flags.apply.Parallelism, "parallelism", engine.DefaultParallelism, "work on up to `N` sandboxes at once")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			if err := a.useSavedPlan(cmd, args[0], flags); err != nil {
				return err
			}
		}
		review := "Review the changes with `sbx plan`, then pass --auto-approve."
		if flags.plan.Destroy {
			review = "See what would go with `sbx plan --destroy`, then pass --auto-approve."
		}
		switch {
		case flags.allInstances && cmd.Flags().Changed("instance"):
			return usageError(cmd, "--instance cannot be used with --all-instances", "")
		case flags.apply.Parallelism < 1:
			return usageError(cmd, "--parallelism must be at least 1", "")
		case !flags.autoApprove && a.view.JSON:
			return usageError(cmd, "Cannot ask for approval under --json", review)
		case !flags.autoApprove && !stdinIsTerminal():
			return usageError(cmd, "Cannot ask for approval without a terminal", review)
		}
		return a.apply(cmd.Context(), cmd.Name(), flags)
	}
	return cmd
}

// useSavedPlan takes a saved plan's choices in place of flags. It has been
// reviewed, so it needs no approval.
func (a *app) useSavedPlan(cmd *cobra.Command, path string, flags *applyFlags) (err error) {
	for _, flag := range []string{"target", "replace", "destroy"} {
		if cmd.Flags().Changed(flag) {
			return usageError(cmd, "--"+flag+" cannot be used with a saved plan", "Give it to `sbx plan` instead.")
		}
	}
	if flags.saved, err = provision.ReadPlan(path); err != nil {
		return err
	}
	flags.autoApprove, flags.plan.Destroy, a.flags.saved = true, flags.saved.Destroy, flags.saved.Variables
	if !cmd.Flags().Changed("instance") {
		a.flags.instance = flags.saved.Key
	}
	if len(a.flags.files) == 0 {
		a.flags.files = flags.saved.Files
	}
	return nil
}

func (a *app) apply(ctx context.Context, operation string, flags *applyFlags) error {
	p, err := a.observedProject(ctx, a.view.ApplyEvent)
	if err != nil {
		return err
	}
	var unlock func()
	if !flags.allInstances {
		unlock, err = p.Lock(ctx, operation)
	} else if flags.plan.Instances, err = p.Instances(ctx); err == nil {
		unlock, err = p.LockInstances(ctx, operation, flags.plan.Instances)
	}
	if err != nil {
		return err
	}
	defer unlock()

	var planned *provision.Plan
	if flags.saved != nil {
		planned, err = provision.Replan(ctx, p, flags.saved)
	} else {
		planned, err = provision.NewPlan(ctx, p, flags.plan)
	}
	if err != nil {
		return err
	}
	a.view.ApplyPlan(planned, flags.plan.Destroy)
	if !flags.autoApprove && !planned.Empty() {
		if err := a.confirm(ctx, func() { a.view.Prompt(p.Instance, flags.plan.Destroy) }); err != nil {
			return err
		}
	}

	a.view.BeginProgress(0)
	summary, err := planned.Apply(ctx, flags.apply)
	if err == nil && flags.caches {
		err = gc.RemoveCaches(ctx, p, planned.Records, flags.allInstances)
	}
	a.view.EndProgress()
	a.view.Summary(summary, flags.plan.Destroy, a.explain(err))
	if err != nil {
		return exitCode(exitFailure)
	}
	return nil
}

// confirm fails unless the prompt is answered with "yes".
func (a *app) confirm(ctx context.Context, prompt func()) error {
	a.signals.setIdle(true)
	prompt()
	if !approved(ctx) {
		if ctx.Err() != nil {
			a.view.Notice("") // ends the prompt's line
		}
		return diag.Errorf(sdk.CodeCanceled, "Not approved", "Nothing was changed.")
	}
	a.signals.setIdle(false)
	return nil
}

// approved reads the answer to the prompt.
func approved(ctx context.Context) bool {
	answer := make(chan bool, 1)
	go func() {
		line, err := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- err == nil && strings.TrimSpace(line) == "yes"
	}()
	select {
	case yes := <-answer:
		return yes
	case <-ctx.Done():
		return false
	}
}
