package cli

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

func TestReferenceIsCurrent(t *testing.T) {
	const page = "../../docs/commands.md"
	root := (&app{view: &view.View{}}).rootCommand()
	var text, sections strings.Builder
	text.WriteString("# Commands\n\n`make reference` writes this page from the commands' own help. [The command line](cli.md) has what they share.\n\n| Command | Does |\n|---|---|\n")
	var describe func(*cobra.Command)
	describe = func(cmd *cobra.Command) {
		for _, member := range cmd.Commands() {
			describe(member)
		}
		if cmd.HasSubCommands() || !cmd.IsAvailableCommand() {
			return
		}
		if cmd.Example == "" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		name := cmd.CommandPath()
		fmt.Fprintf(&text, "| [`%s`](#%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cmd.Short)
		fmt.Fprintf(&sections, "\n## %s\n\n    %s %s\n\n%s\n%s\n```sh\n%s\n```\n", name, cmd.Parent().CommandPath(), cmd.Use,
			cmp.Or(cmd.Long, cmd.Short+"."), flagTable(cmd.LocalFlags()), strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
	}
	describe(root)
	want := text.String() + "\nEvery command takes these:\n" + flagTable(root.PersistentFlags()) + sections.String()

	if *update {
		if err := os.WriteFile(page, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(page); err != nil || string(got) != want {
		t.Errorf("%s is out of date: run `make reference` (%v)", page, err)
	}
}

func flagTable(flags *pflag.FlagSet) (table string) {
	flags.VisitAll(func(f *pflag.Flag) {
		argument, usage := pflag.UnquoteUsage(f)
		spelling := strings.TrimSpace("--" + f.Name + " " + argument)
		if f.Shorthand != "" {
			spelling = "-" + f.Shorthand + ", " + spelling
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		if !f.Hidden {
			table += fmt.Sprintf("| `%s` | %s |\n", spelling, strings.ReplaceAll(usage, "|", `\|`))
		}
	})
	if table == "" {
		return ""
	}
	return "\n| Flag | Meaning |\n|---|---|\n" + table
}
