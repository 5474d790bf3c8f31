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

// removalPatience is how long Destroy keeps at something that will not go. A
// removal can lose a race with another, or with an unmount.
const removalPatience = 20 * time.Second

// parts is all that the engine holds for one sandbox.
type parts struct {
	boxes   []box    // the latest first
	images  []string // the latest first
	pinned  []string // instead of images, if a snapshot may rest on them
	volumes []string // but for the workspace
	claim   *claim   // if the workspace is there

	services       []box
	serviceVolumes map[string]string // the service of each
}

func (p parts) none() bool {
	return len(p.boxes)+len(p.images)+len(p.volumes)+len(p.services)+len(p.serviceVolumes) == 0 && p.claim == nil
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
		found.boxes, err = e.boxes(ctx, withID)
		for _, x := range found.boxes {
			err = cmp.Or(err, checkOwner(ref, x.labels))
		}
		return err
	})
	group.Go(func() error {
		listed, err := e.volumes(ctx, withID)
		for _, v := range listed {
			if err = cmp.Or(err, checkOwner(ref, v.Labels)); v.Name == workspaceVolume(ref.ID) {
				found.claim = new(claimOf(ref, v.Labels))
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
			return cmp.Compare(box{labels: b.Labels}.generation(), box{labels: a.Labels}.generation())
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
		if err := e.settle(ctx, req.Ref); err != nil {
			return err
		}
	}
	defer b.relays.forget(req.Ref)
	var refusal error
	for began, round := time.Now(), 0; ; round++ {
		found, err := e.partsOf(ctx, req.Ref)
		switch {
		case err != nil:
			return err
		case found.none():
			return b.socketsOf(req.Ref).remove()
		case round > 1 && time.Since(began) > removalPatience:
			return cmp.Or(refusal, errors.New("the engine still lists parts of the sandbox that it has removed; try again"))
		}
		if refusal = b.removeParts(ctx, e, req.Ref, found); sdk.CodeOf(refusal) == sdk.CodeUnavailable {
			return refusal
		}
		if refusal != nil || round > 0 {
			if err := sdk.Sleep(ctx, min(time.Second, 5*time.Millisecond+time.Since(began)/8)); err != nil {
				return errors.Join(refusal, err)
			}
		}
	}
}

// removeParts removes the claim last, so that what a kill leaves is still held.
func (b *backend) removeParts(ctx context.Context, e *engine, ref sdk.Ref, found parts) error {
	settled, err := e.settleServices(ctx, found)
	if settled {
		found, err = e.partsOf(ctx, ref)
	}
	if err != nil {
		return err
	}
	b.noteUse(cacheKeys(found.boxes)...)
	found.volumes = slices.AppendSeq(found.volumes, maps.Keys(found.serviceVolumes))
	sockets := b.socketsOf(ref)
	if len(found.boxes) > 0 && (found.boxes[0].state == container.StateCreated || found.boxes[0].state == container.StateExited) {
		if stray, err := sockets.dial(); err == nil {
			endStray(ctx, stray)
		}
	}
	// Services go first: Podman keeps a container whose namespaces another has.
	for _, x := range slices.Backward(slices.Concat(found.boxes, found.services)) {
		if err := e.removeContainer(ctx, x.id); err != nil {
			return err
		}
	}
	err = sockets.remove()
	if errors.Is(err, fs.ErrPermission) && found.claim != nil {
		err = cmp.Or(b.emptyAsRoot(ctx, e, *found.claim, string(sockets)), sockets.remove())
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
		_ = e.removeImage(ctx, id) // what is refused goes with the snapshot
	}
	if found.claim != nil && found.claim.snapshot != "" {
		if err := e.sweep(ctx, ref.Owner, ""); err != nil {
			return err
		}
	}
	if found.claim != nil {
		found.volumes = append(found.volumes, workspaceVolume(ref.ID))
	}
	for _, name := range found.volumes {
		if err := e.VolumeRemove(ctx, name, false); err != nil && !errdefs.IsNotFound(err) {
			return e.Wrap(err, "removing the volume %s", name)
		}
	}
	return nil
}

// removeContainer takes along the anonymous volumes that an image gives a helper.
func (e *engine) removeContainer(ctx context.Context, id string) error {
	for began := time.Now(); ; {
		err := e.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
		if dockerclient.IsContainerGone(err) {
			return nil
		}
		if !dockerclient.IsRemovalBusy(err) || time.Since(began) > removalPatience {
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
