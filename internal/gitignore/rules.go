package gitignore

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// FileName is the name of a folder's ignore file.
const FileName = ".gitignore"

// Rules holds the patterns of one file, on top of those that they override.
// Nil ignores nothing.
type Rules struct {
	patterns []pattern
	depth    int // how many of a path's names lead to the file's folder
	outer    *Rules
}

func (r *Rules) with(text string, depth int, ignoreCase bool) *Rules {
	inner := &Rules{depth: depth, outer: r}
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if p, ok := parsePattern(strings.TrimSuffix(line, "\r"), ignoreCase); ok {
			inner.patterns = append(inner.patterns, p)
		}
	}
	return inner
}

// Ignores reports whether a path is ignored, given that its parents are not.
func (r *Rules) Ignores(names []string, isFolder bool) bool { return r.Decide(names, isFolder, false) }

// Decide applies the last pattern that matches, in the innermost file that has one.
// If none matches, it returns otherwise.
func (r *Rules) Decide(names []string, isFolder, otherwise bool) bool {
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
func (r *Rules) mayMatchBelow(names []string) bool {
	return r != nil && slices.ContainsFunc(r.patterns, func(p pattern) bool { return !p.negated && p.mayMatchBelow(names[r.depth:]) })
}

// Compile parses a workspace's exclude or include patterns.
func Compile(patterns []string) *Rules { return compile(patterns, 0) }

// compile is Compile for a workspace whose folder is depth names down.
func compile(patterns []string, depth int) *Rules {
	return (*Rules)(nil).with(strings.Join(patterns, "\n"), depth, false)
}

// Excludes returns a test of whether patterns leave a file out, by its own
// name or by that of a folder above it.
func Excludes(patterns []string) func(path string) bool {
	excluded := Compile(patterns)
	return func(path string) bool {
		names := strings.Split(path, "/")
		for end := 1; end <= len(names); end++ {
			if excluded.Ignores(names[:end], end < len(names)) {
				return true
			}
		}
		return false
	}
}

// readRules returns a file's text, or nothing if stat finds no regular file.
func readRules(file string, stat func(string) (fs.FileInfo, error)) (string, error) {
	info, err := stat(file)
	if hostpath.IsMissing(err) || err == nil && !info.Mode().IsRegular() {
		return "", nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		// Carrying on would copy files that were meant to stay out.
		return "", fmt.Errorf("reading ignore rules: %w", err)
	}
	return string(text), nil
}
