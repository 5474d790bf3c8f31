package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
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

func (r *rules) with(text string, depth int, ignoreCase bool) *rules {
	inner := &rules{depth: depth, outer: r}
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if p, ok := parsePattern(strings.TrimSuffix(line, "\r"), ignoreCase); ok {
			inner.patterns = append(inner.patterns, p)
		}
	}
	return inner
}

// ignores judges a path whose parents are not ignored.
func (r *rules) ignores(names []string, isFolder bool) bool { return r.decide(names, isFolder, false) }

// decide goes by the last pattern that matches, in the innermost file that has one.
func (r *rules) decide(names []string, isFolder, otherwise bool) bool {
	for ; r != nil; r = r.outer {
		for _, p := range slices.Backward(r.patterns) {
			if p.matches(names[r.depth:], isFolder) {
				return !p.negated
			}
		}
	}
	return otherwise
}

// mayMatchBelow reports whether one file's patterns could select something in a folder.
func (r *rules) mayMatchBelow(names []string) bool {
	return r != nil && slices.ContainsFunc(r.patterns, func(p pattern) bool { return !p.negated && p.mayMatchBelow(names[r.depth:]) })
}

// excludeRules are those of a workspace's exclude or include, whose folder is depth names down.
func excludeRules(patterns []string, depth int) *rules {
	return (*rules)(nil).with(strings.Join(patterns, "\n"), depth, false)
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

// readRules returns a file's text, or nothing if stat finds no regular file.
func readRules(file string, stat func(string) (fs.FileInfo, error)) (string, error) {
	info, err := stat(file)
	if isMissing(err) || err == nil && !info.Mode().IsRegular() {
		return "", nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		// Carrying on would copy files that were meant to stay out.
		return "", fmt.Errorf("reading ignore rules: %w", err)
	}
	return string(text), nil
}

func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
