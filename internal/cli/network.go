package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
)

func (a *app) networkCommand() *cobra.Command {
	var follow, hcl bool
	log := &cobra.Command{
		Use:   "log NAME",
		Short: "List what a sandbox's allowlist has allowed and refused",
		Long: `List the connections and lookups that a sandbox's allowlist has allowed and
refused, with counts, since the sandbox was created.

To learn what a build needs, run it with allow = ["*"], and replace that with
what --hcl prints. A name with several members covers them all.`,
		Example: `  sbx network log box -F
  sbx network log box --hcl`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if hcl && (follow || a.view.JSON) {
				return usageError(cmd, "--hcl goes with neither -F nor --json", `The JSON has the same list, as "allow".`)
			}
			return nil
		},
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			if follow {
				a.signals.setIdle(true)
				return sandbox.FollowNetworkLogs(ctx, p, args[0], a.view.NetworkFollower())
			}
			logs, err := sandbox.NetworkLogs(ctx, p, args[0])
			switch {
			case err != nil:
			case hcl:
				a.view.AllowList(logs)
			default:
				a.view.NetworkLogs(logs)
			}
			return err
		}),
	}
	log.Flags().BoolVarP(&follow, "follow", "F", false, "go on until Ctrl-C, or until the sandbox is destroyed")
	log.Flags().BoolVar(&hcl, "hcl", false, "print the allow list that covers the log")
	return family(&cobra.Command{Use: "network", Short: "See what a sandbox connects to", Example: log.Example}, log)
}
