package docker

import (
	"cmp"
	"context"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"path"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// labelEncoding is for a value in a commit's changes, whose quoting the engines
// read differently.
var labelEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

func noSnapshot(id string) error {
	return sdk.Errorf(sdk.CodeNotFound, "the engine has no complete snapshot %s", id)
}

// startFromSnapshot bases a blueprint on a snapshot. The snapshot takes the place of a
// previous container, so a path that was a volume stays one at any level.
func (e *engine) startFromSnapshot(ctx context.Context, p *blueprint, req sdk.CreateRequest) error {
	ref, id := req.Ref, req.Snapshot
	if p.mount != nil {
		return sdk.Errorf(sdk.CodeInvalid, "a sandbox whose workspace is mounted cannot start from a snapshot; copy the workspace instead")
	}
	s, err := e.findSnapshot(ctx, id, ref.Owner)
	if s == nil {
		return cmp.Or(err, noSnapshot(id))
	}
	root, err := e.rootOf(ctx, *s)
	if root == nil || root.Config == nil {
		return cmp.Or(err, noSnapshot(id))
	}
	p.image, p.previous = root.ID, containerInfo{id: root.ID, labels: root.Config.Labels}
	if saved := p.previous.workspace(); saved != p.workspace() {
		return sdk.Errorf(sdk.CodeInvalid, "snapshot %s has its workspace at %s, and a copy cannot move it", id, saved)
	}
	var folders []string
	encoded, err := labelEncoding.DecodeString(root.Config.Labels[labelFolders])
	if err = cmp.Or(err, json.Unmarshal(encoded, &folders)); err != nil {
		return fmt.Errorf("reading the label %s of snapshot %s: %w", labelFolders, id, err)
	}
	for _, target := range folders {
		p.previous.mounts = append(p.previous.mounts, container.MountPoint{Name: volumeAt(ref.ID, target, p.workspace())})
	}
	if req.ShortLived {
		if p.overlays = e.overlaysOn(ctx, *s, root.Config.Labels[labelLayout], p.spec); p.overlays != nil {
			p.masked = p.overlays.Masked
		}
	}
	p.origin, err = p.previous.origin()
	return err
}

// restore fills a copy's volumes before it has a container, so that a sandbox
// that can be found has all its files.
func (b *backend) restore(ctx context.Context, e *engine, p blueprint) (err error) {
	if err := b.provideGuest(ctx, e, p.reservation, p.guest); err != nil {
		return err
	}
	if p.home, err = b.homeFor(ctx, e, p); err != nil {
		return err
	}
	h := helper{reservation: p.reservation}
	var copies []subcommand.FolderCopy
	for _, m := range p.volumes() {
		if p.overlays.fills(m.Target) {
			continue
		}
		c := subcommand.FolderCopy{From: path.Join(savedPath, digestOf(m.Target)), To: path.Join(livePath, digestOf(m.Target))}
		// It was in the root. Docker would fill it from there too, but lose its folders' times.
		if !p.previous.hasVolume(m.Source) {
			c.From, c.Optional = m.Target, true
		}
		m.Target, m.ReadOnly = c.To, false
		copies, h.mounts = append(copies, c), append(h.mounts, m)
	}
	if len(copies) == 0 {
		return nil
	}
	if err := e.prepareMounts(ctx, p.reservation, h.mounts); err != nil {
		return err
	}
	h.mounts = append([]mount.Mount{plainVolume(snapshotVolume(p.reservation.snapshot), savedPath, true)}, h.mounts...)
	if err = b.runSubcommand(ctx, e, h.withSubcommand(p.guest, p.origin, subcommand.CopyArgs(copies)), "copying the snapshot's volumes"); err == nil {
		return nil
	}
	// If it has just been removed, the engine has made an empty volume in its place.
	_ = e.removeIfUnlabelled(ctx, snapshotVolume(p.reservation.snapshot)) // err matters more
	if s, findErr := e.findSnapshot(ctx, p.reservation.snapshot, p.reservation.ref.Owner); s == nil && findErr == nil {
		return noSnapshot(p.reservation.snapshot)
	}
	return err
}
