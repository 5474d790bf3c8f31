package history

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Trees is a folder with the files of commits, each at a path that only its repository and its name decide.
type Trees struct {
	Dir    string
	Clones Cache
}

func (t Trees) path(url, commit string) string {
	return filepath.Join(t.Dir, fmt.Sprintf("%.8x-%s", sha256.Sum256([]byte(url)), commit))
}

// Holds reports whether a path is in one of the trees. A write there would change what a pin stands for.
func (t Trees) Holds(path string) bool {
	return path != "" && hostpath.AtOrIn(hostpath.Real(t.Dir), hostpath.Real(path))
}

// Get returns the files of a pinned commit, or with none, of the commit that ref names now.
// For a commit that is here already it runs no git.
func (t Trees) Get(ctx context.Context, url, ref, pinned string) (dir, commit string, _ error) {
	if isObjectName(ref) {
		pinned = ref
	}
	if pinned != "" && markUsed(t.path(url, pinned)) {
		return t.path(url, pinned), pinned, nil
	}
	r, err := t.fetch(ctx, url, ref, pinned)
	if err != nil {
		return "", "", err
	}
	r.WorkTree = t.path(url, r.Head.Commit)
	if err = os.MkdirAll(t.Dir, 0o700); err == nil {
		err = r.checkOut(ctx)
	}
	if !markUsed(r.WorkTree) { // another command may have been first
		return "", "", fmt.Errorf("checking out %s: %w", url, err)
	}
	return r.WorkTree, r.Head.Commit, nil
}

// fetch tries one commit first. Not every server gives that, and none by its name if it speaks an old protocol.
func (t Trees) fetch(ctx context.Context, url, ref, pinned string) (*Repository, error) {
	one := model.GitSource{URL: url, Ref: ref, Depth: 1}
	if pinned != "" {
		one.Ref = pinned
	}
	r, err := t.Clones.Fetch(ctx, one)
	if sdk.CodeOf(err) != sdk.CodeUnavailable {
		return r, err
	}
	if r, err = t.Clones.Fetch(ctx, model.GitSource{URL: url, Ref: ref}); err != nil || pinned == "" {
		return r, err
	}
	if r.Head.Commit, err = r.git.query(ctx, "rev-parse", "--quiet", "--verify", pinned+"^{commit}"); err == nil && r.Head.Commit == "" {
		err = sdk.Errorf(sdk.CodeNotFound, "%s no longer has the pinned commit %s. To take what it has now, run `sbx lock --upgrade`", url, pinned)
	}
	return r, err
}

// markUsed reports whether a folder is there.
func markUsed(dir string) bool {
	now := time.Now()
	_ = os.Chtimes(dir, now, now) // it is only collected earlier
	_, err := os.Stat(dir)
	return err == nil
}

// Collect removes the trees that have not been used for lifetime, and returns their folders.
// It keeps those that needed accepts the name of.
func (t Trees) Collect(ctx context.Context, lifetime time.Duration, dryRun bool, needed func(name string) bool) ([]string, error) {
	return Cache{Dir: t.Dir, Lock: t.Clones.Lock}.collect(ctx, slices.DeleteFunc(idle(t.Dir, lifetime), needed), lifetime, dryRun)
}
