package localproc

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// cacheTarget is where a sandbox finds a cache.
func cacheTarget(cache sdk.Cache) string {
	switch first, rest, _ := strings.Cut(cache.Path, "/"); {
	case first == "~":
		return filepath.Join(insideHome, rest)
	case filepath.IsAbs(cache.Path):
		return filepath.Clean(cache.Path)
	default:
		return filepath.Join(insideWorkspace, cache.Path)
	}
}

// ownFolders maps the sandbox's persistent folders to their paths on the host.
func (x box) ownFolders(spec boxSpec) map[string]string {
	return map[string]string{
		insideWorkspace: x.hostWorkspace(spec),
		insideHome:      x.path(homeDir),
		"/tmp":          x.path(tmpDir),
		"/var/tmp":      x.path(varTmpDir),
	}
}

// checkCaches takes the spec of a confined sandbox.
func checkCaches(spec boxSpec, v view) error {
	for i, cache := range spec.Caches {
		if spec.Isolation.Landlock {
			return sdk.Errorf(sdk.CodeUnsupported, "a cache needs a mount, and this sandbox is confined by Landlock, which has none; use the Docker backend, or allow user namespaces and replace the sandbox")
		}
		if reason := whyNoCacheAt(cache, spec.Caches[:i], spec, v); reason != "" {
			return sdk.Errorf(sdk.CodeInvalid, "a cache cannot be at %q: %s; choose another path, such as one under ~/.cache", cache.Path, reason)
		}
	}
	return nil
}

func whyNoCacheAt(cache sdk.Cache, others []sdk.Cache, spec boxSpec, v view) string {
	target := cacheTarget(cache)
	overlaps := func(path string) bool { return contains(path, target) || contains(target, path) }
	inHome := strings.HasPrefix(cache.Path, "~/")
	switch {
	case strings.ContainsRune(cache.Path, 0) || slices.Contains(strings.Split(cache.Path, "/"), ".."):
		return `it holds ".." or a NUL`
	case strings.HasPrefix(cache.Path, "~") && !inHome:
		return `only "~/" and a name stand for a folder in the sandbox's home`
	}
	for folder := range (box{}).ownFolders(spec) {
		if contains(target, folder) {
			return "it would cover one of the sandbox's own folders: its workspace, home or temp folders"
		}
	}
	taken := slices.Clone(systemPaths)
	if !contains(insideWorkspace, target) && !contains(insideHome, target) {
		taken = append(taken, reservedPaths...)
	}
	if i := slices.IndexFunc(taken, overlaps); i >= 0 {
		return taken[i] + " is a system folder"
	}
	if i := slices.IndexFunc(v.areas, func(a area) bool { return overlaps(a.path) }); i >= 0 {
		return "it overlaps " + v.areas[i].path + ", which the sandbox gets from this machine"
	}
	if i := slices.IndexFunc(v.links, func(l link) bool { return overlaps(l.path) }); i >= 0 {
		return "it overlaps the link " + v.links[i].path + ", which the sandbox gets from this machine"
	}
	if i := slices.IndexFunc(others, func(other sdk.Cache) bool { return overlaps(cacheTarget(other)) }); i >= 0 {
		return fmt.Sprintf("it overlaps the cache at %q", others[i].Path)
	}
	for _, guard := range v.guards {
		// The contents of a pinned folder are not protected.
		if path := filepath.Join(insideWorkspace, guard.Path); contains(target, path) || guard.Kind != sdk.GuardPinned && contains(path, target) {
			return "it overlaps " + guard.Path + ", which the mounted workspace protects or excludes"
		}
	}
	if rest, inWorkspace := strings.CutPrefix(target, insideWorkspace+"/"); inWorkspace && spec.Mount != nil {
		for ; rest != "."; rest = filepath.Dir(rest) {
			if info, err := os.Lstat(filepath.Join(spec.Mount.Source, rest)); err == nil && !info.IsDir() {
				return "in the mounted workspace, " + rest + " is a file or a link"
			}
		}
	}
	return ""
}

// prepareCaches creates the caches of a stopped sandbox, and their mount points in its own
// folders. The init stage cannot do that, since it may get those folders read-only.
func (b *backend) prepareCaches(ctx context.Context, x box, spec boxSpec) error {
	if len(spec.Caches) == 0 {
		if spec.confined() && !contains(b.stateHome, string(b.caches)) {
			// The folder must exist to be hidden. If it cannot be created, there is nothing to hide.
			_ = b.caches.make()
		}
		return nil
	}
	if err := b.caches.attach(ctx, x, spec); err != nil {
		return err
	}
	for _, cache := range spec.Caches {
		for inside, outside := range x.ownFolders(spec) {
			rest, within := strings.CutPrefix(cacheTarget(cache), inside+"/")
			if !within {
				continue
			}
			if err := makeMountPoint(outside, rest, outside != spec.mountSource()); err != nil {
				return sdk.Errorf(sdk.CodeInvalid, "making the mount point for the cache at %q: %w; check %s", cache.Path, err, filepath.Join(outside, rest))
			}
		}
	}
	return nil
}

// makeMountPoint creates each element of path as a folder under base, without following links. If
// base is private to the sandbox, a file or link in the way is renamed.
func makeMountPoint(base, path string, private bool) error {
	dir, err := unix.Open(base, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	for name := range strings.SplitSeq(path, "/") {
		if err != nil {
			return err
		}
		parent := dir
		dir, err = enterFolder(parent, name, private)
		_ = unix.Close(parent)
	}
	if err != nil {
		return err
	}
	return unix.Close(dir)
}

func enterFolder(parent int, name string, private bool) (int, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	dir, err := unix.Openat(parent, name, flags, 0)
	switch {
	case private && (errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)):
		if err := unix.Renameat(parent, name, parent, name+".moved-"+rand.Text()[:6]); err != nil {
			return -1, err
		}
	case !errors.Is(err, unix.ENOENT):
		return dir, err
	}
	// Other sandboxes may be making it in the same mounted workspace.
	if err := unix.Mkdirat(parent, name, 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	if dir, err = unix.Openat(parent, name, flags, 0); err != nil || os.Geteuid() != 0 {
		return dir, err
	}
	var owner unix.Stat_t
	if err = unix.Fstat(parent, &owner); err == nil {
		err = unix.Fchown(dir, int(owner.Uid), int(owner.Gid))
	}
	if err != nil {
		return -1, errors.Join(err, unix.Close(dir))
	}
	return dir, nil
}
