package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// many is the upper bound of a list of arguments that has none.
const many = math.MaxInt

func usageError(cmd *cobra.Command, summary, advice string) error {
	detail := strings.TrimSpace(fmt.Sprintf("%s See `%s --help`.", advice, cmd.CommandPath()))
	return diag.Errorf(sdk.CodeInvalid, summary, "%s", detail)
}

// takes accepts between least and most arguments.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		usage := "Usage: " + cmd.Parent().CommandPath() + " " + cmd.Use + "."
		switch {
		case len(args) < least:
			if len(args) == 0 && strings.HasPrefix(strings.Replace(cmd.Use, "[NAME]", "NAME", 1), cmd.Name()+" NAME") && cmd.Parent().Name() != "plugin" {
				usage += " NAME is a sandbox; `sbx ls` lists those that exist."
			}
			return usageError(cmd, "Missing argument", usage)
		case len(args) > most:
			return usageError(cmd, fmt.Sprintf("Unexpected argument %q", args[most]), cmp.Or(flagFor(cmd, args[most]), usage))
		default:
			return nil
		}
	}
}

// flagFor names the flag that an unexpected argument was probably meant for.
func flagFor(cmd *cobra.Command, arg string) string {
	switch {
	case strings.HasSuffix(arg, ".hcl"):
		return "To choose a configuration, write -f " + arg + "."
	case cmd.Flags().Lookup("target") != nil:
		return "To choose one sandbox, write --target " + arg + "."
	default:
		return ""
	}
}

// family makes cmd the parent of members, with no work of its own.
func family(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(members...)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return unknownCommand(cmd, args[0])
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return cmd
}

func unknownCommand(parent *cobra.Command, given string) error {
	var names []string
	for _, cmd := range parent.Commands() {
		names = append(names, cmd.Name())
	}
	advice := diag.DidYouMean(given, names)
	if related := parent.SuggestionsFor(given); len(related) > 0 {
		advice = fmt.Sprintf("Did you mean %q?", related[0])
	}
	return usageError(parent, fmt.Sprintf("Unknown command %q", given), cmp.Or(habit(parent, given), advice))
}

func flagError(cmd *cobra.Command, err error) error {
	if args := cmd.Flags().Args(); cmd.HasSubCommands() && len(args) > 0 {
		return unknownCommand(cmd, args[0])
	}
	advice := ""
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		dashes := "--"
		if unknown.GetSpecifiedShortnames() != "" {
			dashes = "-"
		}
		if known := habit(cmd, dashes+unknown.GetSpecifiedName()); known != "" {
			advice = known
		} else if nearest := diag.Nearest(unknown.GetSpecifiedName(), names); nearest != "" {
			advice = "Did you mean --" + nearest + "?"
		} else if cmd.Flags().Lookup("command") != nil {
			advice = "Put -- before the command to run."
		}
	}
	message := err.Error()
	return usageError(cmd, strings.ToUpper(message[:1])+message[1:], advice)
}
