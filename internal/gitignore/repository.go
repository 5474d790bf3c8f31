package gitignore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// repository is what git says of a work tree on the host. Nil tracks nothing.
type repository struct {
	depth      int // how many of a path's names lead to its top
	ignoreCase bool

	// index waits for the tracked paths, which are sorted, and in lower case
	// under ignoreCase. Its error is a warning: git failed.
	index func() ([]string, error)
}

// repositories is a list that is safe for concurrent use.
type repositories struct {
	mu   sync.Mutex
	list []*repository
}

func (rs *repositories) add(r *repository) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.list = append(rs.list, r)
}

// Warnings has a message for each repository in which git failed. Call it once
// the walk has ended: it waits for the git commands that are still running.
func (f Filter) Warnings() (warnings []string) {
	for _, r := range f.visited.list {
		if _, err := r.index(); err != nil {
			warnings = append(warnings, err.Error())
		}
	}
	slices.Sort(warnings)
	return warnings
}

// withRepository replaces git's rules with those that the work tree at top has
// before any .gitignore. Only the folder that within leads to is of interest.
func (f Filter) withRepository(ctx context.Context, top string, within []string) (Filter, error) {
	args := []string{"ls-files", "-z", "--cached"}
	if len(within) > 0 {
		args = append(args, "--", ":(literal,icase)"+strings.Join(within, "/"))
	}
	list := sync.OnceValues(func() ([]string, error) { return hostgit.Query(ctx, top, "", args...) })
	go list() //nolint:errcheck // it runs beside the walk, and index has the result

	common := hostgit.CommonDir(top)
	settings, settingsErr := hostgit.ReadSettings(ctx, top)
	if settingsErr != nil {
		settings = hostgit.GuessSettings(top)
	}
	// In a repository that it does not trust, git silently omits the local settings.
	// Only ls-files reports that, so wait for it if the local settings matter.
	if own := hostgit.ReadFile(filepath.Join(common, "config")); strings.Contains(lowerASCII(own), "excludesfile") {
		if _, err := list(); err != nil {
			settings.Guess(own)
		}
	}
	r := &repository{depth: len(f.names), ignoreCase: settings.Bool("core.ignorecase", false)}
	r.index = sync.OnceValues(func() ([]string, error) {
		paths, err := list()
		if r.ignoreCase {
			for i := range paths {
				paths[i] = lowerASCII(paths[i])
			}
			slices.Sort(paths)
		}
		if err = cmp.Or(err, settingsErr); err != nil {
			err = fmt.Errorf("the files of %s are chosen without git (%w), so tracked files that are also ignored are left out, "+
				"and an ignore file that only an included configuration names may be missed", top, err)
		}
		return paths, err
	})
	f, err := f.withSettings(settings)
	if err != nil {
		return f, err
	}
	f.repository = r
	f.visited.add(r)
	text, err := readRules(filepath.Join(common, "info", "exclude"), os.Stat)
	return f.WithIgnoreText(text), err
}

// withUserRules is for a folder in no repository: the rules of a new repository apply.
func (f Filter) withUserRules(ctx context.Context, dir string) (Filter, error) {
	settings, err := hostgit.ReadSettings(ctx, dir)
	if err != nil {
		settings = hostgit.GuessSettings(dir)
	}
	return f.withSettings(settings)
}

func (f Filter) withSettings(settings hostgit.Settings) (Filter, error) {
	f.rules, f.ignoreCase = nil, settings.Bool("core.ignorecase", false)
	// As under sudo, the home may be another user's. Git ignores that too.
	if _, err := os.Stat(settings.ExcludesFile()); errors.Is(err, fs.ErrPermission) {
		return f, nil
	}
	text, err := readRules(settings.ExcludesFile(), os.Stat)
	return f.WithIgnoreText(text), err
}

// tracks reports whether the index has a file, a link or a submodule at a path.
func (r *repository) tracks(names []string) bool {
	at, next := r.seek(names, "")
	return next != "" && next == at
}

func (r *repository) tracksBelow(names []string) bool {
	at, next := r.seek(names, "/")
	return next != "" && strings.HasPrefix(next, at)
}

// seek converts a path to the index's form, and finds the first entry that is not before it.
func (r *repository) seek(names []string, suffix string) (at, next string) {
	if r == nil {
		return "", ""
	}
	if at = strings.Join(names[r.depth:], "/") + suffix; r.ignoreCase {
		at = lowerASCII(at)
	}
	paths, _ := r.index()
	if i, _ := slices.BinarySearch(paths, at); i < len(paths) {
		next = paths[i]
	}
	return at, next
}

// lowerASCII folds case as git does.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}

// isWorkTree reports whether dir has a .git that git would accept.
func isWorkTree(dir string) bool {
	if !hostgit.HasDir(dir) {
		return false
	}
	common := hostgit.CommonDir(dir)
	return !slices.ContainsFunc([]string{"HEAD", "objects", "refs"}, func(name string) bool {
		_, err := os.Lstat(filepath.Join(common, name))
		return hostpath.IsMissing(err)
	})
}

// workTreeOf is [hostgit.FindTop], but like git it skips a .git folder that
// is not a repository. A .git file that leads nowhere is for git to refuse.
func workTreeOf(dir string) (top string, names []string) {
	for top, names = hostgit.FindTop(dir); top != "" && !isWorkTree(top) && hostgit.ReadFile(filepath.Join(top, hostgit.Dir)) == ""; {
		if top == filepath.Dir(top) {
			return "", nil
		}
		above, between := hostgit.FindTop(filepath.Dir(top))
		top, names = above, slices.Concat(between, []string{filepath.Base(top)}, names)
	}
	return top, names
}
