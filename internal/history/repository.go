package history

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Repository is a commit on the host, and the folder that has its files.
type Repository struct {
	Head     model.Head
	WorkTree string

	git      git
	info     string // its .git/info folder
	checkout checkout

	tags struct { // read once, for all the members of a count
		once           sync.Once
		list, boundary string
		err            error
	}
}

// Open finds the HEAD of the repository whose top is dir.
func Open(ctx context.Context, dir string) (*Repository, error) {
	r := &Repository{WorkTree: dir, git: git{dir: dir}}
	top, err := r.git.run(ctx, "", "rev-parse", "--show-toplevel")
	if sdk.CodeOf(err) == sdk.CodeInternal {
		return nil, sdk.Errorf(sdk.CodeInvalid, "history = true needs a git repository, and %s is not one that git can use (%w)", dir, err)
	}
	if err != nil {
		return nil, err
	}
	if !sameFolder(top, dir) {
		return nil, sdk.Errorf(sdk.CodeInvalid, "history = true would also bring in all else that is in the repository %s; make that the source, or leave history out", top)
	}
	branch, err := r.git.query(ctx, "symbolic-ref", "--quiet", "HEAD")
	if err != nil {
		return nil, err
	}
	r.Head.Branch = strings.TrimPrefix(branch, branchPrefix)
	r.Head.Commit, err = r.git.query(ctx, "rev-parse", "--quiet", "--verify", "HEAD^{commit}")
	if err == nil {
		r.info, err = r.path(ctx, "info")
	}
	if err == nil {
		err = r.readCheckout(ctx)
	}
	return r, err
}

func sameFolder(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// TagsAndBoundary describes what decides a history besides its head: the
// tags, and the commits at which a shallow repository ends.
func (r *Repository) TagsAndBoundary(ctx context.Context) (tags, boundary string, _ error) {
	r.tags.once.Do(func() { r.tags.list, r.tags.boundary, r.tags.err = r.readTags(ctx) })
	return r.tags.list, r.tags.boundary, r.tags.err
}

func (r *Repository) readTags(ctx context.Context) (tags, boundary string, _ error) {
	listed, err := r.git.run(ctx, "", "rev-parse", "--git-path", "shallow", "--tags", "--symbolic", "--tags")
	if err != nil {
		return "", "", fmt.Errorf("listing the tags: %w", err)
	}
	shallow, tags, _ := strings.Cut(listed, "\n")
	commits, _ := os.ReadFile(hostpath.Join(r.git.dir, shallow)) // most have none
	return tags, string(commits), nil
}

// Paths lists, sorted, every file that any commit of the history has.
func (r *Repository) Paths(ctx context.Context) ([]string, error) {
	if r.Head.Commit == "" {
		return nil, nil
	}
	// Unlike git log, these two take nothing from the user's settings.
	commits, err := r.git.run(ctx, "", "rev-list", r.Head.Commit)
	if err != nil {
		return nil, fmt.Errorf("listing the history: %w", err)
	}
	names, err := r.git.run(ctx, commits+"\n", "diff-tree", "--stdin", "--root", "-r", "-c", "--no-commit-id", "--name-only", "-z")
	if err != nil {
		return nil, fmt.Errorf("listing the files of the history: %w", err)
	}
	paths := fields(names, 0)
	slices.Sort(paths)
	return slices.Compact(paths), nil
}
