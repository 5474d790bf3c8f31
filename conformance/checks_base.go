package conformance

import (
	"fmt"

	"github.com/sbx-provisioner/sbx/sdk"
)

// baseBothWays changes each copy in ways that the next one would show, or that an overlay could refuse.
func baseBothWays(t *trial) {
	if _, mentioned := t.host.Capabilities[sdk.CapSnapshotBase]; !mentioned { // as in specBothWays
		return
	}
	const (
		others = `"$HOME/left" "${TMPDIR:-/tmp}/left"`
		// mv copies a folder that cannot be renamed, which then has another inode.
		change = `set -- $(ls -di dir); mv dir moved; set -- $1 $(ls -di moved); test $1 = $2 || exit; mkdir dir; printf + >>"odd name"; chmod 700 tool; rm link; touch ` + others
		tops   = `ls -dn . "$HOME" "${TMPDIR:-/tmp}" | awk '{ print $1, $3, $4 }'`
	)
	shortLived := func(snapshot string) *box {
		req := t.copyRequest(snapshot, t.spec)
		req.ShortLived = true
		return t.createWith(t.plugin, req)
	}
	first := shortLived("")
	first.sh(sampleTree + "; rm twin; chmod 750 .")
	files, modes := first.describeTree("."), first.sh(tops)
	base, err := t.plugin.Snapshot(t.ctx, sdk.SnapshotRequest{Ref: first.ref, ID: t.newSnapshotID(), Base: true})
	if t.bothWays(sdk.CapSnapshotBase, "Snapshot as a base", err); err != nil {
		return
	}
	first.destroyNow()

	untouched := func(b *box) *box {
		equalLists(t, "the copy's files", b.describeTree("."), files)
		equal(t, "the modes and owners of its workspace, home and temporary folder", b.sh(tops), modes)
		b.wantOutput(fmt.Sprintf(`for f in %s; do test ! -e "$f" || echo "$f"; done; cat "odd name"`, others), "two")
		return b
	}
	earlier := untouched(shortLived(base.ID))
	earlier.sh(change)
	beside := untouched(shortLived(base.ID))
	earlier.destroyNow()
	untouched(shortLived(base.ID)).destroyNow()

	// A run may keep its sandbox, which then has work in it.
	beside.sh(change)
	if err := t.plugin.RemoveSnapshot(t.ctx, sdk.RemoveSnapshotRequest{ID: base.ID, Owner: t.owner}); err != nil {
		t.refused("RemoveSnapshot while a copy exists", err, sdk.CodeDenied)
	}
	beside.wantOutput(`cat moved/file fixed/file "odd name"`, "onethreetwo+")
	beside.destroyNow()
	t.ok("RemoveSnapshot", t.plugin.RemoveSnapshot(t.ctx, sdk.RemoveSnapshotRequest{ID: base.ID, Owner: t.owner}))
	t.wantSnapshots(t.owner)
}
