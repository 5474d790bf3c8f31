// Package compat lists the released versions of sbx and extracts their source.
// Its tests check that today's sbx still works with what each of them made.
package compat

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Releases are the commits that were released, oldest first.
var Releases = []string{
	"2d1f4d7eb4bba6fc28db92f5c027f8a301ceb0cd",
}

// ErrNoHistory means that a release cannot be built from this checkout.
var ErrNoHistory = errors.New("the commit is not in this checkout's git history: in a shallow clone, run 'git fetch --unshallow'")

// Source returns a folder with the source of a commit of the checkout that has path in it.
// The folder is always the same, so that Go's build cache applies.
func Source(ctx context.Context, path, commit string) (string, error) {
	git := func(args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, "git", append([]string{"-C", path}, args...)...)
	}
	if output, err := git("cat-file", "-t", commit).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w (%w: %s)", ErrNoHistory, err, strings.TrimSpace(string(output)))
	}
	root, err := git("rev-parse", "--show-toplevel").Output()
	if err != nil {
		return "", fmt.Errorf("finding the top of the checkout: %w", err)
	}
	path = strings.TrimSpace(string(root)) // git archives only what is below its working folder
	dir := filepath.Join(path, ".cache", "releases", commit)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial) //nolint:errcheck // nothing reads what is left
	tarball, extracted := filepath.Join(partial, "source.tar"), filepath.Join(partial, "source")
	for _, cmd := range []*exec.Cmd{
		git("archive", "--prefix=source/", "--output", tarball, commit),
		exec.CommandContext(ctx, "tar", "-xf", tarball, "-C", partial),
	} {
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", cmd, err, output)
		}
	}
	// Another process may have been quicker.
	if err := os.Rename(extracted, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return dir, nil
}
