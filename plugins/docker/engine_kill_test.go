package docker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Each of these is what a kill at one moment leaves. Package chaos tries random ones.
func TestWhatAKilledEngineLeaves(t *testing.T) {
	inSlot(t)
	daemon := rig.OwnDocker(t)
	s := newSite(t, daemon.Host)
	reserved, abandoned, x := s.create(closed, nil), s.create(closed, nil), s.create(closed, nil)
	for _, interrupted := range []*sandbox{reserved, abandoned} {
		check(t, s.engine.ContainerRemove(s.ctx, interrupted.info.BackendID, container.RemoveOptions{Force: true}))
	}
	x.sh("echo root >/kept; echo workspace >kept")
	must(s.Stop(s.ctx, x.ref))(t)
	daemon.Kill()
	daemon.Start()

	// Volumes and no container.
	must(s.Create(s.ctx, sdk.CreateRequest{Ref: reserved.ref, Spec: specOf(closed, nil)}))(t)
	check(t, s.Destroy(s.ctx, sdk.DestroyRequest{Ref: abandoned.ref, Unsettled: true}))

	// Volumes whose labels were not stored.
	bare := s.newRef()
	for _, suffix := range []string{"_workspace", "_0123456789abcdef"} {
		must(s.engine.VolumeCreate(s.ctx, volume.CreateOptions{Name: "sbx_" + bare.ID + suffix}))(t)
	}
	check(t, s.Destroy(s.ctx, sdk.DestroyRequest{Ref: bare, Unsettled: true}))

	// A snapshot's too. The retried call finds the sandbox stopped, so its removal is not unsettled.
	snapshot := sdk.SnapshotRequest{Ref: x.ref, ID: s.newRef().ID}
	name := must(s.engine.VolumeCreate(s.ctx, volume.CreateOptions{Name: "sbx_" + snapshot.ID + "_snapshot"}))(t).Name
	wantError(t, errorOf(s.Snapshot(s.ctx, snapshot)), sdk.CodeDied)
	s.removeSnapshot(snapshot.ID)
	equal(t, "whether the snapshot's volume is left", errorOf(s.engine.VolumeInspect(s.ctx, name)) == nil, false)

	// A task in containerd.
	stuck := x.container().ID
	check(t, os.MkdirAll(filepath.Join(filepath.Dir(strings.TrimPrefix(daemon.Host, "unix://")), "containerd-state/io.containerd.runtime.v2.task/moby", stuck), 0o700))
	x.info = must(s.Start(s.ctx, x.ref))(t)
	x.want("echo $(cat /kept kept)", "root workspace")
	equal(t, "whether it has a new container", x.container().ID != stuck, true)
	equal(t, "whether the old one is left", errorOf(s.engine.ContainerInspect(s.ctx, stuck)) == nil, false)
}
