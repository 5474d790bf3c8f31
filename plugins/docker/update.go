package docker

import (
	"context"
	"fmt"
	"slices"

	"github.com/docker/docker/api/types/container"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// Update changes limits in place where it can. Otherwise it stops the
// container, commits it, makes the next generation from that image over the
// same volumes, and only then removes the old one. At every moment the latest
// generation has all the files, so a repeated Update starts from there.
func (b *backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	e, want, err := b.validate(ctx, req.Spec)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	if err := b.awaitInFlightUpdate(ctx, req.Ref); err != nil {
		return sdk.Sandbox{}, err
	}
	// A rebuild is checked like any other container, since it may be another update's.
	for rebuilds := 0; ; rebuilds++ {
		_, x, err := b.find(ctx, req.Ref)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		details, err := e.details(ctx, x)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		if hasExpired(details.State) {
			return sdk.Sandbox{}, errExpired(x)
		}
		sameFolder := x.labels[labelMount] == want.mountSource()
		if !sameFolder && !hostfs.Moved(x.labels[labelMount], want.mountSource()) || x.workspace() != want.workspace() {
			return sdk.Sandbox{}, sdk.Errorf(sdk.CodeInvalid, "an update cannot change which folder the workspace is; replace the sandbox")
		}
		if err := b.renewGuards(ctx, e, x, want.mount); err != nil {
			return sdk.Sandbox{}, err
		}
		sameLimits := limitsOf(details.HostConfig.Resources) == limitsOf(resources(want.policy.Limits))
		if e.Podman { // which fills in limits of its own
			sameLimits = x.labels[labelLimits] == digestOf(want.policy.Limits)
		}
		switch sameShape := sameFolder && x.labels[labelShape] == want.shape(); {
		case sameShape && sameLimits:
		case sameShape && !e.Podman && e.canChange(limitsOf(details.HostConfig.Resources), want.policy.Limits):
			// First, since only the sandbox's own limits show that this is done.
			if err := e.limitServices(ctx, req.Ref, want.policy.Limits); err != nil {
				return sdk.Sandbox{}, err
			}
			if err := e.limit(ctx, x.id, "the sandbox", want.policy.Limits); err != nil {
				return sdk.Sandbox{}, err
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
		if err == nil {
			sandbox.Notes, err = b.setNames(ctx, x, want.names(), req.Ref.Notes)
		}
		if err != nil {
			return sandbox, err
		}
		return sandbox, e.removeSuperseded(ctx, x)
	}
}

// limit changes a container's limits in place. One that is gone needs none.
func (e *engine) limit(ctx context.Context, id, what string, limits sdk.Limits) error {
	switch _, err := e.ContainerUpdate(ctx, id, container.UpdateConfig{Resources: resources(limits)}); {
	case dockerclient.IsContainerGone(err):
		return nil
	case dockerclient.IsMemoryInUse(err):
		return sdk.Errorf(sdk.CodeInvalid, "%s uses more memory than the new limits.memory; free some, or run `sbx stop` first", what)
	default:
		return e.Wrap(err, "changing the limits of %s", what)
	}
}

// awaitInFlightUpdate waits for an interrupted request for the next generation. That
// container would otherwise supersede the one that this update leaves running.
func (b *backend) awaitInFlightUpdate(ctx context.Context, ref sdk.Ref) error {
	e, x, err := b.find(ctx, ref)
	if err != nil || x.state == container.StateRunning {
		return err
	}
	details, err := e.details(ctx, x)
	if err != nil {
		return err
	}
	return e.takeNames(ctx, x.reservation(details.Image), x.generation()+1)
}

func (b *backend) rebuild(ctx context.Context, e *engine, old containerInfo, details container.InspectResponse, want spec) (err error) {
	p := blueprint{spec: want, reservation: old.reservation(details.Image), previous: old, generation: old.generation() + 1, image: details.Image, created: old.created()}
	p.hostPorts, p.masked = old.hostPorts(), details.HostConfig.MaskedPaths
	if p.origin, err = old.origin(); err != nil {
		return err
	}
	if p.guest, err = e.guest(ctx); err != nil {
		return err
	}
	if err := e.stop(ctx, old); err != nil {
		return err
	}
	b.recordUse(cacheKeys([]containerInfo{old})...)
	if !details.HostConfig.ReadonlyRootfs {
		if p.image, err = e.commit(ctx, old); err != nil {
			return err
		}
	}
	// A volume that an earlier attempt made has the files of that time.
	found, err := e.partsOf(ctx, old.ref())
	if err != nil {
		return err
	}
	for _, name := range found.volumes {
		if !old.hasVolume(name) {
			_ = e.VolumeRemove(ctx, name, false) // refused if that attempt's container was created after all
		}
	}
	_, err = b.launch(ctx, e, p)
	return err
}

func (e *engine) commit(ctx context.Context, x containerInfo, changes ...string) (image string, err error) {
	// The image inherits the container's other labels. Podman insists on a Config.
	committed, err := e.ContainerCommit(ctx, x.id, container.CommitOptions{
		Config: &container.Config{}, Changes: append(changes, "LABEL "+labelRole+"="+roleRoot),
	})
	return committed.ID, e.Wrap(err, "saving the container's files")
}

// removeSuperseded removes the containers and commits that a running sandbox no
// longer needs.
func (e *engine) removeSuperseded(ctx context.Context, current containerInfo) error {
	found, err := e.partsOf(ctx, current.ref())
	if err != nil {
		return err
	}
	for _, x := range found.containers {
		if x.generation() >= current.generation() {
			continue
		}
		if err := e.removeContainer(ctx, x.id); err != nil {
			return err
		}
	}
	for _, id := range slices.Concat(found.images, found.pinned) {
		_ = e.removeImage(ctx, id) // refused for those that the container is based on
	}
	return nil
}
