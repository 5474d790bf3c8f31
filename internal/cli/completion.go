package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func (a *app) completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion (bash | zsh | fish)",
		Short: "Print a shell's completion script",
		Long:  `Print a shell's completion script, which completes sandbox names too.`,
		Example: `  source <(sbx completion bash)
  sbx completion fish > ~/.config/fish/completions/sbx.fish`,
		Args:      takes(1, 1),
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var script strings.Builder
			// The script must use the name under which sbx is installed.
			program := &cobra.Command{Use: filepath.Base(os.Args[0])}
			switch args[0] {
			case "bash":
				err = program.GenBashCompletionV2(&script, true)
			case "zsh":
				err = program.GenZshCompletion(&script)
			case "fish":
				err = program.GenFishCompletion(&script, true)
			default:
				err = usageError(cmd, fmt.Sprintf("Unknown shell %q", args[0]), "Use bash, zsh or fish.")
			}
			if err == nil {
				a.view.Script(script.String())
			}
			return err
		},
	}
}

// nameSource lists candidates for completion, which has no way to show an error.
type nameSource func(context.Context, *project.Project) []string

func declaredNames(ctx context.Context, p *project.Project) (names []string) {
	for _, block := range p.Declared(ctx) {
		names = append(names, model.Address{Block: block}.Dotted())
	}
	return names
}

func recordedNames(ctx context.Context, p *project.Project) []string {
	records, _ := p.Records(ctx)
	var names []string
	for _, record := range records {
		names = append(names, record.Address.Dotted())
	}
	return names
}

func allNames(ctx context.Context, p *project.Project) []string {
	return append(declaredNames(ctx, p), recordedNames(ctx, p)...)
}

func outputNames(ctx context.Context, p *project.Project) []string {
	outputs, _ := p.Outputs(ctx)
	return slices.Collect(maps.Keys(outputs))
}

func (a *app) complete(source nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		if a.prepare(cmd) != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		p, err := a.project(cmd.Context())
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		names := slices.DeleteFunc(source(cmd.Context(), p), func(name string) bool { return !strings.HasPrefix(name, typed) })
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFirst completes a command's first argument, and no other.
func (a *app) completeFirst(source nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.complete(source)(cmd, args, typed)
	}
}

// completeJob completes a sandbox's name, and then one of its jobs or services.
func (a *app) completeJob(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) != 1 {
		return a.completeFirst(recordedNames)(cmd, args, typed)
	}
	return a.complete(func(ctx context.Context, p *project.Project) (names []string) {
		box, err := sandbox.Open(ctx, p, args[0])
		if err != nil {
			return nil
		}
		running, _ := box.Processes(ctx)
		for _, job := range running.Jobs {
			names = append(names, job.ID)
		}
		for _, service := range running.Services {
			names = append(names, service.Name)
		}
		return names
	})(cmd, args, typed)
}

func (a *app) completeFlag(cmd *cobra.Command, flag string, source nameSource) {
	if err := cmd.RegisterFlagCompletionFunc(flag, a.complete(source)); err != nil {
		panic(err) // the flag is not defined
	}
}
