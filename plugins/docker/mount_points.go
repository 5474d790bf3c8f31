package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// stagingPath is where a helper has the caches, so that they cover nothing.
const stagingPath = ownPath + "/caches"

// A mountPoint is a target that lies in one of the sandbox's volumes. The engine
// would make it and its parents root's, and cannot make them at all in a volume
// that is read-only.
type mountPoint struct {
	target string
	source string // on the engine's machine, if it is a bind
}

// mountPoints leaves out those of mounts and tmpfs that the engine makes well
// enough, which spares most sandboxes a helper.
func (p blueprint) mountPoints() (points []mountPoint) {
	volumes := p.volumes()
	holder := func(target string) (deepest mount.Mount, found bool) {
		for _, m := range volumes {
			if within(target, m.Target) && len(m.Target) > len(deepest.Target) {
				deepest, found = m, true
			}
		}
		return deepest, found
	}
	for _, m := range p.Mounts {
		points = append(points, mountPoint{target: m.Target, source: m.Source})
	}
	for _, t := range p.Tmpfs {
		points = append(points, mountPoint{target: t.Target})
	}
	name, _, _ := strings.Cut(p.user(), ":")
	isRoot := name == "" || name == "0" || name == "root"
	points = slices.DeleteFunc(points, func(point mountPoint) bool {
		v, found := holder(point.target)
		return !found || !v.ReadOnly && (isRoot || path.Dir(point.target) == v.Target && v.Target != p.home)
	})
	for _, cache := range p.cacheMounts() {
		if _, found := holder(cache.Target); found {
			points = append(points, mountPoint{target: cache.Target})
		}
	}
	return points
}

// prepareVolumes opens each cache to every user, and makes the mount points.
func (b *backend) prepareVolumes(ctx context.Context, e *engine, p blueprint) error {
	points := p.mountPoints()
	if len(p.given.Caches)+len(points) == 0 {
		return nil
	}
	if err := p.checkCaches(p.home, p.origin.Volumes); err != nil {
		return err
	}
	h := helper{claim: claim{ref: p.claim.ref, name: p.claim.name, image: p.image}}
	for _, m := range p.volumes() {
		m.ReadOnly = false
		h.mounts = append(h.mounts, m)
	}
	for _, cache := range p.given.Caches {
		if err := e.ensureCache(ctx, cache.Key); err != nil {
			return err
		}
		b.noteUse(cache.Key)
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
		return e.failed(helperFiles{e, id}.prepareVolumes(ctx, p, points), "preparing the caches and mount points")
	})
}

// helperFiles reaches the files of a helper.
type helperFiles struct {
	engine *engine
	id     string
}

func (f helperFiles) prepareVolumes(ctx context.Context, p blueprint, points []mountPoint) error {
	for _, cache := range p.given.Caches {
		if err := f.put(ctx, path.Join(stagingPath, cache.Key), tar.Header{Typeflag: tar.TypeDir, Mode: 0o777}, "/"); err != nil {
			return err
		}
	}
	if len(points) == 0 {
		return nil
	}
	users, err := f.folderOf(ctx, p.user())
	if err != nil {
		return err
	}
	// The guest gives the user a home that is empty, which it will be no longer.
	if p.home != "" && slices.ContainsFunc(points, func(point mountPoint) bool { return within(point.target, p.home) }) {
		empty, err := f.isEmpty(ctx, p.home)
		if empty {
			err = f.put(ctx, p.home, users, "/")
		}
		if err != nil {
			return err
		}
	}
	for _, point := range points {
		if err := f.makePoint(ctx, point, users); err != nil {
			return err
		}
	}
	return nil
}

func (f helperFiles) makePoint(ctx context.Context, point mountPoint, users tar.Header) error {
	if err := f.ensure(ctx, path.Dir(point.target), users); err != nil {
		return err
	}
	like := users
	switch source, err := os.Stat(point.source); {
	case point.source == "":
	case err != nil || !f.engine.endpoint.isLocal():
		return nil // only the engine knows whether it takes a file or a folder
	case !source.IsDir():
		like.Typeflag, like.Mode = tar.TypeReg, users.Mode&0o666
	}
	return f.ensure(ctx, point.target, like)
}

// ensure makes an entry and its parents, and leaves alone those that exist.
func (f helperFiles) ensure(ctx context.Context, name string, like tar.Header) error {
	_, err := f.engine.ContainerStatPath(ctx, f.id, name)
	if !errdefs.IsNotFound(err) || name == "/" {
		return err
	}
	if err := f.ensure(ctx, path.Dir(name), like); err != nil {
		return err
	}
	return f.put(ctx, path.Dir(name), like, path.Base(name))
}

// put makes or changes a folder or an empty file in dir. The name "/" is dir itself.
func (f helperFiles) put(ctx context.Context, dir string, like tar.Header, name string) error {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	like.Name, like.ModTime = name, time.Now()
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
	folder := tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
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
