package cli

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const defaultLockTimeout = 5 * time.Minute

// commonFlags are taken by every command.
type commonFlags struct {
	files, vars, varFiles []string
	chdir, instance       string
	lockTimeout           time.Duration

	// Only some commands have these.
	project, fileUser  string
	ensure             bool
	stateless, discard bool
	gateways           project.GatewayRepair
	saved              map[string]json.RawMessage
}

func (a *app) rootCommand() *cobra.Command {
	var version bool
	root := family(&cobra.Command{
		Use:   "sbx",
		Short: "sbx makes sandboxes match a description",
		Example: `  sbx init
  sbx apply
  sbx exec dev -- make test
  sbx destroy`,
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.prepare(cmd) },
	})
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if version {
			a.view.Version(a.Version)
			return nil
		}
		return cmd.Help()
	}
	root.Flags().BoolVar(&version, "version", false, "show the version")
	root.SetOut(a.view.Out)
	root.SetErr(a.view.Err)
	root.SetFlagErrorFunc(flagError)
	writeHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		var help strings.Builder
		cmd.SetOut(&help)
		writeHelp(cmd, args)
		a.view.Help(help.String())
	})

	a.flags.lockTimeout = defaultLockTimeout
	flags := root.PersistentFlags()
	flags.StringArrayVarP(&a.flags.files, "file", "f", nil, "read the configuration from this file or folder (`PATH`; repeatable)")
	flags.StringVarP(&a.flags.chdir, "chdir", "C", "", "change to `DIR` before anything else")
	flags.StringVar(&a.flags.instance, "instance", "", "use the copy of the project with this `KEY` (default $SBX_INSTANCE, or \"default\")")
	flags.StringArrayVar(&a.flags.vars, "var", nil, "set a variable (`NAME=VALUE`; repeatable)")
	flags.StringArrayVar(&a.flags.varFiles, "var-file", nil, "read variables from an HCL or JSON `FILE` (repeatable)")
	flags.Var(durationFlag{&a.flags.lockTimeout}, "lock-timeout", "wait this long for another sbx to finish")
	// readLine parses these two early, so that they also apply to errors in other flags.
	flags.Bool("json", false, "write JSON")
	flags.Bool("no-color", false, "write no colours (also $NO_COLOR)")

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Describe and provision", a.initCommand(), a.validateCommand(), a.fmtCommand(), a.consoleCommand(), a.schemaCommand(), a.lockCommand(), a.planCommand(), a.applyCommand(), a.destroyCommand())
	group("Work in a sandbox", a.runCommand(), a.execCommand(), a.shellCommand(), a.codeCommand(), a.cpCommand(), a.fsCommand(), a.serviceCommand(), a.forwardCommand(), a.mcpCommand())
	group("Work that lasts", slices.Concat(a.jobCommands(), a.changeCommands(), a.snapshotCommands())...)
	group("Inspect and manage", a.lsCommand(), a.showCommand(), a.networkCommand(), a.outputCommand(), a.stopCommand(), a.startCommand(), a.waitCommand(), a.stateCommand(), a.gcCommand())
	root.AddCommand(a.doctorCommand(), a.trustCommand(), a.pluginCommand(), a.completionCommand(), a.versionCommand())
	a.addProject(root)
	root.SetHelpCommand(helpCommand())
	root.InitDefaultHelpCmd()
	return root
}

// addProject lets the commands that need only records reach a project whose folder is gone.
func (a *app) addProject(root *cobra.Command) {
	for _, name := range []string{"ls", "show", "network log", "output", "exec", "shell", "cp", "diff", "pull", "ps", "logs", "kill", "stop", "start", "snapshot ls", "snapshot rm", "state pull", "state rm"} {
		cmd, _, _ := root.Find(strings.Fields(name))
		cmd.Flags().StringVar(&a.flags.project, "project", "", "use the project with this `ID`, as ls --all shows it, from anywhere")
	}
}

// prepare acts on the common flags.
func (a *app) prepare(cmd *cobra.Command) error {
	// An unset shell variable must not send a destroy to the default instance or
	// the current folder, nor seem to have written a file.
	for _, name := range []string{"chdir", "instance", "project", "owner", "out", "junit", "branch", "to"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return usageError(cmd, "--"+name+" is empty", "Give it a value, or leave it out.")
		}
	}
	if slices.Contains(a.flags.files, "") {
		return usageError(cmd, "--file is empty", "Give it a value, or leave it out.")
	}
	if a.flags.chdir != "" {
		if err := os.Chdir(a.flags.chdir); err != nil {
			return diag.Errorf(sdk.CodeInvalid, "Cannot change to the folder given with -C", "%v", err)
		}
	}
	a.flags.stateless = has(cmd, stateless)
	a.flags.gateways = gatewayRepair(cmd)
	a.flags.instance = cmp.Or(a.flags.instance, os.Getenv("SBX_INSTANCE"), model.DefaultInstance)
	return nil
}

func gatewayRepair(cmd *cobra.Command) project.GatewayRepair {
	switch name := cmd.CommandPath(); {
	case cmd.Hidden || has(cmd, stateless): // completion is hidden
		return project.IgnoreGateways
	case name == "sbx plan":
		return project.ReportOtherGateways
	case name == "sbx apply" || name == "sbx destroy":
		return project.RestartOtherGateways
	default:
		return project.RestartGateways
	}
}

func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND]",
		Short:   "Show a command's help",
		Example: "  sbx help apply",
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, err := cmd.Root().Find(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 && topic.HasSubCommands() {
				return unknownCommand(topic, rest[0])
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
	}
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Show the version",
		Example: "  sbx version --json",
		Args:    takes(0, 0),
		Run:     func(*cobra.Command, []string) { a.view.Version(a.Version) },
	}
}
