package docker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Update changes limits in place where it can. Otherwise it stops the
// container, commits it, makes the next generation from that image over the
// same volumes, and only then removes the old one. At every moment the latest
// generation has all the files, so a repeated Update starts from there.
func (b *backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	e, want, err := b.admit(ctx, req.Spec)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	// It looks again after a rebuild, since a request that was cut off may have
	// made that generation first, to another spec.
	for rebuilds := 0; ; rebuilds++ {
		_, x, err := b.find(ctx, req.Ref)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		details, err := e.details(ctx, x)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		sameLimits := limitsOf(details.HostConfig.Resources) == limitsOf(resources(want.policy.Limits))
		if e.podman { // which fills in limits of its own
			sameLimits = x.labels[labelLimits] == digestOf(want.policy.Limits)
		}
		switch sameShape := x.labels[labelShape] == want.shape(); {
		case sameShape && sameLimits:
		case sameShape && !e.podman && e.canChange(limitsOf(details.HostConfig.Resources), want.policy.Limits):
			if _, err := e.ContainerUpdate(ctx, x.id, container.UpdateConfig{Resources: resources(want.policy.Limits)}); err != nil {
				return sdk.Sandbox{}, e.failed(err, "changing the container's limits")
			}
		case rebuilds > 1:
			return sdk.Sandbox{}, fmt.Errorf("the engine did not give container %.12s the limits that were asked for", x.id)
		default:
			if err := b.rebuild(ctx, e, x, details, want); err != nil {
				return sdk.Sandbox{}, err
			}
			continue
		}
		sandbox, err := b.start(ctx, e, x)
		if err != nil {
			return sandbox, err
		}
		return sandbox, e.removeSuperseded(ctx, req.Ref)
	}
}

func (b *backend) rebuild(ctx context.Context, e *engine, old box, details container.InspectResponse, want spec) (err error) {
	p := blueprint{spec: want, previous: old, generation: old.generation() + 1, image: details.Image}
	p.claim = claim{ref: old.ref(), name: old.labels[labelName], image: details.Image}
	if p.origin, err = old.origin(); err != nil {
		return err
	}
	if p.guest, err = e.guest(ctx); err != nil {
		return err
	}
	if err := e.stop(ctx, old); err != nil {
		return err
	}
	if !details.HostConfig.ReadonlyRootfs {
		if p.image, err = e.commit(ctx, old); err != nil {
			return err
		}
	}
	// A volume that an earlier attempt made has the files of that time.
	volumes, err := e.VolumeList(ctx, volume.ListOptions{Filters: labelled(labelID, p.claim.ref.ID, labelOwner, p.claim.ref.Owner)})
	if err != nil {
		return e.failed(err, "listing volumes")
	}
	for _, v := range volumes.Volumes {
		if !old.hasVolume(v.Name) {
			_ = e.VolumeRemove(ctx, v.Name, false) // refused if that attempt's container has landed after all
		}
	}
	_, err = b.launch(ctx, e, p)
	return err
}

func (e *engine) commit(ctx context.Context, x box) (image string, err error) {
	// The image inherits the container's other labels. Podman insists on a Config.
	committed, err := e.ContainerCommit(ctx, x.id, container.CommitOptions{
		Config: &container.Config{}, Changes: []string{"LABEL " + labelRole + "=" + roleRoot},
	})
	return committed.ID, e.failed(err, "saving the container's files")
}

// removeSuperseded removes the containers and commits that a running sandbox no
// longer needs.
func (e *engine) removeSuperseded(ctx context.Context, ref sdk.Ref) error {
	found, err := e.partsOf(ctx, ref)
	if err != nil || len(found.boxes) == 0 {
		return cmp.Or(err, notFound(ref.ID))
	}
	for _, x := range found.boxes[1:] {
		if err := e.removeContainer(ctx, x.id); err != nil {
			return err
		}
	}
	for _, id := range found.images {
		_ = e.removeImage(ctx, id) // refused for those that the container rests on
	}
	return nil
}
