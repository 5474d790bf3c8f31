// Package gitignore decides which files belong to a workspace, by the rules that
// git would apply and by the workspace's own exclude and include patterns.
package gitignore

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Filter decides which entries of one folder belong to a workspace: those that
// git tracks or does not ignore, and those that include matches, less those
// that exclude matches. The scans of the host and of a sandbox both use
// it, so they agree. One goroutine at a time may call Match.
type Filter struct {
	names            []string // lead to the folder, from the top of the outermost rules
	Own              Verdict  // on the folder itself
	exclude, include *Rules
	rules            *Rules      // git's
	repository       *repository // nil outside one
	ignoreCase       bool
	visited          *repositories // shared with the filters that are derived from it
}

// Verdict is a filter's decision on an entry.
type Verdict struct {
	Wanted   bool // it belongs to the workspace
	Searched bool // it is a folder that does not, but something in it may

	excluded, ignored, included, tracked bool
}

// Relevant reports whether a scan needs to visit the entry.
func (v Verdict) Relevant() bool { return v.Wanted || v.Searched }

// New returns the filter for the top of a workspace. The source is a real path.
// If it is empty, git's rules on the host are not used.
func New(ctx context.Context, source string, exclude, include []string) (f Filter, err error) {
	f.visited = &repositories{}
	if source != "" {
		if f, err = f.inherit(ctx, source); err != nil {
			return f, err
		}
	}
	f.exclude = compile(exclude, len(f.names))
	if len(include) > 0 {
		f.include = compile(include, len(f.names))
	}
	f.names = append(slices.Clip(f.names), "")[:len(f.names)]
	return f, nil
}

// inherit adds the rules that reach dir from git's settings and from the
// repository above it. A folder that the repository ignores, and has no file
// of, is treated as outside it, since the user named it as the source.
func (f Filter) inherit(ctx context.Context, dir string) (Filter, error) {
	top, names := workTreeOf(dir)
	if top == "" {
		return f.withUserRules(ctx, dir)
	}
	f, err := f.withRepository(ctx, top, names)
	for _, name := range names {
		if err == nil {
			f, err = f.WithIgnoreFile(filepath.Join(top, FileName))
		}
		f, top = f.Below(name, f.Match(name, true)), filepath.Join(top, name)
	}
	if err == nil && f.Own.ignored && !f.repository.tracksBelow(names) {
		return Filter{visited: &repositories{}}.withUserRules(ctx, dir)
	}
	return f, err
}

// Match applies the filter to one entry of its folder.
func (f *Filter) Match(name string, isFolder bool) (v Verdict) {
	names := append(f.names, name) //nolint:gocritic // it has room for this, which avoids an allocation for each file
	if v.excluded = f.Own.excluded || f.exclude.Ignores(names, isFolder); v.excluded {
		return v
	}
	v.ignored = f.Own.ignored || f.rules.Ignores(names, isFolder)
	v.included = f.include.Decide(names, isFolder, f.Own.included)
	v.tracked = v.ignored && f.repository.tracks(names)
	v.Wanted = !v.ignored || v.included || v.tracked
	v.Searched = !v.Wanted && isFolder && (f.include.mayMatchBelow(names) || f.repository.tracksBelow(names))
	return v
}

// Below returns the filter for a folder in this one. The caller adds that
// folder's own rules, with InFolder and then WithIgnoreFile or WithIgnoreText.
func (f *Filter) Below(name string, v Verdict) Filter {
	inner := *f
	inner.names, inner.Own = append(slices.Clip(f.names), name, "")[:len(f.names)+1], v
	return inner
}

// InFolder resets git's rules if the host has a submodule or a nested repository at
// dir, since only its own rules apply there.
func (f Filter) InFolder(ctx context.Context, dir string) (Filter, error) {
	if f.Own.excluded || f.Own.ignored && !f.Own.tracked || !isWorkTree(dir) || f.repository.tracksBelow(f.names) {
		return f, nil
	}
	f.Own.ignored = false
	return f.withRepository(ctx, dir, nil)
}

// Optional reports whether the folder is entered only in case include matches
// something there. If it cannot be read, as a database's often cannot, nothing does.
func (f Filter) Optional() bool { return f.Own.Searched && !f.repository.tracksBelow(f.names) }

// NeedsRules reports whether a .gitignore in the folder could make a difference.
func (f Filter) NeedsRules() bool { return !f.Own.ignored && !f.Own.excluded }

// Prefix is the path from the top of the repository to the folder, with a
// trailing slash. It is empty at the top.
func (f Filter) Prefix() string {
	if len(f.names) == 0 {
		return ""
	}
	return strings.Join(f.names, "/") + "/"
}

// WithIgnoreText adds the rules of the folder's .gitignore, given as text.
func (f Filter) WithIgnoreText(text string) Filter {
	f.rules = f.rules.with(text, len(f.names), f.ignoreCase)
	return f
}

// WithIgnoreFile adds the rules of the folder's .gitignore on the host.
func (f Filter) WithIgnoreFile(file string) (Filter, error) {
	if !f.NeedsRules() {
		return f, nil
	}
	text, err := readRules(file, os.Lstat) // like git, it ignores a link
	if text == "" {
		return f, err
	}
	return f.WithIgnoreText(text), nil
}
