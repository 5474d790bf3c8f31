// Package guardrail checks commands against a policy's exec.allow and exec.deny.
//
// It checks what sbx is asked to start, not what that goes on to start, so it
// stops mistakes and is not a security boundary.
package guardrail

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// maxDepth bounds shells within shells.
const maxDepth = 8

var (
	// launchers run a command that is somewhere among their arguments.
	launchers = []string{"builtin", "busybox", "command", "doas", "env", "exec", "nice", "nohup", "setsid", "stdbuf", "sudo", "time", "timeout", "xargs"}
	shells    = []string{"ash", "bash", "dash", "ksh", "sh", "zsh"}
)

// Check returns why the rules refuse a command, or nil.
func Check(rules model.ExecRules, command model.Command) error {
	if len(rules.Deny) == 0 && !rules.Restricted {
		return nil
	}
	c := checker{rules: rules}
	if command.Line != "" {
		return c.line(command.Line)
	}
	return c.simple(simpleCommand{words: command.Argv, source: strings.Join(command.Argv, " ")})
}

type checker struct {
	rules model.ExecRules
	depth int
}

func (c checker) line(line string) error {
	if c.depth++; c.depth > maxDepth {
		return fmt.Errorf("the line has shells more than %d deep, so the exec rules cannot be checked", maxDepth)
	}
	commands, err := simpleCommands(line)
	if err != nil {
		return fmt.Errorf("the line cannot be parsed (%w), so the exec rules cannot be checked", err)
	}
	for _, command := range commands {
		if err := c.simple(command); err != nil {
			return err
		}
	}
	return nil
}

func (c checker) simple(command simpleCommand) error {
	words := command.words
	if len(words) == 0 {
		return nil
	}
	starts, how := 1, possibly
	if slices.Contains(launchers, path.Base(words[0])) {
		starts = min(len(words), maxLauncherWords)
	}
	for start := range starts {
		// After a plain word, which is the launched program, an expansion is only an argument.
		if start > 1 && isProgram(words[start-1]) {
			how = always
		}
		if err := c.deny(words[start:], command.source, how); err != nil {
			return err
		}
		if inner, ok := innerLine(words[start:]); ok {
			// The inner shell parses what the outer one expands, so it can be anything.
			if err := c.line(strings.NewReplacer(string(anyText), "${x}", string(anyWord), "${x}").Replace(inner)); err != nil {
				return err
			}
		}
	}
	// A space in the program's name must not be mistaken for the end of that name.
	text := strings.Join(append([]string{strings.ReplaceAll(words[0], " ", string(anyWord))}, words[1:]...), " ")
	if c.rules.Restricted && !slices.ContainsFunc(c.rules.Allow, func(pattern string) bool { return matches(pattern, text, always) }) {
		return fmt.Errorf("%s is not in exec.allow", quote(command.source))
	}
	return nil
}

// maxLauncherWords is how far into a launcher's arguments its command may begin.
const maxLauncherWords = 64

// isProgram tells a launcher's program from its options, variables and durations.
func isProgram(word string) bool {
	first, _ := utf8.DecodeRuneInString(word)
	plain := unicode.IsLetter(first) || first == '/' || first == '.'
	return plain && !strings.Contains(word, "=") && !slices.Contains(launchers, path.Base(word))
}

func (c checker) deny(words []string, source string, how certainty) error {
	program := path.Base(words[0])
	text, bare := strings.Join(words, " "), strings.Join(append([]string{program}, words[1:]...), " ")
	for _, pattern := range c.rules.Deny {
		switch {
		case matches(pattern, text, always) || matches(pattern, bare, always):
			return fmt.Errorf("%s is refused by exec.deny %q", quote(source), pattern)
		case matches(pattern, text, how) || matches(pattern, bare, how):
			return fmt.Errorf("%s could expand to what exec.deny %q refuses; write it out, or quote its variables", quote(source), pattern)
		}
	}
	return nil
}

// innerLine returns the line that a shell's -c, or eval, is given.
func innerLine(words []string) (string, bool) {
	program := path.Base(words[0])
	if program == "eval" {
		return strings.Join(words[1:], " "), true
	}
	if !slices.Contains(shells, program) {
		return "", false
	}
	hasLine := false
	for i := 1; i < len(words); i++ {
		switch word := words[i]; {
		case word == "--rcfile" || word == "--init-file":
			i++
		case strings.HasPrefix(word, "--"):
		case strings.HasPrefix(word, "-") || strings.HasPrefix(word, "+"):
			hasLine = hasLine || strings.Contains(word, "c")
			i += strings.Count(strings.ToLower(word), "o") // each takes an option's name
		default:
			return word, hasLine
		}
	}
	return "", false
}

func quote(source string) string {
	const longest = 120
	if len(source) > longest {
		source = strings.ToValidUTF8(source[:longest], "") + "…"
	}
	return "`" + source + "`"
}
