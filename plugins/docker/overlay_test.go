package docker_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (s *site) shortLived(snapshot sdk.Snapshot, spec sdk.Spec) *sandbox {
	s.t.Helper()
	ref := s.newRef()
	return &sandbox{site: s, ref: ref, info: must(s.Create(s.ctx, sdk.CreateRequest{Ref: ref, Spec: spec, Snapshot: snapshot.ID, ShortLived: true}))(s.t)}
}

func TestOverlayIsAsACopyAndHidesItsSnapshot(t *testing.T) {
	s := onDocker(t)
	settings := object{"image": s.derive("RUN mkdir /data && chown 12:34 /data && chmod 750 /data", "VOLUME /data")}
	x := s.create(closed, settings)
	x.sh("mkdir sub; echo one >sub/file; ln sub/file hard; touch withdrawn /tmp/file")
	snapshot := x.save()

	const (
		kinds = `awk '$2 == "/workspace" || $2 == "/tmp" { print $3 }' /proc/mounts | xargs`
		state = `stat -c '%A %u:%g' /data /tmp; cat moved/file; ls /tmp; find / -name withdrawn 2>/dev/null || true`
		want  = "drwxr-x--- 12:34\ndrwxrwxrwt 0:0\none\ntwo\nfile"
	)
	y := s.shortLived(snapshot, specOf(closed, settings))
	y.want(kinds, "overlay overlay")
	y.want("find / -name withdrawn 2>/dev/null || true", "/workspace/withdrawn")
	// BusyBox's mv would copy a folder that cannot be renamed, and so give it another inode.
	y.sh(`before=$(stat -c %i sub); mv sub moved; test $(stat -c %i moved) = $before; echo two >>hard; rm withdrawn`)
	y.want(state, want)

	y.update(at(sdk.LevelReadOnly), settings)
	y.want(state, want)
	for _, path := range x.container().HostConfig.MaskedPaths {
		equal(t, "whether "+path+" is masked", slices.Contains(y.container().HostConfig.MaskedPaths, path), true)
	}
	// A prune removes no volume that the engine refuses to.
	held := slices.DeleteFunc(y.container().Mounts, func(m container.MountPoint) bool { return !strings.HasPrefix(m.Destination, "/.sbx/held/") })
	equal(t, "the volumes that it holds", len(held), 3)
	for _, m := range held {
		equal(t, "whether "+m.Name+" is in use", errdefs.IsConflict(s.engine.VolumeRemove(s.ctx, m.Name, false)), true)
	}
	s.copyOf(y.save(), specOf(closed, settings)).want(state, want)

	// Without its container, its files can still be saved.
	check(t, s.engine.ContainerRemove(s.ctx, y.container().ID, container.RemoveOptions{Force: true}))
	wantError(t, s.RemoveSnapshot(s.ctx, sdk.RemoveSnapshotRequest{ID: snapshot.ID, Owner: s.owner}), sdk.CodeDenied, "is an overlay")
	files := must(s.ConnectFiles(s.ctx, y.ref))(t)
	equal(t, "the size of a file that it changed", must(files.Stat(s.ctx, sdk.StatRequest{Path: "moved/file"}))(t).Size, 8)
	check(t, files.Close())
	y.destroy()

	settings["cap_add"] = []string{"SYS_ADMIN"} // which could remove the mask
	equal(t, "whether it has an overlay", strings.Contains(s.shortLived(snapshot, specOf(closed, settings)).sh(kinds), "overlay"), false)
}

func TestReviewNamesWhatIsMountedInTheWorkspace(t *testing.T) {
	review := onDocker(t).review(closed, object{
		"mounts": []object{{"source": t.TempDir(), "target": "/workspace/a/data/"}},
		"tmpfs":  []object{{"target": "/workspace/out"}, {"target": "/workspaces"}},
	})
	equal(t, "the paths", strings.Join(review.Mounted, " "), "a/data out")
}
