package cli

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// commandLine is what sbx reads from the arguments before parsing them, so that it
// can report a parse error in the right form.
type commandLine struct {
	args          []string // respelled for cobra
	command       *cobra.Command
	json, noColor bool
}

// readLine gives Terraform's -flag its second dash, and puts "--" before a
// sandbox's command so that its flags stay its own. It changes no flag's
// value, and nothing after "--".
func readLine(root *cobra.Command, args []string) commandLine {
	line := commandLine{args: append([]string{}, args...), command: root}
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		return line
	}
	operands := 0
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if len(args[i]) > 1 && args[i][0] == '-' {
			if takesNext := line.readFlag(i); takesNext {
				i++
			}
			continue
		}
		members := line.command.Commands()
		if at := slices.IndexFunc(members, func(c *cobra.Command) bool { return c.Name() == args[i] }); at >= 0 && operands == 0 {
			line.command = members[at]
			continue
		}
		if operands++; operands == 2 && has(line.command, runsCommand) && !has(line.command, takesNoArgv) {
			line.args = slices.Insert(line.args, i, "--")
			break
		}
	}
	return line
}

// readFlag reports whether the flag at args[i] has the next argument as its value.
func (l *commandLine) readFlag(i int) bool {
	arg := l.args[i]
	name, value, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
	flag := l.lookup(func(set *pflag.FlagSet) *pflag.Flag { return set.Lookup(name) })
	if arg[1] != '-' {
		if flag == nil && (len(name) <= 2 && arg[1] < utf8.RuneSelf || l.shorthand(arg[1]) != nil) {
			return l.endsInValueFlag(arg[1:])
		}
		l.args[i] = "-" + arg
	}
	on, _ := strconv.ParseBool(value)
	switch name {
	case "json":
		l.json = on || !hasValue
	case "no-color":
		l.noColor = on || !hasValue
	}
	return flag != nil && flag.NoOptDefVal == "" && !hasValue
}

// endsInValueFlag reports whether a run of letters, as in -tc, lacks a value.
func (l *commandLine) endsInValueFlag(letters string) bool {
	for i := range len(letters) {
		if flag := l.shorthand(letters[i]); flag != nil && flag.NoOptDefVal == "" {
			return i == len(letters)-1
		}
	}
	return false
}

func (l *commandLine) shorthand(letter byte) *pflag.Flag {
	return l.lookup(func(set *pflag.FlagSet) *pflag.Flag { return set.ShorthandLookup(string([]byte{letter})) })
}

func (l *commandLine) lookup(in func(*pflag.FlagSet) *pflag.Flag) *pflag.Flag {
	if flag := in(l.command.Flags()); flag != nil {
		return flag
	}
	return in(l.command.Root().PersistentFlags())
}
