package docker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

// The engine finishes a request even after its client has gone, but names are unique. So
// creating something with the same name either waits for an in-flight request, or makes
// that request fail.

// takeName creates a helper with the name, unless an earlier request takes it first.
// If the image is gone, that request has failed as well.
func (h helper) takeName(ctx context.Context, e *engine, name string) error {
	if _, err := h.create(ctx, e, name); !errdefs.IsNotFound(err) {
		return e.Wrap(err, "waiting for an earlier request for %s", name)
	}
	return nil
}

// listCreated lists containers, and waits until the engine has finished creating them if they
// are one sandbox's. Docker 20.10 lists a container while it fills its volumes from the image,
// but until then answers "no such container" to every request for it.
func (e *engine) listCreated(ctx context.Context, selected selector) ([]container.Summary, error) {
	unfinished := func(c container.Summary) bool {
		if c.State != container.StateCreated {
			return false
		}
		_, err := e.ContainerInspect(ctx, c.ID)
		return dockerclient.IsContainerGone(err)
	}
	for began := time.Now(); ; {
		listed, err := dockerclient.List(ctx, e.ContainerList, container.ListOptions{All: true, Filters: selected.filters()})
		if err != nil || selected[labelID] == "" || !slices.ContainsFunc(listed, unfinished) {
			return listed, err
		}
		if time.Since(began) > startTimeout {
			return nil, fmt.Errorf("the engine is still creating a container for sandbox %s; try again", selected[labelID])
		}
		if err := sdk.Sleep(ctx, 20*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// commitGrace is for a busy engine, which can end two commits in either order.
const commitGrace = 2 * time.Second

// awaitCommit waits for the image of an interrupted commit, which has no name to take. Nothing
// shows whether one was requested, so repeating it tells how long it is worth waiting.
// An image that comes later still is left to sweepCommits.
func (e *engine) awaitCommit(ctx context.Context, commits selector, repeat func() (string, error)) error {
	began := time.Now()
	repeated, _ := repeat() // a full disk must not stop a removal
	deadline := time.Now().Add(time.Since(began) + commitGrace)
	for {
		listed, err := e.images(ctx, commits)
		if err != nil || time.Now().After(deadline) || slices.ContainsFunc(listed, func(i image.Summary) bool { return i.ID != repeated }) {
			return err
		}
		if err := sdk.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// awaitInFlight returns once no interrupted request can still make part of a sandbox.
func (e *engine) awaitInFlight(ctx context.Context, ref sdk.Ref) error {
	found, err := e.partsOf(ctx, ref)
	if err != nil {
		return err
	}
	res, err := e.reserve(ctx, reservation{ref: ref}, nil)
	if err != nil || res.image == "" {
		return err // without a reservation, no container was asked for
	}
	generation := 0
	if len(found.containers) > 0 && found.containers[0].isSandbox() {
		latest := found.containers[0]
		generation = latest.generation()
		if latest.state == container.StateExited {
			commits := selector{labelID: ref.ID, labelOwner: ref.Owner, labelRole: roleRoot, labelGeneration: latest.labels[labelGeneration]}
			if err := e.awaitCommit(ctx, commits, func() (string, error) { return e.commit(ctx, latest) }); err != nil {
				return err
			}
		}
	}
	return e.takeNames(ctx, res, generation+1)
}

// takeNames takes every name that creating a generation uses.
func (e *engine) takeNames(ctx context.Context, res reservation, generation int) error {
	for _, name := range []string{res.helperName(), res.containerName(generation)} {
		if err := (helper{reservation: res}).takeName(ctx, e, name); err != nil {
			return err
		}
	}
	return nil
}

// awaitInFlightServices is awaitInFlight for each service that has a volume and
// no container. It reports whether there was one.
func (e *engine) awaitInFlightServices(ctx context.Context, found parts) (awaited bool, err error) {
	if found.reservation == nil || found.reservation.image == "" {
		return false, nil
	}
	for _, name := range slices.Compact(slices.Sorted(maps.Values(found.serviceVolumes))) {
		if slices.ContainsFunc(found.services, func(x containerInfo) bool { return x.labels[labelService] == name }) {
			continue
		}
		if err := (helper{reservation: *found.reservation}).takeName(ctx, e, found.reservation.serviceName(name)); err != nil {
			return false, err
		}
		awaited = true
	}
	return awaited, nil
}

// awaitInFlightSnapshot is awaitInFlight for a snapshot.
func (e *engine) awaitInFlightSnapshot(ctx context.Context, s snapshot) error {
	helpers, err := e.sandboxContainers(ctx, selector{labelOwner: s.source.Owner, labelSaving: s.id})
	if err != nil {
		return err
	}
	containers, err := e.sandboxContainers(ctx, selector{labelID: s.source.ID, labelOwner: s.source.Owner, labelRole: roleSandbox})
	if err != nil {
		return err
	}
	root, err := e.rootOf(ctx, s)
	if err != nil {
		return err
	}
	if root == nil && len(containers) > 0 { // the tag comes after the commit
		commits := selector{labelOwner: s.source.Owner, labelRole: roleSnapshot, labelSerial: s.serial}
		if err := e.awaitCommit(ctx, commits, func() (string, error) { return e.commitSnapshot(ctx, containers[0].id, s, nil) }); err != nil {
			return err
		}
	}
	if err := e.removeSnapshotHelpers(ctx, helpers); err != nil {
		return err
	}
	return s.helper(s.image).takeName(ctx, e, s.saverName())
}
