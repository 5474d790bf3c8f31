package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
)

// commandFlags say how to run a command, for exec, run and shell.
type commandFlags struct {
	command  sandbox.Command
	env      []string
	service  string
	terminal bool
	detach   bool
	sync     bool
	unnamed  bool // the project's only sandbox is meant
}

func (f *commandFlags) addEnv(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&f.env, "env", "e", nil, "set a variable (`NAME=VALUE`), or pass on the host's (NAME); repeatable")
}

func (f *commandFlags) addPlace(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.command.Dir, "cwd", "", "start in `DIR` (default: the sandbox's workdir, or the workspace)")
	f.addEnv(cmd)
	flags.StringVar(&f.command.User, "user", "", "run as `USER`, where the backend can")
}

func (f *commandFlags) addService(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.service, "service", "", "run in this `SERVICE`: its container if it has one, with its folder, variables and secrets")
}

func (f *commandFlags) addAll(cmd *cobra.Command) {
	f.addPlace(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&f.command.Line, "command", "c", "", "run `LINE` in the sandbox's shell")
	flags.Var(durationFlag{&f.command.Timeout}, "timeout", "kill the command after this long, such as 90s")
	flags.Var(sizeFlag{&f.command.OutputLimit}, "output-limit", "kill the command after this much output, such as 10MiB")
	flags.BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal")
	flags.BoolVar(&f.detach, "detach", false, "leave the command running, and print its id for logs, wait and kill, or with -t for attach")
}

func (f *commandFlags) addSync(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.sync, "sync", false, "first copy in the files that have changed on this machine")
}

// takesNameOrCommand accepts the arguments of exec and run.
func takesNameOrCommand(cmd *cobra.Command, args []string) error {
	if omitsName(cmd, args) {
		return nil
	}
	return takes(1, many)(cmd, args)
}

func omitsName(cmd *cobra.Command, args []string) bool {
	return cmd.ArgsLenAtDash() == 0 || len(args) == 0 && cmd.Flags().Changed("command")
}

// splitName separates the sandbox's name, if there is one, from its command.
func (f *commandFlags) splitName(cmd *cobra.Command, args []string) (name string, argv []string) {
	if f.unnamed = omitsName(cmd, args); f.unnamed {
		return "", args
	}
	return args[0], args[1:]
}

// resolve completes the command with its argv and environment.
func (f *commandFlags) resolve(cmd *cobra.Command, argv []string) error {
	switch hasLine := cmd.Flags().Changed("command"); {
	case hasLine && len(argv) > 0:
		return usageError(cmd, "Two commands were given", fmt.Sprintf("Use either -c LINE or -- ARGV. If %q is part of the line, quote the whole line.", argv[0]))
	case hasLine && f.command.Line == "":
		return usageError(cmd, "The line given with -c is empty", "")
	}
	if cmd.Flags().Changed("service") && f.service == "" {
		return usageError(cmd, "--service names no service", "`sbx ps` lists them.")
	}
	if f.detach && f.service != "" {
		return usageError(cmd, "--service cannot go with --detach", "Only the sandbox itself has jobs.")
	}
	if f.detach {
		if err := f.resolveDetach(cmd); err != nil {
			return err
		}
	}
	f.command.Argv, f.command.Env = argv, map[string]string{}
	if f.terminal {
		f.command.Env["TERM"] = cmp.Or(os.Getenv("TERM"), "xterm")
		if colors := os.Getenv("COLORTERM"); colors != "" {
			f.command.Env["COLORTERM"] = colors
		}
	}
	for _, entry := range f.env {
		name, value, ok := strings.Cut(entry, "=")
		if name == "" {
			return usageError(cmd, "A variable given with -e has no name", "Write -e NAME=VALUE.")
		}
		if !ok {
			if value, ok = os.LookupEnv(name); !ok {
				return usageError(cmd, fmt.Sprintf("There is no variable %q to pass on", name), "Export it, or write -e NAME=VALUE.")
			}
		}
		f.command.Env[name] = value
	}
	return nil
}

// resolveDetach refuses the flags that need sbx to stay, and implies run's --keep.
func (f *commandFlags) resolveDetach(cmd *cobra.Command) error {
	flags := cmd.Flags()
	for name, instead := range map[string]string{"copy-out": "cp", "pull": "pull"} {
		if flags.Changed(name) {
			return usageError(cmd, "--"+name+" cannot go with --detach", fmt.Sprintf("It needs the command to be over. Use `sbx wait`, and then `sbx %s`.", instead))
		}
	}
	if flags.Lookup("keep") == nil {
		return nil
	}
	return flags.Set("keep", "true")
}
