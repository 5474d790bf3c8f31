package docker_test

import (
	"slices"
	"testing"
	"time"

	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (s *site) newBase() sdk.Snapshot {
	s.t.Helper()
	x := s.create(closed, nil)
	x.sh("echo based >file")
	base := must(x.Snapshot(x.ctx, sdk.SnapshotRequest{Ref: x.ref, ID: x.newRef().ID, Base: true}))(s.t)
	x.destroy()
	return base
}

// It has its own engine, or it would remove the bases of other tests.
func TestANewBaseTrimsOnlyOtherOwnersUnusedBases(t *testing.T) {
	inSlot(t)
	host := rig.OwnDocker(t).Host
	own, other := newSite(t, host), newSite(t, host)
	interrupted := func(s *site, isBase string) string {
		id := s.newRef().ID
		labels := map[string]string{"sbx.owner": s.owner, "sbx.role": "snapshot", "sbx.snapshot": id, "sbx.serial": newName(), "sbx.base": isBase}
		must(s.engine.VolumeCreate(s.ctx, volume.CreateOptions{Name: "sbx_" + id + "_snapshot", Labels: labels}))(t)
		return id
	}
	used := other.newBase()
	run := other.shortLived(used, specOf(closed, nil))
	unused, saved, ownOld := other.newBase().ID, interrupted(other, "false"), interrupted(own, "true")

	second := time.Now().Unix() // the engine dates volumes by it
	eventually(t, "the next second", func() bool { return time.Now().Add(-20*time.Millisecond).Unix() > second })
	var newest []string
	for range 8 {
		newest = append(newest, interrupted(other, "true"))
	}
	own.newBase()

	left := slices.Concat(own.snapshots(), other.snapshots())
	isLeft := func(id string) bool {
		return slices.ContainsFunc(left, func(s sdk.Snapshot) bool { return s.ID == id })
	}
	equal(t, "whether the other's old base is left", isLeft(unused), false)
	equal(t, "whether its base that is in use is left", isLeft(used.ID), true)
	equal(t, "whether its snapshot that is no base is left", isLeft(saved), true)
	equal(t, "whether the owner's own old base is left", isLeft(ownOld), true)
	equal(t, "its newest bases that are gone", len(slices.DeleteFunc(newest, isLeft)), 0)
	run.want("cat file", "based")
}
