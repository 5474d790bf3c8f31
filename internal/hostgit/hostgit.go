// Package hostgit runs the host's git, and asks it about the user's work trees.
package hostgit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// repositoryVariables would point git at the repository of a hook that runs sbx.
var repositoryVariables = []string{
	"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY",
	"GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE", "GIT_PREFIX", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE",
}

// Environ is this process's environment, without the variables that select a repository.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(repositoryVariables, name)
	})
}

// WasKilled reports whether a signal ended a process, as when memory runs out. SIGPIPE is its reader's doing.
func WasKilled(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return false
	}
	status, ok := exit.Sys().(syscall.WaitStatus)
	return ok && status.Signaled() && status.Signal() != syscall.SIGPIPE
}

// errKilled says nothing about the repository.
var errKilled = errors.New("git was killed")

// Query runs a command that only reads, and splits its output at each NUL.
// Whatever the repository's settings say, it runs no hook and no file system
// monitor, writes no index and fetches nothing. Exit code 1 is an empty result.
func Query(ctx context.Context, dir, stdin string, args ...string) ([]string, error) {
	answers, err := queryOnce(ctx, dir, stdin, args)
	if errors.Is(err, errKilled) { // callers take a failure for a repository that git cannot read
		return queryOnce(ctx, dir, stdin, args)
	}
	return answers, err
}

func queryOnce(ctx context.Context, dir, stdin string, args []string) ([]string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"-c", "core.fsmonitor=", "-c", "core.hooksPath=" + os.DevNull}, args...)...)
	var stdout, stderr bytes.Buffer
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = dir, &stdout, &stderr, time.Second
	cmd.Env = append(Environ(), "GIT_OPTIONAL_LOCKS=0", "GIT_ALLOW_PROTOCOL=",
		"GIT_LITERAL_PATHSPECS=0", "GIT_GLOB_PATHSPECS=0", "GIT_NOGLOB_PATHSPECS=0")
	if stdin != "" {
		cmd.Stdin = strings.NewReader(stdin)
	}
	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return nil, errors.New("git is not on PATH")
	case WasKilled(err):
		return nil, errKilled
	case err != nil && (cmd.ProcessState.ExitCode() != 1 || stderr.Len() > 0):
		_, fatal, _ := strings.Cut(stderr.String(), "fatal: ")
		reason, _, _ := strings.Cut(cmp.Or(fatal, stderr.String(), err.Error()), "\n")
		return nil, errors.New("git says: " + reason)
	case stdout.Len() == 0:
		return nil, nil
	}
	return strings.Split(strings.TrimSuffix(stdout.String(), "\x00"), "\x00"), nil
}
