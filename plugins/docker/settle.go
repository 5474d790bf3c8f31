package docker

import (
	"context"
	"maps"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/sbx-provisioner/sbx/sdk"
)

// The engine carries out a request that was cut off to its end, but lets only one
// have a name. So asking for the same name either waits for it or shuts it out.

// occupy gives a helper the name, unless an earlier request takes it first, and
// returns whichever has it. If the image is gone, that request has failed as
// well, and there is none.
func (h helper) occupy(ctx context.Context, e *engine, name string) (id string, err error) {
	if id, err = h.create(ctx, e, name); errdefs.IsNotFound(err) {
		return "", nil
	}
	return id, e.Wrap(err, "settling an earlier request for %s", name)
}

// settle returns once no request that was cut off can still make part of a sandbox.
func (e *engine) settle(ctx context.Context, ref sdk.Ref) error {
	found, err := e.partsOf(ctx, ref)
	if err != nil {
		return err
	}
	c, err := e.stake(ctx, claim{ref: ref})
	if err != nil || c.image == "" {
		return err // without a claim, no container was asked for
	}
	generation := 0
	if len(found.boxes) > 0 && found.boxes[0].isSandbox() {
		latest := found.boxes[0]
		generation = latest.generation()
		// A commit has no name, but a second one ends after the first.
		if latest.state == container.StateExited {
			_, _ = e.commit(ctx, latest) // a full disk must not stop a destroy
		}
	}
	return e.occupyNames(ctx, c, generation+1)
}

// occupyNames takes the names that making a generation asks for.
func (e *engine) occupyNames(ctx context.Context, c claim, generation int) error {
	for _, name := range []string{c.helperName(), c.containerName(generation)} {
		if _, err := (helper{claim: c}).occupy(ctx, e, name); err != nil {
			return err
		}
	}
	return nil
}

// settleServices does as settle does, for each service that has a volume and
// no container. It reports whether there was one.
func (e *engine) settleServices(ctx context.Context, found parts) (settled bool, err error) {
	if found.claim == nil || found.claim.image == "" {
		return false, nil
	}
	for _, name := range slices.Compact(slices.Sorted(maps.Values(found.serviceVolumes))) {
		if slices.ContainsFunc(found.services, func(x box) bool { return x.labels[labelService] == name }) {
			continue
		}
		if _, err := (helper{claim: *found.claim}).occupy(ctx, e, found.claim.serviceName(name)); err != nil {
			return false, err
		}
		settled = true
	}
	return settled, nil
}

// settleSnapshot does as settle does, for a snapshot.
func (e *engine) settleSnapshot(ctx context.Context, s snapshot) error {
	savers, err := e.boxes(ctx, selector{labelOwner: s.source.Owner, labelSaving: s.id})
	if err != nil {
		return err
	}
	boxes, err := e.boxes(ctx, selector{labelID: s.source.ID, labelOwner: s.source.Owner, labelRole: roleSandbox})
	if err != nil {
		return err
	}
	root, err := e.rootOf(ctx, s)
	if err != nil {
		return err
	}
	for _, x := range slices.Concat(boxes, savers) {
		// The tag comes after every commit.
		if root == nil && (x.isSandbox() || x.labels[labelSerial] == s.serial && x.state == container.StateExited) {
			_, _ = e.commitSnapshot(ctx, x.id, s, nil) // a full disk must not stop a removal
		}
	}
	if err := e.dismiss(ctx, savers); err != nil {
		return err
	}
	if _, err := s.helper(s.image).occupy(ctx, e, s.saverName()); err != nil {
		return err
	}
	scrubber, err := s.helper(s.image).occupy(ctx, e, s.scrubberName())
	if err != nil || scrubber == "" {
		return err
	}
	return e.removeContainer(ctx, scrubber)
}
