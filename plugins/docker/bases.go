package docker

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// The bounds on other owners' bases. Each state bounds its own, but one that was deleted, as a CI job's is, cannot.
const (
	maxForeignBases = 8
	foreignBaseAge  = 7 * 24 * time.Hour
)

// asMover changes a saver to move the workspace, which takes one mount with all the engine's
// volumes. So it runs in an empty image: nothing of the sandbox's own may have that mount.
func (e *engine) asMover(ctx context.Context, saver helper, s snapshot, copies []subcommand.FolderCopy) (_ helper, err error) {
	for i, m := range saver.mounts[1:] {
		c := &copies[i]
		from := path.Join(livePath, m.Source, path.Base(s.dir))
		if c.LeftOut != "" {
			c.LeftOut = path.Join(from, c.LeftOut[len(c.From):])
		}
		c.From, c.To = from, path.Join(livePath, snapshotVolume(s.id), path.Base(s.dir), path.Base(c.To))
		c.Move = m.Source == workspaceVolume(s.source.ID) && c.LeftOut == ""
	}
	saver.mounts = []mount.Mount{{Type: mount.TypeBind, Source: s.volumesDir(), Target: livePath, BindOptions: &mount.BindOptions{NonRecursive: true}}}
	saver.reservation.image, err = e.importEmptyImage(ctx, saver.reservation)
	return saver, err
}

// trimForeignBases ignores failures, such as a base being in use.
func (e *engine) trimForeignBases(ctx context.Context, owner string) {
	volumes, _ := e.volumes(ctx, selector{labelRole: roleSnapshot, labelBase: "true"})
	var bases []snapshot
	for _, v := range volumes {
		if v.Labels[labelOwner] != owner {
			bases = append(bases, snapshotOf(*v))
		}
	}
	slices.SortFunc(bases, func(a, b snapshot) int { return b.created.Compare(a.created) })
	for i, s := range bases {
		if i >= maxForeignBases || time.Since(s.created) > foreignBaseAge {
			_ = e.removeSnapshot(ctx, s, false)
		}
	}
}
