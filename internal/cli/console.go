package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
)

const consoleHelp = `Type an expression, such as var.NAME, sandbox.NAME.id or upper("a"). type(X) shows the type of X, and exit leaves.`

func (a *app) consoleCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "console",
		Short: "Evaluate expressions",
		Long: `Evaluate expressions against the configuration and the instance's sandboxes. It changes nothing.

From a pipe it prints each answer, and stops at the first error. Sensitive values are hidden.`,
		Example: `  sbx console
  echo 'fileset(".", "tests/*.py")' | sbx console`,
		Args: takes(0, 0),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, _ []string) error {
			cfg, err := p.ConfigToQuery(ctx)
			if err != nil {
				return err
			}
			p.Warn(cfg.Warnings)
			a.signals.setIdle(true)
			return a.console(ctx, cfg.Config)
		}),
	}
}

func (a *app) console(ctx context.Context, cfg *config.Config) error {
	var raw rawMode
	defer raw.leave()
	interactive, readLine := stdinIsTerminal(), pipedLines()
	if interactive && a.view.Out.IsTerminal() && os.Getenv("TERM") != "dumb" {
		readLine = a.editedLines(&raw)
	}
	for {
		text, err := readExpression(ctx, readLine)
		switch text = strings.TrimSpace(text); {
		case errors.Is(err, io.EOF) || text == "exit":
			return nil
		case err != nil:
			return err
		case text == "help":
			a.view.Notice(consoleHelp)
		case !isBlank(text):
			answer, problems := cfg.Ask(ctx, text)
			switch {
			case !problems.HasErrors():
				a.view.Answer(answer.Text, answer.Output)
			case interactive:
				a.view.Failure(problems)
			default:
				return problems
			}
		}
		if err := a.view.Out.Failure(); err != nil {
			return err
		}
	}
}

// isBlank is true of a comment too.
func isBlank(line string) bool {
	return line == "" || strings.HasPrefix(line, "#") || strings.HasPrefix(line, "//")
}

// lineReader returns a line without its end, or io.EOF.
type lineReader func(prompt string) (string, error)

// readExpression gives up when ctx ends, although the read itself cannot be stopped.
func readExpression(ctx context.Context, readLine lineReader) (string, error) {
	type result struct {
		text string
		err  error
	}
	read := make(chan result, 1)
	go func() {
		text, err := readLine("> ")
		for err == nil && config.Unfinished(text) {
			line, err := readLine(". ")
			if err != nil {
				break // the parser says what is missing
			}
			text += "\n" + line
		}
		read <- result{text, err}
	}()
	select {
	case r := <-read:
		return r.text, r.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func pipedLines() lineReader {
	const maxLine = 16 << 20
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, maxLine)
	return func(string) (string, error) {
		switch {
		case lines.Scan():
			return strings.TrimPrefix(lines.Text(), "\ufeff"), nil
		case lines.Err() != nil:
			return "", fmt.Errorf("reading an expression: %w", lines.Err())
		default:
			return "", io.EOF
		}
	}
}

// editedLines has the arrow keys and a history. The terminal is raw only while it reads.
func (a *app) editedLines(raw *rawMode) lineReader {
	var editor *term.Terminal
	return func(prompt string) (string, error) {
		raw.enter()
		defer raw.leave()
		if editor == nil {
			editor = term.NewTerminal(struct {
				io.Reader
				io.Writer
			}{os.Stdin, a.view.Out}, prompt)
		}
		editor.SetPrompt(prompt)
		if columns, rows := a.view.Out.Size(); columns > 0 {
			_ = editor.SetSize(columns, rows) // ReadLine meets the same failure
		}
		line, err := editor.ReadLine()
		if err != nil {
			fmt.Fprint(a.view.Out, "\r\n")
			// After Ctrl-C the editor would give that key again and again.
			editor = nil
		}
		return line, err
	}
}
