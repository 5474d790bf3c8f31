package docker_test

import (
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (s *site) snapshots() []sdk.Snapshot {
	s.t.Helper()
	return must(s.Snapshots(s.ctx, sdk.ListRequest{Owner: s.owner}))(s.t)
}

func (s *site) removeSnapshot(id string) {
	s.t.Helper()
	check(s.t, s.RemoveSnapshot(s.ctx, sdk.RemoveSnapshotRequest{ID: id, Owner: s.owner}))
}

func (x *sandbox) save() sdk.Snapshot {
	x.t.Helper()
	return must(x.Snapshot(x.ctx, sdk.SnapshotRequest{Ref: x.ref, ID: x.newRef().ID}))(x.t)
}

func (s *site) copyOf(snapshot sdk.Snapshot, spec sdk.Spec) *sandbox {
	s.t.Helper()
	ref := s.newRef()
	return &sandbox{site: s, ref: ref, info: must(s.Create(s.ctx, sdk.CreateRequest{Ref: ref, Spec: spec, Snapshot: snapshot.ID}))(s.t)}
}

func TestSnapshotKeepsFilesExactly(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		settings := object{"image": s.derive("RUN mkdir /data /workspace && touch /data/old /workspace/old", "VOLUME /data"), "compose_project": "shop"}
		x := s.create(closed, settings)
		x.sh(`rm /data/old old; mkdir -p /tmp/.sbx/jobs /srv/app; touch /tmp/.sbx/jobs/log
			for dir in /workspace /data /srv/app /tmp; do cd $dir
				mkdir sub; echo text >sub/file; ln sub/file hard; ln -s nowhere soft; mkfifo pipe
				chown -h 12:34 sub hard soft; chmod 4751 hard; chmod 2750 sub; touch -d '2001-02-03 04:05:06' hard sub pipe
			done
			cd /workspace; truncate -s 1G sparse; echo end >>sparse; truncate -s 2G sparse; chmod 750 .`)
		const listing = `for dir in /workspace /data /srv/app /tmp; do cd $dir; stat -c '%N %A %u:%g %h %Y' * sub/*; done
			cd /workspace; stat -c '%A %y' . sparse; stat -c '%s %b' sparse; dd if=sparse bs=4 skip=268435456 count=1 2>/dev/null`
		want, snapshot := x.sh(listing), x.save()
		x.want("ls /tmp/.sbx/jobs", "log")

		root := string(must(json.Marshal(must(s.engine.ImageInspect(s.ctx, snapshot.BackendID))(t).Config))(t))
		for what, text := range map[string]string{"the guest's settings": "guest.sock", "the Compose project": `"shop"`} {
			equal(t, "whether the original has "+what, strings.Contains(string(must(json.Marshal(x.container().Config))(t)), text), true)
			equal(t, "whether the snapshot has "+what, strings.Contains(root, text), false)
		}

		delete(settings, "compose_project")
		policy := at(sdk.LevelReadOnly)
		y := s.copyOf(snapshot, specOf(policy, settings))
		y.want(listing, want)
		y.want("ls -A /tmp | grep -c sbx || true", "0")
		y.refuses("touch /data/new", "Read-only")
		equal(t, "whether the fingerprints are the same", maps.Equal(y.info.Fingerprints, s.review(policy, settings).Fingerprints), true)
	})
}

func TestNoLayerOfASnapshotHasJournals(t *testing.T) {
	s := onDocker(t)
	for _, dir := range []string{"/tmp", "/etc/tmp", "/usr"} {
		settings := object{"image": s.derive("RUN mkdir -p "+dir+" && mkdir -p /opt/app && chmod 777 /opt/app", "ENV TMPDIR="+dir, "USER nobody")}
		x := s.create(closed, settings)
		x.sh("mkdir -p $TMPDIR/.sbx/jobs; echo printed-$((6*7)) >$TMPDIR/.sbx/jobs/log; echo installed-$((6*7)) >/opt/app/file")
		x.update(open, settings) // which puts a commit beneath the snapshot's
		x.want("cat $TMPDIR/.sbx/jobs/log", "printed-42")
		layers := s.layersOf(x.save())
		equal(t, "whether the layers have the root's file, with "+dir, strings.Contains(layers, "installed-42"), true)
		equal(t, "whether the layers have the journal, with "+dir, strings.Contains(layers, "printed-42"), false)
	}
}

func (s *site) layersOf(snapshot sdk.Snapshot) string {
	saved := must(s.engine.ImageSave(s.ctx, []string{snapshot.BackendID}))(s.t)
	defer saved.Close()
	return string(must(io.ReadAll(saved))(s.t))
}

// asFirstRelease gives a sandbox the container that it had then at level full, with /tmp in the root.
func (x *sandbox) asFirstRelease() {
	old := x.container()
	check(x.t, x.engine.ContainerRemove(x.ctx, old.ID, container.RemoveOptions{Force: true}))
	old.HostConfig.Mounts = slices.DeleteFunc(old.HostConfig.Mounts, func(m mount.Mount) bool { return m.Target == "/tmp" })
	must(x.engine.ContainerCreate(x.ctx, old.Config, old.HostConfig, nil, nil, old.Name))(x.t)
	x.info = must(x.Start(x.ctx, x.ref))(x.t)
}

func TestSnapshotOfAFirstReleaseSandbox(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	x.asFirstRelease()
	const writeJournal = "mkdir -p /tmp/.sbx/jobs; echo printed-$((6*7)) >/tmp/.sbx/jobs/log"
	wantRefusal := func(durable bool, fix string) {
		t.Helper()
		before := len(s.snapshots())
		_, err := s.Snapshot(s.ctx, sdk.SnapshotRequest{Ref: x.ref, ID: s.newRef().ID, Durable: durable})
		wantError(t, err, sdk.CodeInvalid, "job logs", "/tmp/.sbx", fix)
		equal(t, "the number of snapshots", len(s.snapshots()), before)
		equal(t, "whether it is paused", x.container().State.Paused, false)
		x.want("cat /tmp/.sbx/jobs/log", "printed-42")
	}
	x.save()
	x.sh(writeJournal)
	wantRefusal(false, "; delete that folder")
	wantRefusal(true, "; delete that folder")

	x.sh("rm /tmp/.sbx/jobs/log") // empty folders hold no data
	equal(t, "whether the layers have the journal", strings.Contains(s.layersOf(x.save()), "printed-42"), false)

	x.sh(writeJournal)
	x.update(open, nil) // /tmp becomes a volume, over a commit that has the journal
	wantRefusal(true, "; replace the sandbox")
}

func TestImagesTemporaryFolder(t *testing.T) {
	onBoth(t, func(_ *testing.T, s *site) {
		for _, dir := range []string{"/root/tmp", "/etc/tmp"} { // a volume of its own, and a part of the root
			settings := object{"image": s.derive("RUN mkdir "+dir, "ENV TMPDIR="+dir)}
			x := s.create(closed, settings)
			x.sh("cd $TMPDIR; mkdir -p .sbx; touch .sbx/log kept")
			s.copyOf(x.save(), specOf(closed, settings)).want("find $TMPDIR -type f", dir+"/kept")
			x.update(at(sdk.LevelWorkspaceWrite), settings)
			x.want("echo $(ls $TMPDIR $TMPDIR/.sbx | grep -x -e kept -e log)", "kept log")
			x.refuses("touch /etc/tmp/new || touch /etc/new", "Read-only")
		}
	})
}

// Each sandbox and snapshot here is based on the commits of those before it.
func TestSnapshotsOutliveEachOther(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		sealed := at(sdk.LevelWorkspaceWrite)
		x := s.create(closed, nil)
		x.sh("echo a >/kept")
		x.update(sealed, nil)
		x.sh("echo b >~/kept; echo c >/tmp/kept; echo d >kept; mkdir /tmp/.sbx")
		first := x.save()
		x.destroy()

		y := s.copyOf(first, specOf(closed, nil))
		s.removeSnapshot(first.ID)
		y.sh("test ! -e /tmp/.sbx && echo e >>/kept")
		y.update(closed, object{"shm_size": 1 << 20})
		second := y.save()
		y.destroy()

		z := s.copyOf(second, specOf(sealed, nil))
		s.removeSnapshot(second.ID)
		equal(t, "the number of snapshots", len(s.snapshots()), 0)
		z.want("cat /kept ~/kept /tmp/kept kept", "a\ne\nb\nc\nd")
		z.destroy()
		s.wantNothingLeft()
	})
}

func TestSnapshotLeavesOutMounts(t *testing.T) {
	s := onDocker(t)
	folder := t.TempDir()
	writeFile(t, folder+"/file", "the user's", 0o644)
	x := s.create(closed, object{"mounts": []object{{"source": folder, "target": "/workspace/shown"}}})
	x.want("ls shown", "file")
	s.copyOf(x.save(), specOf(closed, nil)).want("ls shown", "")
}

func TestCopiesAtOnce(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	x.sh("echo yes >kept")
	snapshot, refs := x.save(), []sdk.Ref{s.newRef(), s.newRef(), s.newRef()}
	var creates errgroup.Group
	for _, ref := range append(refs, refs[0]) {
		creates.Go(func() error {
			return errorOf(s.Create(s.ctx, sdk.CreateRequest{Ref: ref, Spec: specOf(closed, nil), Snapshot: snapshot.ID}))
		})
	}
	check(t, creates.Wait())
	for _, ref := range refs {
		(&sandbox{site: s, ref: ref}).want("cat kept", "yes")
	}
}

func TestSnapshotRespectsTheUsersPause(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	check(t, s.engine.ContainerPause(s.ctx, x.info.BackendID))
	wantError(t, errorOf(s.Snapshot(s.ctx, sdk.SnapshotRequest{Ref: x.ref, ID: s.newRef().ID})), sdk.CodeDied, "paused")
	equal(t, "whether it is paused", x.container().State.Paused, true)
}

func TestKilledSnapshot(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	x.sh("echo yes >kept")
	before, wasPaused := strings.Join(s.held(), "\n"), 0
	for step, interrupted := int32(1), true; interrupted; step++ {
		req := sdk.SnapshotRequest{Ref: x.ref, ID: s.newRef().ID}
		var awaitRequest func()
		interrupted, awaitRequest = s.interruptAt(step, func(victim *site) error { return errorOf(victim.Snapshot(s.ctx, req)) })
		if !interrupted && step < 10 {
			t.Fatalf("a snapshot took only %d steps", step-1)
		}
		// Steps 3 to 6 fall in the pause.
		if step == 3 || step == 6 {
			awaitRequest()
			if x.container().State.Paused {
				wasPaused++
			}
			equal(t, "whether it is partial", s.snapshots()[0].Partial, true)
		}
		switch step {
		case 3:
			x.want("cat kept", "yes")
		case 6:
			equal(t, "whether the repeated one is partial", must(s.Snapshot(s.ctx, req))(t).Partial, false)
		}
		check(t, s.RemoveSnapshot(s.ctx, sdk.RemoveSnapshotRequest{ID: req.ID, Owner: s.owner, Unsettled: true}))
		awaitRequest()
		equal(t, "whether it is paused", x.container().State.Paused, false)
		equal(t, "what is held", strings.Join(s.held(), "\n"), before)
	}
	equal(t, "the number of pauses that were left", wasPaused, 2)
}

// The engine can end a killed plugin's commit after the snapshot has been removed.
func TestDestroyRemovesALateCommit(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	saved := x.save()
	labels := must(s.engine.ImageInspect(s.ctx, saved.BackendID))(t).Config.Labels
	s.removeSnapshot(saved.ID)
	late := must(s.engine.ContainerCommit(s.ctx, x.container().ID, container.CommitOptions{Config: &container.Config{Labels: labels}}))(t)
	equal(t, "whether the commit is held", slices.Contains(s.held(), "image "+late.ID), true)
	x.destroy()
	s.wantNothingLeft()
}

func TestKilledCopy(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	x.sh("echo yes >kept")
	snapshot := x.save()
	x.destroy()
	// These are the reservation, and the helper's creation, start and end.
	for step := int32(1); step <= 4; step++ {
		req := sdk.CreateRequest{Ref: s.newRef(), Spec: specOf(closed, nil), Snapshot: snapshot.ID}
		interrupted, awaitRequest := s.interruptAt(step, func(victim *site) error { return errorOf(victim.Create(s.ctx, req)) })
		equal(t, "whether it was interrupted", interrupted, true)
		if step > 2 {
			(&sandbox{site: s, ref: req.Ref, info: must(s.Create(s.ctx, req))(t)}).want("cat kept", "yes")
		}
		check(t, s.Destroy(s.ctx, sdk.DestroyRequest{Ref: req.Ref, Unsettled: true}))
		awaitRequest()
	}
}

func TestKilledDurableSnapshotResumesTheSandbox(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	x.sh("(while :; do printf x >>beats; sleep 0.01; done) >/dev/null 2>&1 &")
	// Asking the plugin anything could itself resume the sandbox.
	beats := func() int64 {
		stat, _ := s.engine.ContainerStatPath(s.ctx, x.info.BackendID, "/workspace/beats")
		return stat.Size
	}
	before := strings.Join(s.held(), "\n")
	// These are the start of the copy or the commit, and the flusher's creation and start.
	for _, step := range []int32{3, 8, 9} {
		req := sdk.SnapshotRequest{Ref: x.ref, ID: s.newRef().ID, Durable: true}
		interrupted, awaitRequest := s.interruptAt(step, func(victim *site) error { return errorOf(victim.Snapshot(s.ctx, req)) })
		equal(t, "whether it was interrupted", interrupted, true)
		sofar := beats()
		eventually(t, "the writer to go on", func() bool { return beats() > sofar+1 })
		check(t, s.RemoveSnapshot(s.ctx, sdk.RemoveSnapshotRequest{ID: req.ID, Owner: s.owner, Unsettled: true}))
		awaitRequest()
		equal(t, "what is held", strings.Join(s.held(), "\n"), before)
	}
}
