package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
)

func (a *app) forwardCommand() *cobra.Command {
	var local, remote uint64
	return &cobra.Command{
		Use:   "forward NAME [LOCAL:]PORT",
		Short: "Reach a port of a sandbox from this machine, until interrupted",
		Long: `Reach a port of a sandbox's loopback from this machine's, until interrupted.
It works under any network mode. LOCAL is PORT by default, and 0 is a free port.`,
		Example: `  sbx forward box 5432
  sbx forward web 8080:80`,
		SuggestFor:        []string{"tunnel", "port-forward"},
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeFirst(recordedNames),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			here, there, two := strings.Cut(args[1], ":")
			if !two {
				there = here
			}
			var localErr, remoteErr error
			local, localErr = strconv.ParseUint(here, 10, 16)
			if remote, remoteErr = strconv.ParseUint(there, 10, 16); localErr != nil || remoteErr != nil || remote == 0 {
				return usageError(cmd, "Invalid port "+strconv.Quote(args[1]), "Write 5432 or 8080:80, with numbers up to 65535.")
			}
			return nil
		},
		RunE: a.inSandbox(func(ctx context.Context, box *sandbox.Sandbox, _ []string) error {
			a.signals.setIdle(true)
			return box.Forward(ctx, uint16(local), uint16(remote), func(address string) { a.view.Forwarding(address, uint16(remote)) })
		}),
	}
}
