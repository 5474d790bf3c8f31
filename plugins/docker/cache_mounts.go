package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// stagingPath is where a helper has the caches, so that they cover nothing.
const stagingPath = ownPath + "/caches"

func cacheTarget(cache sdk.Cache, home string) string {
	if rest, inHome := strings.CutPrefix(cache.Path+"/", "~/"); inHome {
		return path.Join(home, rest)
	}
	if path.IsAbs(cache.Path) {
		return path.Clean(cache.Path)
	}
	return path.Join(workspacePath, cache.Path)
}

// sortedCaches is their one order, so that another takes no new container.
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

// checkCaches runs again once the user's home is known.
func (s spec) checkCaches(home string) error {
	for i, cache := range s.given.Caches {
		target := cacheTarget(cache, home)
		overlaps := func(other string) bool { return within(target, other) || within(other, target) }
		switch {
		case slices.Contains(strings.Split(cache.Path, "/"), ".."):
			return sdk.Errorf(sdk.CodeInvalid, `the cache's path %s has ".." in it; give a direct one`, cache.Path)
		case within(home, target) || within(workspacePath, target) || target == tempPath || slices.ContainsFunc([]string{ownPath, "/proc", "/sys", "/dev"}, overlaps):
			return sdk.Errorf(sdk.CodeInvalid, "a cache cannot be at %q, where it would cover what the sandbox needs; give it a folder of its own", cache.Path)
		case slices.ContainsFunc(s.given.Caches[:i], func(other sdk.Cache) bool { return other.Key == cache.Key || overlaps(cacheTarget(other, home)) }):
			return sdk.Errorf(sdk.CodeInvalid, "the cache at %s has the key of another, or overlaps it; keep one", cache.Path)
		case slices.ContainsFunc(s.Mounts, func(m mountSettings) bool { return overlaps(m.Target) }),
			slices.ContainsFunc(s.Tmpfs, func(t tmpfsSettings) bool { return within(t.Target, target) }):
			return sdk.Errorf(sdk.CodeInvalid, "the cache at %s overlaps a target of mounts or tmpfs; move one of them", cache.Path)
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
		mounts = append(mounts, cacheMount(cache.Key, cacheTarget(cache, p.home)))
	}
	return mounts
}

// prepareCaches opens each cache to every user, and makes the folders that lead
// to it in the sandbox's volumes. The engine would make them root's, and cannot
// make them at all in a read-only volume.
func (b *backend) prepareCaches(ctx context.Context, e *engine, p blueprint) error {
	if len(p.given.Caches) == 0 {
		return nil
	}
	if err := p.checkCaches(p.home); err != nil {
		return err
	}
	h := helper{claim: claim{ref: p.claim.ref, name: p.claim.name, image: p.image}}
	var targets []string
	for _, m := range p.volumes() {
		m.ReadOnly = false
		h.mounts = append(h.mounts, m)
	}
	for _, cache := range p.given.Caches {
		if err := e.ensureCache(ctx, cache.Key); err != nil {
			return err
		}
		b.noteUse(cache.Key)
		target := cacheTarget(cache, p.home)
		if slices.ContainsFunc(h.mounts, func(m mount.Mount) bool { return within(target, m.Target) }) {
			targets = append(targets, target)
		}
		h.mounts = append(h.mounts, cacheMount(cache.Key, path.Join(stagingPath, cache.Key)))
	}
	if e.podman {
		if err := cmp.Or(e.prepareMounts(ctx, p.claim, h.mounts), b.fillGuest(ctx, e, h.claim, p.guest)); err != nil {
			return err
		}
		h.command, h.mounts = append(p.guest.command(), guest.CheckArgs()...), append(h.mounts, p.guest.mount(p.claim, true))
	}
	return b.withHelper(ctx, e, h, func() bool { return false }, func(id string) error {
		// Podman resets a volume's owner and mode when a container first runs with it.
		if e.podman {
			if err := cmp.Or(e.ContainerStart(ctx, id, container.StartOptions{}), e.awaitExit(ctx, id)); err != nil {
				return e.failed(err, "running a helper container")
			}
		}
		return e.failed(helperFiles{e, id}.prepareCaches(ctx, p, targets), "preparing the caches")
	})
}

// helperFiles reaches the files of a helper.
type helperFiles struct {
	engine *engine
	id     string
}

func (f helperFiles) prepareCaches(ctx context.Context, p blueprint, targets []string) error {
	for _, cache := range p.given.Caches {
		if err := f.putFolder(ctx, path.Join(stagingPath, cache.Key), tar.Header{Mode: 0o777}, "/"); err != nil {
			return err
		}
	}
	if len(targets) == 0 {
		return nil
	}
	users, err := f.folderOf(ctx, p.user())
	if err != nil {
		return err
	}
	// The guest gives the user a home that is empty, which it will be no longer.
	if slices.ContainsFunc(targets, func(target string) bool { return within(target, p.home) }) {
		empty, err := f.isEmpty(ctx, p.home)
		if empty {
			err = f.putFolder(ctx, p.home, users, "/")
		}
		if err != nil {
			return err
		}
	}
	for _, target := range targets {
		if err := f.makeFolder(ctx, target, users); err != nil {
			return err
		}
	}
	return nil
}

// makeFolder makes a folder and its parents, and leaves alone those that exist.
func (f helperFiles) makeFolder(ctx context.Context, name string, like tar.Header) error {
	_, err := f.engine.ContainerStatPath(ctx, f.id, name)
	if !errdefs.IsNotFound(err) || name == "/" {
		return err
	}
	if err := f.makeFolder(ctx, path.Dir(name), like); err != nil {
		return err
	}
	return f.putFolder(ctx, path.Dir(name), like, path.Base(name))
}

// putFolder makes or changes a folder in dir. The name "/" is dir itself.
func (f helperFiles) putFolder(ctx context.Context, dir string, like tar.Header, name string) error {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	like.Typeflag, like.Name, like.ModTime = tar.TypeDir, name, time.Now()
	if err := cmp.Or(archive.WriteHeader(&like), archive.Close()); err != nil {
		return err
	}
	return f.engine.CopyToContainer(ctx, f.id, dir, &packed, container.CopyToContainerOptions{})
}

func (f helperFiles) isEmpty(ctx context.Context, dir string) (bool, error) {
	content, _, err := f.engine.CopyFromContainer(ctx, f.id, dir)
	if err != nil {
		return false, err
	}
	defer content.Close()
	archive := tar.NewReader(content)
	if _, err = archive.Next(); err == nil { // the folder itself
		_, err = archive.Next()
	}
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// folderOf describes a folder that a user can write to.
func (f helperFiles) folderOf(ctx context.Context, user string) (tar.Header, error) {
	name, group, _ := strings.Cut(cmp.Or(user, "0"), ":")
	uid, gid := name, name
	content, _, err := f.engine.CopyFromContainer(ctx, f.id, "/etc/passwd")
	if err == nil {
		defer content.Close()
		archive := tar.NewReader(content)
		_, _ = archive.Next() // if it fails, so does the read
		var passwd []byte
		passwd, err = io.ReadAll(io.LimitReader(archive, 4<<20))
		for line := range strings.Lines(string(passwd)) {
			if row := strings.Split(line, ":"); len(row) > 3 && (row[0] == name || row[2] == name) {
				uid, gid = row[2], row[3]
				break
			}
		}
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return tar.Header{}, err
	}
	folder := tar.Header{Mode: 0o755}
	folder.Uid, _ = strconv.Atoi(uid) // the guest refuses a user that the image lacks
	if folder.Gid, err = strconv.Atoi(group); err != nil {
		folder.Gid, _ = strconv.Atoi(gid)
	}
	// Podman gives root whatever is copied in.
	if f.engine.podman && folder.Uid != 0 {
		folder.Mode = 0o777
	}
	return folder, nil
}
