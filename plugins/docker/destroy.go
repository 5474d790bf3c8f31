package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

// removalTimeout is how long Destroy retries a removal, which can lose a race with another
// removal or with an unmount.
const removalTimeout = 20 * time.Second

// parts is all that the engine holds for one sandbox.
type parts struct {
	containers  []containerInfo // the latest first
	images      []string        // the latest first
	pinned      []string        // instead of images, if a snapshot may be based on them
	volumes     []string        // except the workspace
	reservation *reservation    // if the workspace is there

	services       []containerInfo
	serviceVolumes map[string]string // the service of each
}

func (p parts) none() bool {
	return len(p.containers)+len(p.images)+len(p.volumes)+len(p.services)+len(p.serviceVolumes) == 0 && p.reservation == nil
}

// partsOf is [sdk.CodeDenied] if another owner holds the id.
func (e *engine) partsOf(ctx context.Context, ref sdk.Ref) (found parts, err error) {
	var group errgroup.Group
	withID, commits := selector{labelID: ref.ID}, selector{labelID: ref.ID, labelOwner: ref.Owner, labelRole: roleRoot}
	found.serviceVolumes = map[string]string{}
	group.Go(func() (err error) {
		found.services, err = e.services(ctx, servicesOf(ref))
		return err
	})
	group.Go(func() (err error) {
		found.containers, err = e.sandboxContainers(ctx, withID)
		for _, x := range found.containers {
			err = cmp.Or(err, checkOwner(ref, x.labels))
		}
		return err
	})
	group.Go(func() error {
		listed, err := e.volumes(ctx, withID)
		for _, v := range listed {
			if err = cmp.Or(err, checkOwner(ref, v.Labels)); v.Name == workspaceVolume(ref.ID) {
				found.reservation = new(reservationOf(ref, v.Labels))
			} else if v.Labels[labelRole] == roleService {
				found.serviceVolumes[v.Name] = v.Labels[labelService]
			} else {
				found.volumes = append(found.volumes, v.Name)
			}
		}
		return err
	})
	group.Go(func() error {
		listed, err := e.images(ctx, commits)
		slices.SortFunc(listed, func(a, b image.Summary) int {
			return cmp.Compare(containerInfo{labels: b.Labels}.generation(), containerInfo{labels: a.Labels}.generation())
		})
		for _, summary := range listed {
			found.images = append(found.images, summary.ID)
		}
		if len(listed) == 0 {
			return err
		}
		saved, err := e.images(ctx, selector{labelSource: ref.ID, labelOwner: ref.Owner, labelRole: roleSnapshot})
		if len(saved) > 0 {
			found.images, found.pinned = nil, found.images
		}
		return err
	})
	var unlabelled []string
	group.Go(func() (err error) {
		unlabelled, err = e.unlabelled(ctx, ref.ID)
		return err
	})
	err = group.Wait()
	found.volumes = append(found.volumes, unlabelled...)
	return found, err
}

func (b *backend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	e, err := b.engine(ctx)
	if err != nil {
		return err
	}
	if req.Unsettled {
		if err := e.awaitInFlight(ctx, req.Ref); err != nil {
			return err
		}
	}
	defer b.relays.Forget(req.Ref)
	var removeErr error
	for began, round := time.Now(), 0; ; round++ {
		found, err := e.partsOf(ctx, req.Ref)
		switch {
		case err != nil:
			return err
		case found.none():
			return b.hostDirOf(req.Ref).remove()
		case round > 1 && time.Since(began) > removalTimeout:
			return cmp.Or(removeErr, errors.New("the engine still lists parts of the sandbox that it has removed; try again"))
		}
		if removeErr = b.removeParts(ctx, e, req.Ref, found); sdk.CodeOf(removeErr) == sdk.CodeUnavailable {
			return removeErr
		}
		if removeErr != nil || round > 0 {
			if err := sdk.Sleep(ctx, min(time.Second, 5*time.Millisecond+time.Since(began)/8)); err != nil {
				return errors.Join(removeErr, err)
			}
		}
	}
}

// removeParts removes the reservation last, so that the id stays reserved if sbx is killed halfway.
func (b *backend) removeParts(ctx context.Context, e *engine, ref sdk.Ref, found parts) error {
	awaited, err := e.awaitInFlightServices(ctx, found)
	if awaited {
		found, err = e.partsOf(ctx, ref)
	}
	if err != nil {
		return err
	}
	b.recordUse(cacheKeys(found.containers)...)
	found.volumes = slices.AppendSeq(found.volumes, maps.Keys(found.serviceVolumes))
	dir := b.hostDirOf(ref)
	if len(found.containers) > 0 && (found.containers[0].state == container.StateCreated || found.containers[0].state == container.StateExited) {
		if orphan, err := dir.dial(); err == nil {
			endOrphanedGuest(ctx, orphan)
		}
	}
	// Services go first: Podman keeps a container whose namespaces another has.
	for _, x := range slices.Backward(slices.Concat(found.containers, found.services)) {
		if err := e.removeContainer(ctx, x.id); err != nil {
			return err
		}
	}
	err = dir.remove()
	if errors.Is(err, fs.ErrPermission) && found.reservation != nil {
		err = cmp.Or(b.emptyAsRoot(ctx, e, *found.reservation, string(dir)), dir.remove())
	}
	if err != nil {
		return fmt.Errorf("removing the folder of the sandbox's socket: %w", err)
	}
	for _, id := range found.images {
		if err := e.removeImage(ctx, id); err != nil {
			return err
		}
	}
	for _, id := range found.pinned {
		_ = e.removeImage(ctx, id) // if the engine refuses, it is removed with the snapshot
	}
	if found.reservation != nil {
		// Its container may have kept a removed snapshot's commit, or given one to a request that ended late.
		if err := e.sweepCommits(ctx, ref.Owner, ""); err != nil {
			return err
		}
		found.volumes = append(found.volumes, workspaceVolume(ref.ID))
	}
	for _, name := range found.volumes {
		if err := e.VolumeRemove(ctx, name, false); err != nil && !errdefs.IsNotFound(err) {
			return e.Wrap(err, "removing the volume %s", name)
		}
	}
	return nil
}

// removeContainer also removes the anonymous volumes that an image gives a helper.
func (e *engine) removeContainer(ctx context.Context, id string) error {
	for began := time.Now(); ; {
		err := e.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
		if dockerclient.IsContainerGone(err) {
			return nil
		}
		if !dockerclient.IsRemovalBusy(err) || time.Since(began) > removalTimeout {
			return e.Wrap(err, "removing container %.12s", id)
		}
		if err := sdk.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

// removeImage leaves a commit's parent, which may be the user's image.
func (e *engine) removeImage(ctx context.Context, id string) error {
	_, err := e.ImageRemove(ctx, id, image.RemoveOptions{})
	if errdefs.IsNotFound(err) {
		return nil
	}
	return e.Wrap(err, "removing the sandbox's image %.19s", id)
}
