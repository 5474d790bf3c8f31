package workspace

import (
	"context"
	"os"
	"path/filepath"
	"slices"
)

// filter decides which entries of one folder belong to a workspace: those that
// git tracks or does not ignore, and those that include matches, less those
// that exclude matches. A scan of the host and a look into a sandbox both use
// it, so they agree. One goroutine at a time may call judge.
type filter struct {
	names            []string // lead to the folder, from the top of the outermost rules
	own              verdict  // on the folder itself
	exclude, include *rules
	rules            *rules      // git's
	repository       *repository // nil outside one
	ignoreCase       bool
}

// verdict is what a filter makes of an entry.
type verdict struct {
	wanted   bool // it belongs to the workspace
	searched bool // it is a folder that does not, but something in it may

	excluded, ignored, included, tracked bool
}

// matters reports whether the entry is worth a look.
func (v verdict) matters() bool { return v.wanted || v.searched }

// newFilter returns the filter for the top of a workspace. Its source, which has
// no links in it, may be empty or missing, and then has no say.
func newFilter(ctx context.Context, source string, exclude, include []string) (f filter, err error) {
	if source != "" {
		if f, err = inheritedFilter(ctx, source); err != nil {
			return f, err
		}
	}
	f.exclude = excludeRules(exclude, len(f.names))
	if len(include) > 0 {
		f.include = excludeRules(include, len(f.names))
	}
	f.names = append(slices.Clip(f.names), "")[:len(f.names)]
	return f, nil
}

// inheritedFilter has the rules that reach dir from git's settings and from the
// repository above it. A folder that the repository ignores, and has no file
// of, is no part of it: it was asked for all the same.
func inheritedFilter(ctx context.Context, dir string) (filter, error) {
	top, names := workTreeOf(dir)
	if top == "" {
		return filter{}.withUserRules(ctx, dir)
	}
	f, err := filter{}.withRepository(ctx, top, names)
	for _, name := range names {
		if err == nil {
			f, err = f.withIgnoreFile(filepath.Join(top, ignoreFile))
		}
		f, top = f.below(name, f.judge(name, true)), filepath.Join(top, name)
	}
	if err == nil && f.own.ignored && !f.repository.tracksBelow(names) {
		return filter{}.withUserRules(ctx, dir)
	}
	return f, err
}

func (f *filter) judge(name string, isFolder bool) (v verdict) {
	names := append(f.names, name) //nolint:gocritic // it has room for this, which spares an allocation for each file
	if v.excluded = f.own.excluded || f.exclude.ignores(names, isFolder); v.excluded {
		return v
	}
	v.ignored = f.own.ignored || f.rules.ignores(names, isFolder)
	v.included = f.include.decide(names, isFolder, f.own.included)
	v.tracked = v.ignored && f.repository.tracks(names)
	v.wanted = !v.ignored || v.included || v.tracked
	v.searched = !v.wanted && isFolder && (f.include.mayMatchBelow(names) || f.repository.tracksBelow(names))
	return v
}

// below returns the filter for a folder in this one. The caller adds that
// folder's own rules, with inFolder and then withIgnoreFile or withIgnoreText.
func (f *filter) below(name string, v verdict) filter {
	inner := *f
	inner.names, inner.own = append(slices.Clip(f.names), name, "")[:len(f.names)+1], v
	return inner
}

// inFolder starts afresh if the host has a submodule or a nested repository at
// dir, since only its own rules hold there.
func (f filter) inFolder(ctx context.Context, dir string) (filter, error) {
	if f.own.excluded || f.own.ignored && !f.own.tracked || !isWorkTree(dir) || f.repository.tracksBelow(f.names) {
		return f, nil
	}
	f.own.ignored = false
	return f.withRepository(ctx, dir, nil)
}

// optional reports whether the folder is entered only in case include matches
// something there. If it cannot be read, as a database's often cannot, nothing does.
func (f filter) optional() bool { return f.own.searched && !f.repository.tracksBelow(f.names) }

// needsRules reports whether a .gitignore in the folder could make a difference.
func (f filter) needsRules() bool { return !f.own.ignored && !f.own.excluded }

func (f filter) withIgnoreText(text string) filter {
	f.rules = f.rules.with(text, len(f.names), f.ignoreCase)
	return f
}

func (f filter) withIgnoreFile(file string) (filter, error) {
	if !f.needsRules() {
		return f, nil
	}
	text, err := readRules(file, os.Lstat) // like git, it passes over a link
	if text == "" {
		return f, err
	}
	return f.withIgnoreText(text), nil
}
