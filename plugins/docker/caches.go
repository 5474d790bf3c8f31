package docker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	roleCache   = "cache" // a volume with no owner and no id
	cachePrefix = "sbx-cache-"
)

func cacheVolume(key string) string { return cachePrefix + key }

func cacheLabels() selector { return selector{labelRole: roleCache} }

// cacheKeys returns the keys of the caches that the containers mount.
func cacheKeys(containers []containerInfo) (keys []string) {
	for _, x := range containers {
		for _, m := range x.mounts {
			if key, found := strings.CutPrefix(m.Name, cachePrefix); found {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// lastUseFile has a cache's last use as its modification time, since the engine does not
// track that.
func (b *backend) lastUseFile(key string) string {
	return filepath.Join(b.home, pluginName, "caches", key)
}

// recordUse ignores errors: a cache then only looks older than it is.
func (b *backend) recordUse(keys ...string) {
	for _, key := range keys {
		now, file := time.Now(), b.lastUseFile(key)
		_ = errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, nil, 0o600), os.Chtimes(file, now, now))
	}
}

func (b *backend) Caches(ctx context.Context) ([]sdk.CacheInfo, error) {
	e, err := b.engine(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := e.volumes(ctx, cacheLabels())
	if err != nil {
		return nil, err
	}
	users, err := e.listContainers(ctx, selector{}, func(container.Summary, containerInfo) bool { return true })
	if err != nil {
		return nil, err
	}
	var caches []sdk.CacheInfo
	inUse := cacheKeys(users)
	for _, v := range listed {
		key, named := strings.CutPrefix(v.Name, cachePrefix)
		if !named {
			continue
		}
		cache := sdk.CacheInfo{Key: key, Location: "volume " + v.Name, InUse: slices.Contains(inUse, key)}
		cache.LastUsed, _ = time.Parse(time.RFC3339, v.CreatedAt) // zero if the engine does not say
		if cache.InUse {
			cache.LastUsed = time.Now()
		} else if file, err := os.Stat(b.lastUseFile(key)); err == nil && file.ModTime().After(cache.LastUsed) {
			cache.LastUsed = file.ModTime()
		}
		caches = append(caches, cache)
	}
	slices.SortFunc(caches, func(a, b sdk.CacheInfo) int { return cmp.Compare(a.Key, b.Key) })
	return caches, nil
}

func (b *backend) RemoveCache(ctx context.Context, req sdk.RemoveCacheRequest) error {
	e, err := b.engine(ctx)
	if err != nil {
		return err
	}
	found, err := e.VolumeInspect(ctx, cacheVolume(req.Key))
	if err == nil && cacheLabels().matches(found.Labels) {
		err = e.VolumeRemove(ctx, found.Name, false)
	}
	switch {
	case dockerclient.IsVolumeInUse(err):
		return sdk.Errorf(sdk.CodeDenied, "a sandbox has the cache %s; destroy that sandbox first", req.Key)
	case err != nil && !errdefs.IsNotFound(err):
		return e.Wrap(err, "removing the cache %s", req.Key)
	}
	_ = os.Remove(b.lastUseFile(req.Key)) // a leftover is older than any new volume, and so ignored
	return nil
}

// ensureCache makes a cache's volume, unless it is there.
func (e *engine) ensureCache(ctx context.Context, key string) error {
	name := cacheVolume(key)
	made, err := e.ensureVolume(ctx, volume.CreateOptions{Name: name, Labels: cacheLabels()})
	if err == nil && !cacheLabels().matches(made.Labels) {
		return sdk.Errorf(sdk.CodeInvalid, "the volume %s is not a cache that sbx made; remove it, or rename the cache", name)
	}
	return e.Wrap(err, "making the cache %s", key)
}
