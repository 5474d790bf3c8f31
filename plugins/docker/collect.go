package docker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (b *backend) Collect(ctx context.Context, req sdk.CollectRequest) (garbage sdk.Garbage, err error) {
	e, err := b.engine(ctx)
	if err != nil {
		return garbage, err
	}
	// Volumes first: a sandbox that is made between the two listings then has
	// its container seen, not just its workspace.
	volumes, err := e.volumes(ctx, selector{labelOwner: req.Owner})
	if err != nil {
		return garbage, err
	}
	containers, err := e.sandboxContainers(ctx, selector{labelRole: roleSandbox})
	if err != nil {
		return garbage, err
	}
	seen := map[string]bool{}
	for _, x := range containers {
		latest := !seen[x.ref().ID]
		seen[x.ref().ID] = true
		if !latest || x.ref().Owner == req.Owner || x.state == container.StateRunning {
			continue
		}
		switch sandbox, err := e.describe(ctx, x); {
		case sandbox.Cause == sdk.CauseExpired:
			garbage.Sandboxes = append(garbage.Sandboxes, x.ref())
		case err != nil && sdk.CodeOf(err) != sdk.CodeNotFound:
			return garbage, err
		}
	}

	for _, v := range volumes {
		made, err := time.Parse(time.RFC3339, v.CreatedAt)
		if req.Grace > 0 && (err != nil || time.Since(made) < req.Grace) {
			continue
		}
		switch role := v.Labels[labelRole]; {
		case role == roleWorkspace && !seen[v.Labels[labelID]]:
			garbage.Sandboxes = append(garbage.Sandboxes, sdk.Ref{ID: v.Labels[labelID], Owner: req.Owner})
		case role != roleGuest || slices.ContainsFunc(containers, func(x containerInfo) bool { return x.hasVolume(v.Name) }):
		// The engine refuses if a container has come to use it meanwhile.
		case req.DryRun || e.VolumeRemove(ctx, v.Name, false) == nil:
			garbage.Removed = append(garbage.Removed, "the guest's volume "+v.Name)
			b.guestSeen.Store(false)
		}
	}
	if req.DryRun {
		return garbage, nil
	}
	return garbage, cmp.Or(e.sweepReaders(ctx, req.Owner, req.Grace), e.sweepCommits(ctx, req.Owner, ""))
}

// Owners reads the labels of volumes, which are made first and removed last.
func (b *backend) Owners(ctx context.Context, _ sdk.ListRequest) (owners []string, _ error) {
	e, err := b.engine(ctx)
	if err != nil {
		return nil, err
	}
	volumes, err := e.volumes(ctx, selector{})
	for _, v := range volumes {
		if owner := v.Labels[labelOwner]; owner != "" {
			owners = append(owners, owner)
		}
	}
	return owners, err
}

// sweepCommits removes the owner's commits whose snapshot or sandbox is gone, and those
// with the given serial. The engine keeps any that a container or another commit is based
// on; removing that one sweeps again.
func (e *engine) sweepCommits(ctx context.Context, owner, serial string) error {
	for before := -1; ; {
		// Images first, since a volume is older than its commits.
		images, err := e.images(ctx, selector{labelOwner: owner})
		images = slices.DeleteFunc(images, func(i image.Summary) bool {
			return i.Labels[labelRole] != roleSnapshot && i.Labels[labelRole] != roleRoot
		})
		if len(images) == 0 {
			return err
		}
		volumes, err := e.volumes(ctx, selector{labelOwner: owner})
		if err != nil {
			return err
		}
		unused := slices.DeleteFunc(images, func(i image.Summary) bool {
			return slices.ContainsFunc(volumes, func(v *volume.Volume) bool {
				if i.Labels[labelRole] == roleRoot {
					return v.Name == workspaceVolume(i.Labels[labelID])
				}
				return v.Labels[labelSerial] == i.Labels[labelSerial] && v.Labels[labelSerial] != serial
			})
		})
		if len(unused) == 0 || len(unused) == before {
			return nil
		}
		before = len(unused)
		for _, i := range unused {
			if err := e.removeImage(ctx, i.ID); sdk.CodeOf(err) == sdk.CodeUnavailable {
				return err
			}
		}
	}
}
