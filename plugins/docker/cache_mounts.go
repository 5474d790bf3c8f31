package docker

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (s spec) cacheTarget(cache sdk.Cache, home string) string {
	if rest, inHome := strings.CutPrefix(cache.Path+"/", "~/"); inHome {
		return path.Join(home, rest)
	}
	if path.IsAbs(cache.Path) {
		return path.Clean(cache.Path)
	}
	return path.Join(s.workspace(), cache.Path)
}

// sortedCaches sorts by key, so that reordering them does not need a new container.
func (s spec) sortedCaches() []sdk.Cache {
	return slices.SortedFunc(slices.Values(s.given.Caches), func(a, b sdk.Cache) int { return cmp.Compare(a.Key, b.Key) })
}

// cacheShape is empty without caches.
func (s spec) cacheShape() string {
	if len(s.given.Caches) == 0 {
		return ""
	}
	return "+" + digestOf(s.sortedCaches())
}

// checkCaches runs again once the user's home and the image's volumes are known.
func (s spec) checkCaches(home string, imageVolumes []string) error {
	for i, cache := range s.given.Caches {
		target := s.cacheTarget(cache, home)
		overlaps := func(other string) bool { return within(target, other) || within(other, target) }
		switch {
		case slices.Contains(strings.Split(cache.Path, "/"), ".."):
			return sdk.Errorf(sdk.CodeInvalid, `the cache's path %s has ".." in it; give a direct one`, cache.Path)
		case within(home, target) || within(s.workspace(), target) || target == tempPath || slices.ContainsFunc([]string{ownPath, "/proc", "/sys", "/dev"}, overlaps):
			return sdk.Errorf(sdk.CodeInvalid, "a cache cannot be at %q, where it would cover what the sandbox needs; give it a folder of its own", cache.Path)
		case slices.ContainsFunc(s.given.Caches[:i], func(other sdk.Cache) bool { return other.Key == cache.Key || overlaps(s.cacheTarget(other, home)) }):
			return sdk.Errorf(sdk.CodeInvalid, "the cache at %s has the key of another, or overlaps it; keep one", cache.Path)
		case slices.ContainsFunc(s.Mounts, func(m mountSettings) bool { return overlaps(m.Target) }),
			slices.ContainsFunc(s.Tmpfs, func(t tmpfsSettings) bool { return within(t.Target, target) }):
			return sdk.Errorf(sdk.CodeInvalid, "the cache at %s overlaps a target of mounts or tmpfs; move one of them", cache.Path)
		}
		for _, volume := range imageVolumes {
			// The engine would put an anonymous volume there, which no restart keeps.
			if volume = path.Join("/", volume); volume != target && within(volume, target) {
				return sdk.Errorf(sdk.CodeInvalid, "the cache at %s holds the image's VOLUME %s, whose files would not be in it; put the cache at that path, or beside it", cache.Path, volume)
			}
		}
		if err := s.checkOutsideMount([]string{target}, "put the cache outside the workspace"); err != nil {
			return err
		}
	}
	return nil
}

func cacheMount(key, target string) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Source: cacheVolume(key), Target: target, VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: cacheLabels()}}
}

func (p blueprint) cacheMounts() (mounts []mount.Mount) {
	for _, cache := range p.sortedCaches() {
		mounts = append(mounts, cacheMount(cache.Key, p.cacheTarget(cache, p.home)))
	}
	return mounts
}
