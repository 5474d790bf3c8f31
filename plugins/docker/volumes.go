package docker

import (
	"context"
	"slices"

	"github.com/docker/docker/api/types/volume"
)

func (e *engine) volumes(ctx context.Context, selected selector) ([]*volume.Volume, error) {
	listed, err := e.VolumeList(ctx, volume.ListOptions{Filters: selected.filters()})
	// Podman fails a listing during which a volume is removed.
	for try := 0; e.podman && try < 10 && says(err, "no such volume"); try++ {
		listed, err = e.VolumeList(ctx, volume.ListOptions{Filters: selected.filters()})
	}
	return slices.DeleteFunc(listed.Volumes, func(v *volume.Volume) bool { return !selected.matches(v.Labels) }), e.failed(err, "listing volumes")
}

// ensureVolume makes a volume, or returns the one that has its name, whatever
// that one's labels are.
func (e *engine) ensureVolume(ctx context.Context, name string, labels map[string]string) (volume.Volume, error) {
	made, err := e.VolumeCreate(ctx, volume.CreateOptions{Name: name, Labels: labels})
	if says(err, "already exists") {
		return e.VolumeInspect(ctx, name)
	}
	return made, err
}
