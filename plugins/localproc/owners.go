package localproc

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs/owned"
)

// lostOwner stands in for whoever had a sandbox that runs on with its folders deleted.
const lostOwner = "localproc-lost"

var _ sdk.OwnerLister = (*backend)(nil)

func (b *backend) Owners(context.Context, sdk.ListRequest) (owners []string, _ error) {
	for _, root := range []string{b.root, b.snapshotsRoot()} {
		boxes, err := boxesIn(root)
		if err != nil {
			return nil, err
		}
		for _, x := range boxes {
			if owner, _ := x.records().Owner(); owner != "" { // what cannot be read is another user's
				owners = append(owners, owner)
			}
		}
	}
	if len(b.lost()) > 0 {
		owners = append(owners, lostOwner)
	}
	return owners, nil
}

// lost reports on this root's sandboxes of which only processes are left.
func (b *backend) lost() (sandboxes []sdk.Sandbox) {
	for _, id := range slices.Compact(slices.Sorted(slices.Values(idsInUse()))) {
		if b.box(id).isLost() {
			sandboxes = append(sandboxes, sdk.Sandbox{
				ID: id, BackendID: id, WorkspacePath: insideWorkspace,
				Status: sdk.StatusFailed, Detail: "its processes run on, but its folders were deleted",
			})
		}
	}
	return sandboxes
}

// isLost goes by the mark on a sandbox's processes, which is made from its whole path.
func (x box) isLost() bool {
	// Again, since one that was made meanwhile had its owner before any process.
	return isMissing(x.path(owned.Link)) && guest.HasProcesses(x.workspace()) && isMissing(x.path(owned.Link))
}

// endIfLost ends the processes of a sandbox that no state can reach any more.
func (x box) endIfLost(ctx context.Context) error {
	if !x.isLost() {
		return nil
	}
	if err := guest.Sweep(x.workspace()); err != nil {
		return sdk.Errorf(sdk.CodeOf(err), "ending the sandbox's processes: %w", err)
	}
	return x.removeUnlistedCgroups(ctx)
}
