package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/mcp"
)

func (a *app) mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp [NAME...]",
		Short: "Serve sandboxes to an agent, as an MCP server on stdio",
		Long: `Serve the named sandboxes, or all, to an agent: an MCP client starts this command.
Each is made on its first use, as sbx run would, and follows its lifecycle when
the client leaves. The agent can change neither the sandboxes nor their policy.`,
		Example:           `  sbx mcp agent -C ~/src/shop`,
		ValidArgsFunction: a.complete(declaredNames),
		RunE: func(cmd *cobra.Command, names []string) error {
			a.view.JSON = false // stdout is the protocol's alone
			ctx := cmd.Context()
			p, err := a.project(ctx)
			if err != nil {
				return err
			}
			session, err := run.NewSession(ctx, p, names)
			if err != nil {
				return err
			}
			if stdinIsTerminal() {
				a.view.Notice("Waiting for an MCP client on standard input. This command belongs in an agent's settings; Ctrl-D ends it.")
			}
			return errors.Join(mcp.Serve(ctx, session, a.Version, os.Stdin, os.Stdout), session.Close(ctx))
		},
	}
	a.addDiscard(cmd)
	return cmd
}
