package history

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Cache is a folder of clones, one for each source: a bare repository, and
// beside it the files of each commit that was used recently.
type Cache struct {
	Dir string

	// Lock keeps other processes out of the clone of that name.
	Lock func(ctx context.Context, name string) (unlock func(), err error)
}

const (
	bareFolder = "bare"
	fetchedRef = "refs/sbx/fetched"

	// checkoutLifetime is long enough for a plan that waits for approval.
	checkoutLifetime = 24 * time.Hour
)

func cloneName(source model.GitSource) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q %d", source.URL, source.Ref, source.Depth)))
}

// Bare is where the repository of a source is, if it has been fetched.
func (c Cache) Bare(source model.GitSource) string {
	return filepath.Join(c.Dir, cloneName(source), bareFolder)
}

// Fetch brings the cache up to date with a source, with the user's own git
// settings and credentials.
func (c Cache) Fetch(ctx context.Context, source model.GitSource) (*Repository, error) {
	name := cloneName(source)
	unlock, err := c.Lock(ctx, name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	dir := filepath.Join(c.Dir, name)
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("making a folder for clones: %w", err)
	}
	wanted, branch, err := c.resolve(ctx, source)
	if err != nil {
		return nil, err
	}
	bare := filepath.Join(dir, bareFolder)
	r := &Repository{Head: model.Head{Branch: branch}, git: git{dir: bare}.with("GIT_DIR=" + bare)}
	if r.Head.Commit, err = r.fetch(ctx, source, wanted); err != nil {
		return nil, err
	}
	r.WorkTree = filepath.Join(dir, r.Head.Commit)
	if err := r.checkOut(ctx); err != nil {
		return nil, fmt.Errorf("checking out %s: %w", source.URL, err)
	}
	now := time.Now()
	if err := errors.Join(os.Chtimes(r.WorkTree, now, now), os.Chtimes(bare, now, now), os.Chtimes(dir, now, now)); err != nil {
		return nil, fmt.Errorf("marking the clone as used: %w", err)
	}
	for _, old := range idle(dir, checkoutLifetime) {
		_ = discard(filepath.Join(dir, old)) // the next fetch tries again
	}
	return r, nil
}

// remoteRef is what to fetch, and the object that it named when asked.
type remoteRef struct{ name, object string }

func (c Cache) resolve(ctx context.Context, source model.GitSource) (_ remoteRef, branch string, _ error) {
	ref := cmp.Or(source.Ref, "HEAD")
	if isObjectName(ref) {
		return remoteRef{ref, ref}, "", nil
	}
	candidates := []string{ref, branchPrefix + ref, "refs/tags/" + ref}
	// A repository that happens to be above the cache must have no effect.
	remote := git{dir: c.Dir}.with("GIT_CEILING_DIRECTORIES=" + filepath.Dir(c.Dir))
	listing, err := remote.run(ctx, "", append([]string{"ls-remote", "--symref", "--", source.URL}, candidates...)...)
	if sdk.CodeOf(err) == sdk.CodeInternal {
		err = sdk.Errorf(sdk.CodeUnavailable, "reaching %s: %w", source.URL, err)
	}
	if err != nil {
		return remoteRef{}, "", err
	}
	objects, targets := map[string]string{}, map[string]string{}
	for _, line := range fields(listing, '\n') {
		value, name, _ := strings.Cut(line, "\t")
		if target, symbolic := strings.CutPrefix(value, "ref: "); symbolic {
			targets[name] = target
		} else if isObjectName(value) {
			objects[name] = value
		}
	}
	for _, name := range candidates {
		if object, found := objects[name]; found {
			if short, isBranch := strings.CutPrefix(cmp.Or(targets[name], name), branchPrefix); isBranch {
				branch = short
			}
			return remoteRef{name, object}, branch, nil
		}
	}
	return remoteRef{}, "", sdk.Errorf(sdk.CodeNotFound, "%s has no branch or tag %q; a commit needs its full name", source.URL, ref)
}

// fetch returns the commit, and asks the remote nothing if the clone has it.
func (r *Repository) fetch(ctx context.Context, source model.GitSource, wanted remoteRef) (string, error) {
	if have, _ := r.git.query(ctx, "rev-parse", "--quiet", "--verify", fetchedRef); have != wanted.object { // there may be no clone yet
		if err := r.download(ctx, source, wanted); err != nil {
			// A git that was killed leaves lock files that would fail every later fetch.
			if err := cmp.Or(ctx.Err(), os.RemoveAll(r.git.dir)); err != nil {
				return "", err
			}
			if err := r.download(ctx, source, wanted); err != nil {
				return "", sdk.Errorf(sdk.CodeUnavailable, "fetching %s: %w", source.URL, err)
			}
		}
	}
	return r.git.run(ctx, "", "rev-parse", "--verify", fetchedRef+"^{commit}")
}

func (r *Repository) download(ctx context.Context, source model.GitSource, wanted remoteRef) error {
	if err := os.MkdirAll(r.git.dir, 0o700); err != nil {
		return err
	}
	if _, err := r.git.isolated().run(ctx, "", "init", "--bare", "--template=", "--object-format="+objectFormat(wanted.object)); err != nil {
		return err
	}
	args := []string{"fetch", "--quiet", "--force", "--no-recurse-submodules", "--no-auto-gc"}
	if source.Depth > 0 {
		args = append(args, "--depth="+strconv.FormatInt(source.Depth, 10))
	}
	_, err := r.git.run(ctx, "", append(args, "--", source.URL, wanted.name+":"+fetchedRef)...)
	return err
}

// checkOut creates the work tree atomically.
func (r *Repository) checkOut(ctx context.Context) error {
	if _, err := os.Stat(r.WorkTree); err == nil {
		return nil
	}
	draft, err := os.MkdirTemp(filepath.Dir(r.WorkTree), "draft-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft) //nolint:errcheck // what is left is removed once it is idle
	files := filepath.Join(draft, "files")
	if err := os.Mkdir(files, 0o700); err != nil {
		return err
	}
	reader := r.git.isolated().with("GIT_WORK_TREE="+files, "GIT_INDEX_FILE="+filepath.Join(draft, "index"))
	if _, err := reader.run(ctx, "", "read-tree", "--reset", "-u", r.Head.Commit); err != nil {
		return err
	}
	return os.Rename(files, r.WorkTree)
}

// discard renames a folder before removing it, so that a half-removed one is never used.
func discard(dir string) error {
	renamed := dir + ".old"
	if err := errors.Join(os.RemoveAll(renamed), os.Rename(dir, renamed)); err != nil {
		return err
	}
	return os.RemoveAll(renamed)
}

// idle names the entries of dir that have not been used for lifetime.
func idle(dir string, lifetime time.Duration) (names []string) {
	entries, _ := os.ReadDir(dir) // what cannot be listed is not removed
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) >= lifetime {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Collect removes the clones, and what killed commands left, that have not been
// used for lifetime. It returns their folders.
func (c Cache) Collect(ctx context.Context, lifetime time.Duration, dryRun bool) ([]string, error) {
	return c.collect(ctx, idle(c.Dir, lifetime), lifetime, dryRun)
}

func (c Cache) collect(ctx context.Context, names []string, lifetime time.Duration, dryRun bool) (removed []string, _ error) {
	for _, name := range names {
		unlock, err := c.Lock(ctx, name)
		if err != nil {
			return removed, err
		}
		dir := filepath.Join(c.Dir, name)
		if info, statErr := os.Stat(dir); statErr == nil && time.Since(info.ModTime()) >= lifetime {
			if removed = append(removed, dir); !dryRun {
				err = discard(dir)
			}
		}
		unlock()
		if err != nil {
			return removed[:len(removed)-1], fmt.Errorf("removing the clone %s: %w", dir, err)
		}
	}
	return removed, nil
}
