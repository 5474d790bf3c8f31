package enginetest

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// savedFolders are the folders of a sandbox that a snapshot holds.
var savedFolders = []string{"workspace", "home", "tmp"}

type snapshot struct {
	sdk.Snapshot
	owner    string
	caches   []sdk.Cache // whose links are in the archives
	archives [][]byte
}

// fill makes a new sandbox's folders, from a snapshot if one is named.
func (b *Backend) fill(s *sandbox, snapshotID string) error {
	for _, folder := range savedFolders {
		if err := os.MkdirAll(filepath.Join(s.dir, folder), 0o755); err != nil {
			return err
		}
	}
	if snapshotID == "" {
		return nil
	}
	saved := b.snapshots[snapshotID]
	if saved == nil || saved.owner != s.ref.Owner {
		return sdk.Errorf(sdk.CodeNotFound, "there is no snapshot %s", snapshotID)
	}
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, packed := range saved.archives {
		err = errors.Join(err, archive.Unpack(bytes.NewReader(packed), root))
	}
	s.spec.Caches = saved.caches
	return err
}

// Snapshot implements [sdk.Snapshotter].
func (b *Backend) Snapshot(ctx context.Context, req sdk.SnapshotRequest) (sdk.Snapshot, error) {
	return locked(ctx, b, "Snapshot", req.Ref.ID, req, func() (sdk.Snapshot, error) {
		if saved := b.snapshots[req.ID]; saved != nil && saved.owner == req.Ref.Owner {
			return saved.Snapshot, nil
		}
		s, err := b.findRunning(req.Ref)
		if err != nil {
			return sdk.Snapshot{}, err
		}
		root, err := os.OpenRoot(s.dir)
		if err != nil {
			return sdk.Snapshot{}, err
		}
		defer root.Close()
		saved := &snapshot{Snapshot: sdk.Snapshot{ID: req.ID, BackendID: "fake-" + req.ID, CreatedAt: time.Now()}, owner: req.Ref.Owner, caches: s.spec.Caches}
		for _, folder := range savedFolders {
			var packed bytes.Buffer
			if err := archive.Pack(&packed, root, folder, folder); err != nil {
				return sdk.Snapshot{}, err
			}
			saved.archives, saved.Size = append(saved.archives, packed.Bytes()), saved.Size+int64(packed.Len())
		}
		b.snapshots[req.ID] = saved
		return saved.Snapshot, nil
	}, sdk.CapSnapshot)
}

// Snapshots implements [sdk.Snapshotter].
func (b *Backend) Snapshots(ctx context.Context, req sdk.ListRequest) ([]sdk.Snapshot, error) {
	return locked(ctx, b, "Snapshots", "", req, func() (listed []sdk.Snapshot, _ error) {
		for _, id := range slices.Sorted(maps.Keys(b.snapshots)) {
			if saved := b.snapshots[id]; saved.owner == req.Owner {
				listed = append(listed, saved.Snapshot)
			}
		}
		return listed, nil
	})
}

// RemoveSnapshot implements [sdk.Snapshotter].
func (b *Backend) RemoveSnapshot(ctx context.Context, req sdk.RemoveSnapshotRequest) error {
	_, err := locked(ctx, b, "RemoveSnapshot", "", req, func() (none struct{}, _ error) {
		maps.DeleteFunc(b.snapshots, func(id string, saved *snapshot) bool { return id == req.ID && saved.owner == req.Owner })
		return none, nil
	})
	return err
}

func (b *Backend) cacheDir(key string) string { return filepath.Join(b.dir, ".caches", key) }

// cacheLink is where a sandbox has a link to a cache. A cache with an absolute path
// is kept away from that path, which would be this machine's.
func (s *sandbox) cacheLink(cache sdk.Cache) string {
	if inHome, ok := strings.CutPrefix(cache.Path, "~/"); ok {
		return filepath.Join(s.dir, "home", inHome)
	}
	if filepath.IsAbs(cache.Path) {
		return filepath.Join(s.dir, "root", cache.Path)
	}
	return filepath.Join(s.workspace(), cache.Path)
}

// reshape gives a sandbox a spec, and the links to its caches.
func (b *Backend) reshape(s *sandbox, spec sdk.Spec) (err error) {
	for _, cache := range s.spec.Caches {
		err = errors.Join(err, os.RemoveAll(s.cacheLink(cache)))
	}
	s.spec = spec
	for _, cache := range spec.Caches {
		b.caches[cache.Key] = time.Now()
		dir, link := b.cacheDir(cache.Key), s.cacheLink(cache)
		err = errors.Join(err, os.MkdirAll(dir, 0o755), os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink(dir, link))
	}
	return err
}

func (b *Backend) cacheInUse(key string) bool {
	return slices.ContainsFunc(b.sorted(), func(s *sandbox) bool {
		return slices.ContainsFunc(s.spec.Caches, func(cache sdk.Cache) bool { return cache.Key == key })
	})
}

// Caches implements [sdk.CacheKeeper].
func (b *Backend) Caches(ctx context.Context) ([]sdk.CacheInfo, error) {
	return locked(ctx, b, "Caches", "", nil, func() (listed []sdk.CacheInfo, _ error) {
		for _, key := range slices.Sorted(maps.Keys(b.caches)) {
			listed = append(listed, sdk.CacheInfo{Key: key, Location: b.cacheDir(key), InUse: b.cacheInUse(key), LastUsed: b.caches[key]})
		}
		return listed, nil
	})
}

// RemoveCache implements [sdk.CacheKeeper].
func (b *Backend) RemoveCache(ctx context.Context, req sdk.RemoveCacheRequest) error {
	_, err := locked(ctx, b, "RemoveCache", "", req, func() (none struct{}, _ error) {
		if b.cacheInUse(req.Key) {
			return none, sdk.Errorf(sdk.CodeDenied, "a sandbox uses the cache %s", req.Key)
		}
		delete(b.caches, req.Key)
		return none, hostfs.RemoveTree(b.cacheDir(req.Key))
	})
	return err
}
