package docker

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/sdk"
)

// A snapshot is a volume with a copy of each of a sandbox's volumes, and a commit of its
// root. The volume is made first, with these fields as its labels. The commit is tagged
// last, which completes the snapshot.
type snapshot struct {
	id      string
	source  sdk.Ref
	serial  string // tells its commits from those of a removed one that had its id
	image   string // of the source's container, for helpers
	base    bool
	created time.Time
	dir     string // where the engine keeps the volume's files
}

func snapshotVolume(id string) string { return "sbx_" + id + "_snapshot" }

func (s snapshot) tag() string { return "sbx-snapshot:" + s.id + "." + s.serial }

func (s snapshot) labels() map[string]string {
	return map[string]string{
		labelOwner: s.source.Owner, labelRole: roleSnapshot, labelSnapshot: s.id, labelSource: s.source.ID, labelSerial: s.serial, labelImage: s.image,
		labelBase: strconv.FormatBool(s.base),
	}
}

func snapshotOf(v volume.Volume) snapshot {
	created, _ := time.Parse(time.RFC3339, v.CreatedAt) // zero says that it is unknown
	return snapshot{
		id: v.Labels[labelSnapshot], source: sdk.Ref{ID: v.Labels[labelSource], Owner: v.Labels[labelOwner]},
		serial: v.Labels[labelSerial], image: v.Labels[labelImage], base: v.Labels[labelBase] == "true", created: created, dir: v.Mountpoint,
	}
}

func (s snapshot) describe(complete bool) sdk.Snapshot {
	return sdk.Snapshot{ID: s.id, BackendID: s.tag(), Partial: !complete, CreatedAt: s.created}
}

// reserveSnapshot makes the volume, or returns the snapshot that has it, which
// may be another owner's.
func (e *engine) reserveSnapshot(ctx context.Context, want snapshot) (snapshot, error) {
	made, err := e.ownVolume(ctx, volume.CreateOptions{Name: snapshotVolume(want.id), Labels: want.labels()})
	return snapshotOf(made), e.Wrap(err, "making the snapshot's volume")
}

// findSnapshot returns nil if the owner has none.
func (e *engine) findSnapshot(ctx context.Context, id, owner string) (*snapshot, error) {
	found, err := e.VolumeInspect(ctx, snapshotVolume(id))
	if errdefs.IsNotFound(err) || err == nil && found.Labels[labelOwner] != owner {
		return nil, nil
	}
	if err != nil {
		return nil, e.Wrap(err, "looking for snapshot %s", id)
	}
	return new(snapshotOf(found)), nil
}

// rootOf is nil unless the snapshot is complete.
func (e *engine) rootOf(ctx context.Context, s snapshot) (*image.InspectResponse, error) {
	return e.localImage(ctx, s.tag(), source{})
}

func (b *backend) Snapshots(ctx context.Context, req sdk.ListRequest) (snapshots []sdk.Snapshot, err error) {
	e, err := b.engine(ctx)
	if err != nil {
		return nil, err
	}
	volumes, err := e.volumes(ctx, selector{labelOwner: req.Owner, labelRole: roleSnapshot})
	if err != nil {
		return nil, err
	}
	for _, v := range volumes {
		s := snapshotOf(*v)
		root, err := e.rootOf(ctx, s)
		if err != nil {
			return nil, err
		}
		snapshots = append(snapshots, s.describe(root != nil))
	}
	return snapshots, nil
}

func (b *backend) RemoveSnapshot(ctx context.Context, req sdk.RemoveSnapshotRequest) error {
	e, err := b.engine(ctx)
	if err != nil {
		return err
	}
	if req.Unsettled {
		// This waits for an in-flight request for the volume; see inflight.go.
		if _, err := e.reserveSnapshot(ctx, snapshot{id: req.ID, source: sdk.Ref{Owner: req.Owner}}); err != nil {
			return err
		}
	}
	s, err := e.findSnapshot(ctx, req.ID, req.Owner)
	if s != nil {
		err = e.removeSnapshot(ctx, *s, req.Unsettled)
	} else if err == nil {
		// Even without Unsettled: a retry after the engine's crash may have got a definite answer.
		err = e.removeIfUnlabelled(ctx, snapshotVolume(req.ID))
	}
	if err != nil {
		return err
	}
	return e.sweepCommits(ctx, req.Owner, "")
}

func (e *engine) removeSnapshot(ctx context.Context, s snapshot, unsettled bool) error {
	if err := e.checkNoOverlay(ctx, s); err != nil {
		return err
	}
	if unsettled && s.image != "" {
		if err := e.awaitInFlightSnapshot(ctx, s); err != nil {
			return err
		}
	}
	helpers, err := e.sandboxContainers(ctx, selector{labelOwner: s.source.Owner, labelSaving: s.id})
	if err == nil {
		err = e.removeSnapshotHelpers(ctx, helpers)
	}
	// Commits go first where they can, so that the snapshot is still listed if sbx is killed halfway.
	if err = cmp.Or(err, e.sweepCommits(ctx, s.source.Owner, s.serial)); err != nil {
		return err
	}
	for began := time.Now(); ; {
		err := e.VolumeRemove(ctx, snapshotVolume(s.id), false)
		switch {
		case errdefs.IsNotFound(err):
			return nil
		case !errdefs.IsConflict(err):
			return e.Wrap(err, "removing the snapshot's volume")
		case time.Since(began) > removalTimeout:
			return sdk.Errorf(sdk.CodeDenied, "a sandbox is still being made from snapshot %s; wait for it, or destroy it", s.id)
		}
		if err := sdk.Sleep(ctx, 20*time.Millisecond); err != nil {
			return errors.Join(errors.New("waiting for a copy of the snapshot to be made"), err)
		}
	}
}
