package cli

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/plugintest"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) pluginTestCommand() *cobra.Command {
	var (
		req                plugintest.Request
		list               bool
		junit, hostAddress string
		unprovable         []string
	)
	cmd := &cobra.Command{
		Use:         "test NAME|PATH",
		Annotations: map[string]string{stateless: ""},
		Short:       "Check that a plugin keeps the contract",
		Long: `Check that a plugin keeps the contract, by running the conformance suite on it.

The suite makes real sandboxes and destroys them again. It uses none of your
state and touches none of your sandboxes. With -f, the settings are those of the
first sandbox, or else the first backend, that uses the plugin; without it, no
configuration is read.`,
		Example: `  sbx plugin test ./sbx-plugin-example
  sbx plugin test docker -f sbx.hcl --run '^files/' --junit report.xml
  sbx plugin test --list`,
		Args: func(cmd *cobra.Command, args []string) error {
			if list {
				return takes(0, 1)(cmd, args)
			}
			return takes(1, 1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if list && junit != "" {
				return usageError(cmd, "--junit cannot be used with --list", "")
			}
			if cmd.Flags().Changed("host-address") {
				if req.HostAddress, err = netip.ParseAddr(hostAddress); err != nil {
					return usageError(cmd, "Invalid --host-address", "Give an IP address of this machine, such as 172.17.0.1.")
				}
			}
			req.Unprovable = map[string]string{}
			for _, entry := range unprovable {
				prefix, reason, _ := strings.Cut(entry, "=")
				if prefix == "" || reason == "" {
					return usageError(cmd, "Invalid --unprovable", "Give the start of some checks' names and a reason, such as 'network/=it has no route to this machine'.")
				}
				req.Unprovable[prefix] = reason
			}
			if len(args) > 0 {
				req.Plugin = args[0]
			}
			checks, err := req.Checks()
			if err != nil {
				return err
			}
			if list {
				a.view.Checks(req.Plugin, checks)
				return nil
			}
			return a.testPlugin(cmd.Context(), req, junit)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Run, "run", "", "run only the checks whose names match this regular expression (`PATTERN`)")
	flags.BoolVar(&list, "list", false, "list the checks and their rules, and run none")
	flags.StringVar(&junit, "junit", "", "also write the results to `FILE` as JUnit XML")
	flags.StringVar(&hostAddress, "host-address", "", "the `IP` at which a sandbox with an open network reaches this machine (default 127.0.0.1)")
	flags.StringArrayVar(&unprovable, "unprovable", nil, "skip checks that would prove nothing here, by the start of their names (`PREFIX=REASON`; repeatable)")
	flags.StringVar(&req.ServiceImage, "service-image", "", "an `IMAGE` with sh and no entrypoint, for a backend that runs services as images")
	flags.StringVar(&req.Unreachable, "unreachable", "", "a `BACKEND` of the configuration whose address nothing answers at, for the checks of outages")
	flags.StringVar(&req.Records, "records", "", "a shell `LINE` that prints what the backend's service keeps about the sandbox with id $1 and backend id $2, to be searched for secrets")
	flags.BoolVar(&req.Serial, "serial", false, "run one check at a time, for a backend with room for few sandboxes")
	return cmd
}

func (a *app) testPlugin(ctx context.Context, req plugintest.Request, junit string) error {
	p, err := a.project(ctx)
	if err != nil {
		return err
	}
	unwritable := func(err error) error {
		return diag.Errorf(sdk.CodeInvalid, "Cannot write the file given with --junit", "%v", err)
	}
	var file *os.File
	if junit != "" {
		// Created first, so that a bad path fails at once and an old report cannot be taken for this run's.
		if file, err = os.Create(junit); err != nil {
			return unwritable(err)
		}
	}
	req.Progress = a.view.CheckEnded
	report, err := plugintest.Run(ctx, p, req)
	var problems diag.List
	if err != nil {
		problems = a.explain(err)
	}
	if file != nil {
		if err := errors.Join(view.JUnit(file, report, problems), file.Close()); err != nil {
			problems = append(problems, diag.From(unwritable(err))...)
		}
	}
	if len(report.Results) == 0 {
		return problems.Err()
	}
	a.view.Suite(report, problems)
	if problems.HasErrors() || report.Count(conformance.StatusFail) > 0 {
		return exitCode(exitFailure)
	}
	return nil
}
