// Package history gives a workspace its git history, and fetches the workspaces
// that come from a git URL. It runs the host's git, and needs none in the sandbox.
package history

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/sdk"
)

// git runs commands in one folder.
type git struct {
	dir string
	env []string

	options []string // before the command's name
}

// with adds to the commands' environment.
func (g git) with(env ...string) git {
	g.env = slices.Concat(g.env, env)
	return g
}

// setting overrides the repository's settings, each given as NAME=VALUE.
func (g git) setting(settings ...string) git {
	for _, setting := range settings {
		g.options = slices.Concat(g.options, []string{"-c", setting})
	}
	return g
}

// isolated leaves out the user's settings, whose filters and hooks would change the result.
func (g git) isolated() git { return g.with("GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1") }

// run returns the command's output without its last newline.
func (g git) run(ctx context.Context, stdin string, args ...string) (string, error) {
	var stdout strings.Builder
	if err := g.stream(ctx, strings.NewReader(stdin), &stdout, args...); err != nil {
		return "", err
	}
	return strings.TrimSuffix(stdout.String(), "\n"), nil
}

func (g git) stream(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	cmd := exec.CommandContext(ctx, "git", slices.Concat(g.options, args)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env = g.dir, slices.Concat(hostgit.Environ(), []string{"GIT_NO_REPLACE_OBJECTS=1"}, g.env)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
	cmd.WaitDelay = time.Second // a shared ssh connection may keep the pipes open
	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return sdk.Errorf(sdk.CodeUnsupported, "this needs git, which is not on PATH; install it")
	case hostgit.WasKilled(err): // which says nothing about the repository, so a save tries again
		return sdk.Errorf(sdk.CodeUnavailable, "git %s: %w", args[0], err)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return &gitError{fmt.Sprintf("git %s: %s", args[0], cmp.Or(strings.TrimSpace(stderr.String()), err.Error())), err}
	}
	return nil
}

type gitError struct {
	message string
	exit    error
}

func (e *gitError) Error() string { return e.message }
func (e *gitError) Unwrap() error { return e.exit }

// query runs a command whose exit code 1 means an empty result.
func (g git) query(ctx context.Context, args ...string) (string, error) {
	answer, err := g.run(ctx, "", args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return "", nil
	}
	return answer, err
}

// isObjectName reports whether text is a whole SHA-1 or SHA-256 name.
func isObjectName(text string) bool {
	return (len(text) == sha1Digits || len(text) == sha256Digits) && strings.Trim(text, "0123456789abcdef") == ""
}

// objectNames keeps the texts that are object names.
func objectNames(texts []string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return !isObjectName(text) })
}

const sha1Digits, sha256Digits = 40, 64

func objectFormat(commit string) string {
	if len(commit) == sha256Digits {
		return "sha256"
	}
	return "sha1"
}

// fields splits output at each separator, and drops empty items.
func fields(output string, separator rune) []string {
	return strings.FieldsFunc(output, func(r rune) bool { return r == separator })
}
