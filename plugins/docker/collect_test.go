package docker_test

import (
	"slices"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (s *site) wantGarbage(req sdk.CollectRequest, sandboxes []sdk.Ref, removed ...string) {
	s.t.Helper()
	req.Owner = s.owner
	if got := must(s.Collect(s.ctx, req))(s.t); !slices.Equal(got.Sandboxes, sandboxes) || !slices.Equal(got.Removed, removed) {
		s.t.Errorf("%+v: got %+v, want the sandboxes %v and the removal of %q", req, got, sandboxes, removed)
	}
}

func (s *site) guestVolumes() []*volume.Volume {
	return must(s.engine.VolumeList(s.ctx, volume.ListOptions{Filters: filters.NewArgs(filters.Arg("label", "sbx.role=guest"))}))(s.t).Volumes
}

// A collection sees all that an engine holds, so this has one to itself.
func TestCollect(t *testing.T) {
	inSlot(t)
	host := rig.OwnDocker(t).Host
	s, other := newSite(t, host), newSite(t, host)

	orphan := s.create(closed, nil) // the first, so the guest's volume has its owner
	brief := specOf(closed, nil)
	brief.Lifetime.KeepAlive = 5 * time.Second
	expired := must(other.try(brief))(t)
	live, stopped := other.create(closed, nil), other.create(closed, nil)
	must(other.Stop(s.ctx, stopped.ref))(t)
	othersOrphan := other.create(closed, nil)
	for _, x := range []*sandbox{orphan, othersOrphan} {
		check(t, s.engine.ContainerRemove(s.ctx, x.info.BackendID, container.RemoveOptions{Force: true}))
	}
	const unused, othersUnused = "sbx-guest-0123456789abcdef", "sbx-guest-fedcba9876543210"
	used := s.guestVolumes()[0].Name
	for name, owner := range map[string]string{unused: s.owner, othersUnused: other.owner} {
		must(s.engine.VolumeCreate(s.ctx, volume.CreateOptions{Name: name, Labels: map[string]string{"sbx.role": "guest", "sbx.owner": owner}}))(t)
	}
	equal(t, "the cause", must(other.Wait(s.ctx, expired.ref))(t).Cause, sdk.CauseExpired)

	s.wantGarbage(sdk.CollectRequest{Grace: time.Hour}, []sdk.Ref{expired.ref})
	other.wantGarbage(sdk.CollectRequest{Grace: time.Hour}, nil) // List shows an owner its own
	both := []sdk.Ref{expired.ref, orphan.ref}
	s.wantGarbage(sdk.CollectRequest{DryRun: true}, both, "the guest's volume "+unused)
	equal(t, "the number of guest volumes after a dry run", len(s.guestVolumes()), 3)
	s.wantGarbage(sdk.CollectRequest{}, both, "the guest's volume "+unused)
	equal(t, "the number of guest volumes", len(s.guestVolumes()), 2)
	other.wantGarbage(sdk.CollectRequest{}, []sdk.Ref{othersOrphan.ref}, "the guest's volume "+othersUnused)

	for _, ref := range both {
		check(t, s.Destroy(s.ctx, sdk.DestroyRequest{Ref: ref}))
	}
	s.wantNothingLeft()
	live.want("echo up", "up")
	live.destroy()
	s.wantGarbage(sdk.CollectRequest{}, nil) // a stopped sandbox needs its guest
	expired.destroy()                        // for its socket, which is in the other home
	stopped.destroy()
	othersOrphan.destroy()

	// The other process still believes that the engine has the guest.
	s.wantGarbage(sdk.CollectRequest{}, nil, "the guest's volume "+used)
	other.create(closed, nil).want("echo up", "up")
	equal(t, "the owner of the guest's new volume", s.guestVolumes()[0].Labels["sbx.owner"], other.owner)
}
