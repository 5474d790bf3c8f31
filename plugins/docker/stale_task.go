package docker

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sbx-provisioner/sbx/sdk"
)

// An engine that is killed while it starts a container leaves a task in
// containerd that it knows nothing of. That container may never start again.

// recreate makes the next generation of a container, with its settings and files.
func (e *engine) recreate(ctx context.Context, old containerInfo) (containerInfo, error) {
	details, err := e.details(ctx, old)
	if err != nil {
		return containerInfo{}, err
	}
	config, host := details.Config, details.HostConfig
	if config.Image = details.Image; !host.ReadonlyRootfs {
		if config.Image, err = e.commit(ctx, old); err != nil {
			return containerInfo{}, err
		}
	}
	config.Labels[labelGeneration] = strconv.Itoa(old.generation() + 1)
	for _, m := range host.Mounts {
		if m.VolumeOptions != nil {
			m.VolumeOptions.NoCopy = true // one that was emptied stays empty
		}
	}
	id, _, err := e.createContainer(ctx, old.reservation("").containerName(old.generation()+1), config, host, nil)
	return containerInfo{id: id, labels: config.Labels, state: container.StateCreated}, e.Wrap(err, "replacing a container that cannot start")
}

// endOrphanedGuest ends a guest that such a task is still running, which the engine cannot stop.
func endOrphanedGuest(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if orphan, err := sdk.DialGuest(conn); err == nil {
		defer orphan.Close()
		_ = orphan.SetExpiry(ctx, sdk.Expiry{At: time.Unix(1, 0)}) // it ends instead of answering
	}
}
