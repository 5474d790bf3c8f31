package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/engine"
)

// commandFlags say how to run a command, for exec, run and shell.
type commandFlags struct {
	command  engine.Command
	env      []string
	terminal bool
}

func (f *commandFlags) addPlace(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.command.Dir, "cwd", "", "start in `DIR` (default: the workspace)")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable (`NAME=VALUE`), or pass on the host's (NAME); repeatable")
	flags.StringVar(&f.command.User, "user", "", "run as `USER`, where the backend can")
}

func (f *commandFlags) addAll(cmd *cobra.Command) {
	f.addPlace(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&f.command.Line, "command", "c", "", "run `LINE` in the sandbox's shell")
	flags.Var(durationFlag{&f.command.Timeout}, "timeout", "kill the command after this long, such as 90s")
	flags.Var(sizeFlag{&f.command.OutputLimit}, "output-limit", "kill the command after this much output, such as 10MiB")
	flags.BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal")
	flags.BoolVar(&f.command.Detach, "detach", false, "leave the command running, and print its id for logs, wait and kill")
}

// resolve completes the command with its argv and environment.
func (f *commandFlags) resolve(cmd *cobra.Command, argv []string) error {
	switch hasLine := cmd.Flags().Changed("command"); {
	case hasLine && len(argv) > 0:
		return usageError(cmd, "Two commands were given", fmt.Sprintf("Use either -c LINE or -- ARGV. If %q is part of the line, quote the whole line.", argv[0]))
	case hasLine && f.command.Line == "":
		return usageError(cmd, "The line given with -c is empty", "")
	}
	if f.command.Detach {
		if err := f.resolveDetach(cmd); err != nil {
			return err
		}
	}
	f.command.Argv, f.command.Env = argv, map[string]string{}
	if f.terminal {
		f.command.Env["TERM"] = cmp.Or(os.Getenv("TERM"), "xterm")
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

// explainQuotedLine speaks up when a whole line was taken for a program's name.
func (a *app) explainQuotedLine(command engine.Command, exitCode int) {
	const notFound = 127
	if exitCode == notFound && !a.view.JSON && len(command.Argv) == 1 && strings.Contains(command.Argv[0], " ") {
		a.view.Notice("sbx: all of that was taken as a program's name; put -c before it to run it as a line of shell")
	}
}

// resolveDetach refuses the flags that need sbx to stay, and implies run's --keep.
func (f *commandFlags) resolveDetach(cmd *cobra.Command) error {
	flags := cmd.Flags()
	if f.terminal {
		return usageError(cmd, "A detached command cannot have a terminal", "Leave out -t or --detach.")
	}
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

// attachment joins commands in sandboxes to sbx's own streams and signals.
type attachment struct {
	app   *app
	flags *commandFlags
	raw   rawMode

	mu       sync.Mutex
	prefixed []*view.LineWriter
}

// sole returns a command that has stdin and the terminal to itself.
func (t *attachment) sole(ctx context.Context) engine.Command {
	command := t.command(t.app.view.Out, t.app.view.Err)
	if command.Detach {
		return command
	}
	command.Stdin = commandStdin()
	if t.flags.terminal && !command.Capture {
		command.Resizes = followWindow(ctx)
		command.Started = func() {
			t.started()
			t.raw.enter()
		}
	}
	return command
}

// member returns one of several commands that run side by side.
func (t *attachment) member(name string) engine.Command {
	stdout, stderr := view.Prefixed(t.app.view.Out, name), view.Prefixed(t.app.view.Err, name)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.prefixed = append(t.prefixed, stdout, stderr)
	return t.command(stdout, stderr)
}

func (t *attachment) command(stdout, stderr io.Writer) engine.Command {
	command := t.flags.command
	command.Env = maps.Clone(command.Env)
	command.Signals, command.Started = t.app.signals.subscribe(), t.started
	if command.Capture = t.app.view.JSON; !command.Capture {
		command.Stdout = &killingWriter{to: stdout, kill: t.app.signals.kill}
		command.Stderr = &killingWriter{to: stderr, kill: t.app.signals.kill}
	}
	if t.flags.terminal {
		command.Terminal = new(windowSize())
	}
	return command
}

func (t *attachment) started() {
	t.app.signals.forward(t.raw.leave)
	t.app.view.EndProgress()
}

// detach gives the terminal and the streams back to sbx.
func (t *attachment) detach() {
	t.raw.leave()
	t.app.view.EndProgress()
	for _, lines := range t.prefixed {
		lines.Flush()
	}
}

// killingWriter ends the commands when their output has nowhere to go. The
// failure itself is reported from the stream, after cleanup.
type killingWriter struct {
	to     io.Writer
	kill   func()
	failed bool
}

func (w *killingWriter) Write(data []byte) (int, error) {
	if !w.failed {
		if _, err := w.to.Write(data); err != nil {
			w.failed = true
			w.kill()
		}
	}
	return len(data), nil
}
