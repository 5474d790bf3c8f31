package docker

import (
	"context"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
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

// mountPoints leaves out those of mounts and tmpfs that the engine can make itself, so
// that most sandboxes need no helper.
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
	points = slices.DeleteFunc(points, func(point mountPoint) bool {
		v, found := holder(point.target)
		return !found || !v.ReadOnly && (p.runsAsRoot() || path.Dir(point.target) == v.Target && v.Target != p.home)
	})
	for _, cache := range p.cacheMounts() {
		if _, found := holder(cache.Target); found {
			points = append(points, mountPoint{target: cache.Target})
		}
	}
	return points
}

// prepareVolumes opens each cache to every user, makes the mount points, and gives the user the workspace.
func (b *backend) prepareVolumes(ctx context.Context, e *engine, p blueprint) error {
	points := p.mountPoints()
	if len(p.given.Caches)+len(points)+len(p.tops(true)) == 0 && !p.claimsWorkspace() {
		return nil
	}
	if err := p.checkCaches(p.home, p.origin.Volumes); err != nil {
		return err
	}
	h := helper{reservation: reservation{ref: p.reservation.ref, name: p.reservation.name, image: p.image}, mounts: p.held()}
	for _, m := range p.volumes() {
		m.ReadOnly = false
		h.mounts = append(h.mounts, m)
	}
	wanted := subcommand.Preparation{User: p.user(), Home: p.home, Tops: p.tops(true)}
	maps.Copy(wanted.Tops, p.tops(false))
	if p.claimsWorkspace() {
		wanted.Claim = p.workspace()
	}
	for _, cache := range p.given.Caches {
		if err := e.ensureCache(ctx, cache.Key); err != nil {
			return err
		}
		b.recordUse(cache.Key)
		staged := path.Join(stagingPath, cache.Key)
		h.mounts, wanted.Open = append(h.mounts, cacheMount(cache.Key, staged)), append(wanted.Open, staged)
	}
	for _, point := range points {
		switch source, err := os.Stat(point.source); {
		case point.source != "" && (err != nil || !e.Endpoint.IsLocal()):
			// Only the engine knows whether it takes a file or a folder.
			wanted.Folders = append(wanted.Folders, path.Dir(point.target))
		case point.source != "" && !source.IsDir():
			wanted.Files = append(wanted.Files, point.target)
		default:
			wanted.Folders = append(wanted.Folders, point.target)
		}
	}
	if err := e.prepareMounts(ctx, p.reservation, h.mounts); err != nil {
		return err
	}
	// Not by copying in an archive: engines differ in the owners and modes that they unpack.
	return b.runSubcommand(ctx, e, h.withSubcommand(p.guest, p.origin, subcommand.PrepareArgs(wanted)), "preparing the caches and mount points")
}
