package docker

import (
	"context"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
)

func (e *engine) volumes(ctx context.Context, selected selector) ([]*volume.Volume, error) {
	listed, err := dockerclient.List(ctx, e.VolumeList, volume.ListOptions{Filters: selected.filters()})
	return slices.DeleteFunc(listed.Volumes, func(v *volume.Volume) bool { return !selected.matches(v.Labels) }), e.Wrap(err, "listing volumes")
}

// ensureVolume makes a volume, or returns the one that has its name, whatever
// that one's labels are.
func (e *engine) ensureVolume(ctx context.Context, want volume.CreateOptions) (volume.Volume, error) {
	made, err := e.VolumeCreate(ctx, want)
	// After a restart, Docker 20.10 answers without the labels of one that it has.
	if dockerclient.IsVolumeExists(err) || err == nil && len(made.Labels) == 0 {
		return e.VolumeInspect(ctx, want.Name)
	}
	return made, err
}

// ownVolume is ensureVolume for a name with one of sbx's ids. The engine makes a
// volume before it stores the labels, so one without labels is left from a crash, and is replaced.
func (e *engine) ownVolume(ctx context.Context, want volume.CreateOptions) (volume.Volume, error) {
	made, err := e.ensureVolume(ctx, want)
	if err != nil || len(made.Labels) > 0 {
		return made, err
	}
	if err := e.VolumeRemove(ctx, want.Name, false); err != nil && !errdefs.IsNotFound(err) {
		return made, err
	}
	return e.ensureVolume(ctx, want)
}

// removeIfUnlabelled removes a volume that has no labels, unless a container uses it.
func (e *engine) removeIfUnlabelled(ctx context.Context, name string) error {
	found, err := e.VolumeInspect(ctx, name)
	if err == nil && len(found.Labels) == 0 {
		err = e.VolumeRemove(ctx, name, false)
	}
	if errdefs.IsNotFound(err) || dockerclient.IsVolumeInUse(err) {
		return nil
	}
	return e.Wrap(err, "removing the volume %s", name)
}

// unlabelled names the volumes of a sandbox that a crash of the engine left without labels.
func (e *engine) unlabelled(ctx context.Context, id string) (names []string, _ error) {
	if e.Podman { // which stores both at once
		return nil, nil
	}
	prefix := "sbx_" + id + "_"
	listed, err := e.VolumeList(ctx, volume.ListOptions{Filters: filters.NewArgs(filters.Arg("name", prefix))})
	for _, v := range listed.Volumes {
		if len(v.Labels) == 0 && strings.HasPrefix(v.Name, prefix) {
			names = append(names, v.Name)
		}
	}
	return names, e.Wrap(err, "listing volumes")
}
