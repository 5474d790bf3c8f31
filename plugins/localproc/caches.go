package localproc

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

const (
	cacheDirVariable = "SBX_CACHE_DIR"

	// cachesDir separates the caches from other files in their parent folder.
	cachesDir = "localproc-caches"

	// What the folder of one cache holds.
	dataDir  = "data"  // the folder that is mounted
	usersDir = "users" // a file for each sandbox that has used the cache, with its workspace's path

	// removedPrefix cannot begin a key.
	removedPrefix = ".removed-"
)

var _ sdk.CacheKeeper = (*backend)(nil)

// cacheStore is the folder with one subfolder for each key. Backends with different roots may
// share it. A flock on it guards the lists of users.
type cacheStore string

func findCacheStore(stateHome, root string) (cacheStore, error) {
	parent, err := filepath.Abs(cmp.Or(os.Getenv(cacheDirVariable), stateHome, root))
	if err != nil {
		return "", sdk.Errorf(sdk.CodeInvalid, "finding the folder for caches: %w; set %s to an absolute path", err, cacheDirVariable)
	}
	return cacheStore(filepath.Join(parent, cachesDir)), nil
}

func (c cacheStore) path(elements ...string) string {
	return filepath.Join(string(c), filepath.Join(elements...))
}

func isCacheKey(key string) bool {
	return key != "" && len(key) <= 63 && strings.Trim(key, "-") == key && strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

func (c cacheStore) make() error { return os.MkdirAll(string(c), 0o700) }

func (c cacheStore) lock(ctx context.Context) (hostfs.Hold, error) {
	return hostfs.HoldFolder(ctx, string(c)+"/.") // the user may have made it a link
}

// attach creates the caches of a sandbox whose spec is recorded, and lists it as a user of each,
// which prevents their removal.
func (c cacheStore) attach(ctx context.Context, x box, spec boxSpec) error {
	made := c.make()
	folderLock, err := c.lock(ctx)
	if err != nil {
		return sdk.Errorf(sdk.CodeUnavailable, "opening the folder for caches: %w; check %s", cmp.Or(made, err), cacheDirVariable)
	}
	defer folderLock.Release()
	for _, cache := range spec.Caches {
		if err := c.attachOne(cache.Key, x); err != nil {
			return sdk.Errorf(sdk.CodeUnavailable, "preparing the cache %s: %w; make %s your own, or remove it", cache.Key, err, c.path(cache.Key))
		}
	}
	return nil
}

func (c cacheStore) attachOne(key string, x box) error {
	for _, dir := range []string{c.path(key), c.path(key, usersDir), c.path(key, dataDir)} {
		// If CI restored the store, any of these may be a file or a link.
		if err := os.Mkdir(dir, 0o700); err != nil && !isFolder(dir) {
			return fmt.Errorf("making a folder: %w", err)
		}
	}
	if err := chownCache(c.path(key, dataDir)); err != nil {
		return err
	}
	users, err := os.OpenRoot(c.path(key, usersDir))
	if err != nil {
		return err
	}
	defer users.Close()
	_, stale := c.users(key)
	for _, name := range stale {
		_ = users.Remove(name) // a stale entry is ignored
	}
	name := fmt.Sprintf("%.16x", sha256.Sum256([]byte(x.workspace())))
	if err := users.WriteFile(name, []byte(x.workspace()), 0o600); err != nil {
		return err
	}
	c.touch(key)
	return nil
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// touch records that the cache was used. If that fails, the cache only looks older.
func (c cacheStore) touch(key string) { _ = os.Chtimes(c.path(key, usersDir), time.Time{}, time.Now()) }

// touchAll is called before a sandbox stops using its caches.
func (c cacheStore) touchAll(x box) {
	spec, _ := x.readSpec()
	for _, cache := range spec.Caches {
		c.touch(cache.Key)
	}
}

// users returns the ids of the sandboxes that use a cache, and the names of stale entries. It
// checks each sandbox's spec, so a crash cannot leave a cache in use forever.
func (c cacheStore) users(key string) (ids, stale []string) {
	entries, _ := os.ReadDir(c.path(key, usersDir))
	for _, entry := range entries {
		var workspace []byte
		if entry.Type().IsRegular() {
			workspace, _ = os.ReadFile(c.path(key, usersDir, entry.Name()))
		}
		x := box{root: filepath.Dir(string(workspace)), id: filepath.Base(string(workspace))}
		spec, err := x.readSpec()
		unreadable := err != nil && !errors.Is(err, errIncomplete)
		if unreadable || slices.ContainsFunc(spec.Caches, func(cache sdk.Cache) bool { return cache.Key == key }) {
			ids = append(ids, x.id)
		} else {
			stale = append(stale, entry.Name())
		}
	}
	return ids, stale
}

func (b *backend) Caches(context.Context) ([]sdk.CacheInfo, error) {
	entries, err := os.ReadDir(string(b.caches))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, sdk.Errorf(sdk.CodeUnavailable, "listing caches: %w", err)
	}
	var caches []sdk.CacheInfo
	for _, entry := range entries {
		key := entry.Name()
		if !entry.IsDir() || !isCacheKey(key) {
			continue
		}
		info, err := os.Lstat(b.caches.path(key, usersDir))
		if err != nil {
			info, err = entry.Info()
		}
		if err != nil {
			continue // it has just been removed
		}
		cache := sdk.CacheInfo{Key: key, Location: b.caches.path(key, dataDir), LastUsed: info.ModTime()}
		if ids, _ := b.caches.users(key); len(ids) > 0 {
			cache.InUse, cache.LastUsed = true, time.Now()
		}
		caches = append(caches, cache)
	}
	return caches, nil
}

func (b *backend) RemoveCache(ctx context.Context, req sdk.RemoveCacheRequest) error {
	if err := b.caches.markRemoved(ctx, req.Key); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("removing the cache %s: %w", req.Key, err)
	}
	// Deleting is slow, so it runs outside the lock. This also finishes interrupted removals.
	for _, name := range b.caches.pendingRemovals() {
		if err := hostfs.RemoveTree(b.caches.path(name)); err != nil && strings.HasPrefix(name, removedPrefix+req.Key+".") {
			return fmt.Errorf("removing the files of the cache %s: %w", req.Key, err)
		}
	}
	return nil
}

// pendingRemovals lists the folders of removed caches whose files are still there.
func (c cacheStore) pendingRemovals() (names []string) {
	entries, _ := os.ReadDir(string(c))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), removedPrefix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// markRemoved renames a cache's folder, so that no sandbox can get a half-deleted cache.
func (c cacheStore) markRemoved(ctx context.Context, key string) error {
	folderLock, err := c.lock(ctx)
	if err != nil {
		return err
	}
	defer folderLock.Release()
	if ids, _ := c.users(key); len(ids) > 0 {
		return sdk.Errorf(sdk.CodeDenied, "sandbox %s has it; destroy that first", ids[0])
	}
	return os.Rename(c.path(key), c.path(removedPrefix+key+"."+rand.Text()))
}
