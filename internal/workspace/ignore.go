package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const ignoreFile = ".gitignore"

// rules holds the patterns of one file, on top of those that they override.
// Nil ignores nothing.
type rules struct {
	patterns []pattern
	depth    int // how many of a path's names lead to the file's folder
	outer    *rules
}

func (r *rules) with(text string, depth int) *rules {
	inner := &rules{depth: depth, outer: r}
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if p, ok := parsePattern(strings.TrimSuffix(line, "\r")); ok {
			inner.patterns = append(inner.patterns, p)
		}
	}
	return inner
}

// ignores judges a path whose parents are not ignored: the last pattern that
// matches, in the innermost file that has one, decides.
func (r *rules) ignores(names []string, isFolder bool) bool {
	for ; r != nil; r = r.outer {
		for _, p := range slices.Backward(r.patterns) {
			if p.matches(names[r.depth:], isFolder) {
				return !p.negated
			}
		}
	}
	return false
}

// excludeRules are those of a workspace's exclude, whose folder is depth names down.
func excludeRules(patterns []string, depth int) *rules {
	return (*rules)(nil).with(strings.Join(patterns, "\n"), depth)
}

// Excludes returns a test of whether patterns leave a file out, by its own
// name or by that of a folder above it.
func Excludes(patterns []string) func(path string) bool {
	excluded := excludeRules(patterns, 0)
	return func(path string) bool {
		names := strings.Split(path, "/")
		for end := 1; end <= len(names); end++ {
			if excluded.ignores(names[:end], end < len(names)) {
				return true
			}
		}
		return false
	}
}

// withFile adds a file's patterns, if it exists. Like git, it passes over a
// .gitignore that is a link.
func (r *rules) withFile(file string, depth int) (*rules, error) {
	stat := os.Stat
	if filepath.Base(file) == ignoreFile {
		stat = os.Lstat
	}
	info, err := stat(file)
	if isMissing(err) || err == nil && !info.Mode().IsRegular() {
		return r, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		// Carrying on would copy files that were meant to stay out.
		return nil, fmt.Errorf("reading ignore rules: %w", err)
	}
	return r.with(string(text), depth), nil
}

func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// repositoryRules returns the rules of info/exclude for a work tree's top.
func repositoryRules(top string, depth int) (*rules, error) {
	return (*rules)(nil).withFile(filepath.Join(commonFolder(top), "info", "exclude"), depth)
}

// inheritedRules returns the rules that reach dir from the repository above
// it, and the names that lead from that repository's top to dir. A folder that
// the repository ignores is no part of it, and inherits nothing.
func inheritedRules(dir string) (*rules, []string, error) {
	top, names := repositoryOf(dir)
	if top == "" {
		return nil, nil, nil
	}
	inherited, err := repositoryRules(top, 0)
	if err != nil {
		return nil, nil, err
	}
	for depth, name := range names {
		if inherited, err = inherited.withFile(filepath.Join(top, ignoreFile), depth); err != nil {
			return nil, nil, err
		}
		if inherited.ignores(names[:depth+1], true) {
			return nil, nil, nil
		}
		top = filepath.Join(top, name)
	}
	return inherited, names, nil
}
