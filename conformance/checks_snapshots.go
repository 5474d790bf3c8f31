package conformance

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func snapshotChecks() []check {
	return []check{
		{"capability/snapshot", "Taking a snapshot and creating from one work if that is declared, and are refused as unsupported if not.", inOwn(snapshotBothWays)},
		{"snapshot/keeps-files", "A copy has the original's fingerprints, and its workspace, home, temporary folder and writable root, with modes, links and times.", snapshotKeepsFiles},
		{"snapshot/copies-are-independent", "Changes in the original or a copy affect neither the others nor the snapshot, which outlives them; copies can be created concurrently, and snapshotted again.", inOwn(copiesAreIndependent, sdk.CapSnapshot)},
		{"snapshot/leaves-processes-behind", "The original keeps running, and a copy has none of its processes, its services or its " + sdk.OwnFolder + " folder.", inOwn(snapshotLeavesProcesses, sdk.CapSnapshot)},
		{"snapshot/is-of-one-moment", "A durable snapshot is of one point in time: two files that a process keeps in step are in step. The process resumes, even if the plugin is killed, and one that was stopped stays stopped.", inOwn(snapshotIsOfOneMoment, sdk.CapSnapshot)},
		{"snapshot/holds-no-secrets", "A copy has none of the original's secrets; a backend that cannot promise that refuses a sandbox which has any.", inOwn(snapshotHoldsNoSecrets, sdk.CapSnapshot)},
		{"snapshot/holds-no-caches", "A snapshot has nothing of a cache, and does not keep it in use.", snapshotHoldsNoCaches},
		{"snapshot/copy-has-its-own-level", "A copy of a writable sandbox can be read-only, and a copy of that writable again.", copyHasItsOwnLevel},
		{"snapshot/copy-has-its-own-network", "A copy of a sandbox with an open network can have none.", copyHasItsOwnNetwork},
		{"snapshot/is-idempotent-and-owned", "Repeating Snapshot, a Create from it or its removal changes nothing, and another owner can neither take, see, copy nor remove it.", inOwn(snapshotIsIdempotentAndOwned, sdk.CapSnapshot)},
		{"snapshot/needs-a-running-sandbox", "Snapshot of a stopped or missing sandbox fails as died, and leaves nothing.", inOwn(snapshotNeedsRunning, sdk.CapSnapshot)},
		{"snapshot/killed-plugin-converges", "A Snapshot whose plugin was killed gives a complete snapshot when it is repeated, and a removal with Unsettled leaves nothing of it.", inOwn(killedSnapshotConverges, sdk.CapSnapshot)},
	}
}

func snapshotBothWays(b *box) {
	id := b.newSnapshotID()
	b.bothWays(sdk.CapSnapshot, "Snapshot", errorOf(b.trySnapshot(id)))
	if b.host.Support(sdk.CapSnapshot).Available {
		b.copyOf(id).sh("true")
		return
	}
	b.wantSnapshots(b.owner)
	b.wantNoCopy("a snapshot", b.newRef(), id, sdk.CodeUnsupported)
}

// sampleTree fills the current folder with what a copy could get wrong.
const sampleTree = `mkdir -p dir/empty fixed
	printf one >dir/file; printf two >"odd name"; printf three >fixed/file; printf '#!/bin/sh\necho ran' >tool
	ln dir/file twin; ln -s dir/file link; ln -s /no/such/file dangling
	chmod 640 dir/file; chmod 751 tool; chmod 444 fixed/file; chmod 555 fixed; chmod 750 dir
	touch -t 200102030405 dir/file tool fixed dir`

// describeTree gives times to the second, which is all that some archives hold.
func (b *box) describeTree(dir string) (lines []string) {
	for _, e := range b.list(dir) {
		line := fmt.Sprint(e.Name, " ", e.Mode, " ", e.LinkTarget)
		if e.LinkTarget == "" {
			line += fmt.Sprint(e.ModTime.Unix())
		}
		if lines = append(lines, line); e.Mode.IsDir() {
			lines = append(lines, b.describeTree(dir+"/"+e.Name)...)
		}
	}
	return lines
}

func snapshotKeepsFiles(t *trial) {
	t.need(sdk.CapSnapshot)
	spec := t.spec
	for _, policy := range t.policies() { // only under full can a root be written
		full := sdk.Spec{Settings: spec.Settings, Policy: policy}
		if review, err := t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: full}); err == nil && policy.Level == sdk.LevelFull && !review.OwnPaths {
			spec = full
			break
		}
	}
	review, err := t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: spec})
	t.ok("Review", err)
	original, name := t.createFrom(spec), newName()
	places := func(b *box) []string { return append(b.scratch(), b.info.WorkspacePath) }
	from := places(original)
	// A root that shows this machine's folders is not the sandbox's to save.
	if original.elsewhere(t.hostFolder()) == "/" && original.succeeds("mkdir /"+name) {
		from = append(from, "/")
	}
	for _, place := range from {
		original.sh(fmt.Sprintf("mkdir -p %[1]q; cd %[1]q; %s", place+"/"+name, sampleTree))
	}

	copied := t.createWith(t.plugin, t.copyRequest(original.snapshot(), spec))
	to := append(places(copied), "/")[:len(from)]
	if !review.OwnPaths {
		equalLists(t, "the copy's paths, which Review does not say are its own", to, from)
	}
	if !maps.Equal(copied.info.Fingerprints, original.info.Fingerprints) {
		t.failf("expected the original's fingerprints, %v, got %v", original.info.Fingerprints, copied.info.Fingerprints)
	}
	for i := range from {
		dir := to[i] + "/" + name
		equalLists(t, "the files in "+dir, copied.describeTree(dir), original.describeTree(from[i]+"/"+name))
		copied.wantOutput(fmt.Sprintf(`cd %q; [ twin -ef dir/file ] && printf + >>dir/file; touch dir/new; cat link "odd name" fixed/file; ./tool`, dir), "one+twothreeran")
	}
}

func copiesAreIndependent(original *box) {
	t := original.trial
	const files = `file "$HOME/file" "${TMPDIR:-/tmp}/file"`
	add := func(b *box, text string) { b.sh("for f in " + files + `; do printf ` + text + ` >>"$f"; done`) }
	want := func(b *box, text string) { b.wantOutput("cat "+files, text+text+text) }
	add(original, "a")
	saved := original.snapshot()
	add(original, "b")

	requests := []sdk.CreateRequest{t.copyRequest(saved, t.spec), t.copyRequest(saved, t.spec)}
	t.ok("Create of two copies at once", errors.Join(together(len(requests), func(i int) error {
		return errorOf(t.plugin.Create(t.ctx, requests[i]))
	})...))
	first, second := t.connect(t.plugin, requests[0].Ref, sdk.Sandbox{}), t.connect(t.plugin, requests[1].Ref, sdk.Sandbox{})
	t.wantListed(sdk.StatusRunning, original.ref, first.ref, second.ref)
	add(first, "c")
	add(original, "d")
	want(original, "abd")
	want(first, "ac")
	want(second, "a")
	second.sh("rm " + files)

	savedAgain := first.snapshot()
	for _, b := range []*box{original, first, second} {
		b.destroyNow()
	}
	t.wantSnapshots(t.owner, saved, savedAgain)
	want(t.copyOf(saved), "a")
	want(t.copyOf(savedAgain), "ac")
}

func snapshotLeavesProcesses(original *box) {
	const own = `"${TMPDIR:-/tmp}"/` + sdk.OwnFolder
	hasServices := original.host.Support(sdk.CapServices).Available
	beats := original.children()
	original.sh(beats.script + "mkdir -p " + own + "; touch " + own + "/journal; mkdir " + sdk.OwnFolder)
	if hasServices {
		original.startService("db", "1", shell(`touch "$SBX_SERVICE_DATA/row"; `+forever))
		original.awaitServiceReady("db")
	}
	beats.wantAlive()
	saved := original.snapshot()
	beats.wantAlive()
	original.sh("test -e " + own + "/journal")

	copied := original.copyOf(saved)
	beats.box = copied
	beats.wantStill()
	copied.wantFailure("test -e " + own + "/journal")
	copied.sh("test -d " + sdk.OwnFolder) // only the temporary folder's is special
	if hasServices {
		original.wantServices("db 1 true")
		copied.wantServices()
		copied.runService("db", shell(`test ! -e "$SBX_SERVICE_DATA/row"`), 0)
	}
}

// pairScript adds a byte to a and then to z, so a is never more than one ahead.
// Like a heartbeat, it ends when its script is removed or after a while.
const pairScript = `i=0
while [ "$i" -lt 20000000 ] && [ -e pair.sh ]; do
	printf x >>a; printf x >>z
	i=$((i + 1))
done
`

func snapshotIsOfOneMoment(b *box) {
	// A copy made in name or creation order reads these between a and z.
	b.sh(`: >a; i=0; while [ $i -lt 1000 ]; do echo $i >m$i; i=$((i + 1)); done; : >z`)
	sizes := func(in *box) (a, z int) {
		_, err := fmt.Sscan(in.sh("wc -c <a; cat m* >/dev/null; wc -c <z"), &a, &z)
		in.ok("measuring the files", err)
		return a, z
	}
	wantWriting := func() {
		_, before := sizes(b)
		b.eventually("the writer to resume", func() bool { _, now := sizes(b); return now > before })
	}
	b.write("beat.sh", heartbeatScript)
	b.write("pair.sh", pairScript)
	stopped := heartbeats{box: b, names: []string{"stopped"}}
	b.sh("sh beat.sh stopped" + silenced + " & echo $! >stopped.pid; sh pair.sh" + silenced + " &")
	stopped.wantAlive()
	b.sh("kill -STOP $(cat stopped.pid)")
	b.eventually("the files to look out of step when nothing holds their writer", func() bool { a, z := sizes(b); return z > a })

	began := time.Now()
	made, err := b.plugin.Snapshot(b.ctx, sdk.SnapshotRequest{Ref: b.ref, ID: b.newSnapshotID(), Durable: true})
	took := time.Since(began)
	b.ok("Snapshot", err)
	wantWriting()
	if a, z := sizes(b.copyOf(made.ID)); z == 0 || a != z && a != z+1 {
		b.failf("expected the files of one moment, but they are out of step: %d and %d bytes", a, z)
	}

	victim, id := b.launchAnother(), b.newSnapshotID()
	b.ok("Probe", errorOf(victim.Probe(b.ctx)))
	defer time.AfterFunc(took/3, victim.kill).Stop()
	_, _ = victim.Snapshot(b.ctx, sdk.SnapshotRequest{Ref: b.ref, ID: id, Durable: true}) // it may have won the race
	b.yield()                                                                             // a backend may have to wait for an interrupted request
	b.ok("the unsettled RemoveSnapshot", b.plugin.RemoveSnapshot(b.ctx, sdk.RemoveSnapshotRequest{ID: id, Owner: b.owner, Unsettled: true}))
	wantWriting()

	b.sh("rm pair.sh")
	if stopped.survivors() != nil {
		b.failf("expected a process that was stopped to stay so, but it runs again")
	}
	b.sh("kill -CONT $(cat stopped.pid)")
	stopped.wantAlive()
}

func snapshotHoldsNoSecrets(original *box) {
	secret := newName()
	original.setSecrets(map[string]string{"TOKEN": secret})
	original.output(withSecret("TOKEN", `echo "$TOKEN" >control`))
	if !original.host.Support(sdk.CapSnapshotSecrets).Available {
		original.refused("Snapshot of a sandbox with secrets", errorOf(original.trySnapshot(original.newSnapshotID())), sdk.CodeUnsupported)
		original.wantSnapshots(original.owner)
		return
	}
	copied := original.copyOf(original.snapshot())
	original.output(withSecret("TOKEN", `test -n "$TOKEN"`))
	copied.refused("Exec with the secret in the copy", copied.execError(withSecret("TOKEN", "true")), sdk.CodeNoSecret)
	copied.wantFailure("env | grep -F " + secret)
	copied.wantOutput("grep -rlF "+secret+` . "$HOME" "${TMPDIR:-/tmp}" 2>/dev/null | sed 's,.*/,,' | sort -u`, "control")
}

func snapshotHoldsNoCaches(t *trial) {
	t.need(sdk.CapSnapshot)
	inWorkspace, inHome := t.newCacheKey(), t.newCacheKey()
	req := t.cacheRequest(min(inWorkspace, inHome), "deep/cache")
	req.Spec.Caches = append(req.Spec.Caches, sdk.Cache{Key: max(inWorkspace, inHome), Path: "~/.cache/tool"})
	t.needCaches(req.Spec)
	original := t.createWith(t.plugin, req)
	original.sh("touch deep/cache/file deep/beside ~/.cache/tool/file ~/.cache/beside")
	copied := t.copyOf(original.snapshot())
	copied.wantOutput("find deep ~/.cache -type f | sed 's,.*/,,'", "beside\nbeside")
	original.destroyNow()
	t.wantCache(inWorkspace, "unused")
	t.wantCache(inHome, "unused")
}

func copyHasItsOwnLevel(t *trial) {
	t.need(sdk.CapSnapshot)
	specs := t.specs(level(sdk.LevelWorkspaceWrite), level(sdk.LevelReadOnly))
	original := t.createFrom(specs[0])
	original.write("kept", "yes")
	fixed := t.createWith(t.plugin, t.copyRequest(original.snapshot(), specs[1]))
	fixed.wantContent("kept", "yes")
	fixed.wantUnwritable(".")
	free := t.createWith(t.plugin, t.copyRequest(fixed.snapshot(), specs[0]))
	free.wantContent("kept", "yes")
	free.wantWritable(".")
}

func copyHasItsOwnNetwork(t *trial) {
	t.need(sdk.CapSnapshot)
	specs := t.specs(network(sdk.NetworkOpen), network(sdk.NetworkNone))
	l, original := t.listen(t.hostAddress()), t.createFrom(specs[0])
	t.createWith(t.plugin, t.copyRequest(original.snapshot(), specs[1])).wantNoRoute(l, original)
}

func snapshotIsIdempotentAndOwned(b *box) {
	id, stranger := b.newSnapshotID(), newName()
	remove := func(owner string) error {
		return b.plugin.RemoveSnapshot(b.ctx, sdk.RemoveSnapshotRequest{ID: id, Owner: owner})
	}
	b.wantNoCopy("a snapshot that never existed", b.newRef(), id, sdk.CodeNotFound)
	foreign := sdk.SnapshotRequest{Ref: sdk.Ref{ID: b.ref.ID, Owner: stranger, BackendID: b.ref.BackendID}, ID: id}
	b.refused("Snapshot of another owner's sandbox", errorOf(b.plugin.Snapshot(b.ctx, foreign)), sdk.CodeDied)

	b.write("file", "first")
	made := b.snapshotAs(id)
	b.write("file", "second")
	equal(b.trial, "the backend id of a repeated snapshot", b.snapshotAs(id).BackendID, made.BackendID)
	b.wantSnapshots(stranger)
	b.wantNoCopy("another owner's snapshot", b.track(sdk.Ref{ID: newName(), Owner: stranger}), id, sdk.CodeNotFound)
	b.ok("RemoveSnapshot by another owner", remove(stranger))
	b.wantSnapshots(b.owner, id)
	equal(b.trial, "the listed backend id", b.snapshotsOf(b.owner)[0].BackendID, made.BackendID)

	req := b.copyRequest(id, b.spec)
	copied := b.createWith(b.launchAnother(), req)
	copied.wantOutput("cat file; printf third >file", "first")
	b.createWith(b.plugin, req).wantContent("file", "third")

	if err := remove(b.owner); err != nil {
		b.refused("RemoveSnapshot while a copy exists", err, sdk.CodeDenied)
		b.wantSnapshots(b.owner, id)
	}
	copied.wantOutput("cat file", "third")
	copied.destroyNow()
	for range 2 {
		b.ok("RemoveSnapshot", remove(b.owner))
	}
	b.wantSnapshots(b.owner)
	b.wantNoCopy("a snapshot that was removed", b.newRef(), id, sdk.CodeNotFound)
	b.wantContent("file", "second")
}

func snapshotNeedsRunning(b *box) {
	if b.host.Support(sdk.CapStop).Available {
		b.stop()
		b.refused("Snapshot of a stopped sandbox", errorOf(b.trySnapshot(b.newSnapshotID())), sdk.CodeDied)
		b.wantListed(sdk.StatusStopped, b.ref)
	}
	b.destroyNow()
	b.refused("Snapshot of a missing sandbox", errorOf(b.trySnapshot(b.newSnapshotID())), sdk.CodeDied)
	b.wantSnapshots(b.owner)
}

// killedSnapshotConverges interrupts a Snapshot at several points of its usual duration.
func killedSnapshotConverges(b *box) {
	const count = "500"
	b.sh("i=0; while [ $i -lt " + count + " ]; do echo $i >$i; i=$((i + 1)); done")
	began := time.Now()
	whole := []string{b.snapshot()}
	took := time.Since(began)
	b.yield() // a backend may have to wait for an interrupted request

	cut := func(after time.Duration) string {
		id, p := b.newSnapshotID(), b.launchAnother()
		b.ok("Probe", errorOf(p.Probe(b.ctx)))
		timer := time.AfterFunc(after, p.kill)
		defer timer.Stop()
		_, _ = p.Snapshot(b.ctx, sdk.SnapshotRequest{Ref: b.ref, ID: id}) // it may have won the race
		return id
	}
	for _, after := range []time.Duration{took / 5, took * 3 / 4} {
		b.ok("the unsettled RemoveSnapshot", b.plugin.RemoveSnapshot(b.ctx, sdk.RemoveSnapshotRequest{ID: cut(after), Owner: b.owner, Unsettled: true}))
		b.wantSnapshots(b.owner, whole...)
		b.reconnect(b.plugin).sh("true")
	}
	repeated := b.snapshotAs(cut(took / 2)).ID
	b.copyOf(repeated).wantOutput("cat * | wc -l", count)
	b.wantSnapshots(b.owner, slices.Concat(whole, []string{repeated})...)
}
