package localproc

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs/owned"
)

// orphanOwner is reported as the owner of a sandbox that still runs after its folders were deleted.
const orphanOwner = "localproc-lost"

var _ sdk.OwnerLister = (*backend)(nil)

func (b *backend) Owners(context.Context, sdk.ListRequest) (owners []string, _ error) {
	for _, root := range []string{b.root, b.snapshotsRoot()} {
		boxes, err := boxesIn(root)
		if err != nil {
			return nil, err
		}
		for _, x := range boxes {
			if owner, _ := x.records().Owner(); owner != "" { // an unreadable one is another user's
				owners = append(owners, owner)
			}
		}
	}
	if len(b.orphans()) > 0 {
		owners = append(owners, orphanOwner)
	}
	return owners, nil
}

// orphans lists this root's sandboxes of which only processes are left.
func (b *backend) orphans() (sandboxes []sdk.Sandbox) {
	for _, id := range slices.Compact(slices.Sorted(slices.Values(idsInUse()))) {
		if b.box(id).isOrphan() {
			sandboxes = append(sandboxes, sdk.Sandbox{
				ID: id, BackendID: id, WorkspacePath: insideWorkspace,
				Status: sdk.StatusFailed, Detail: "its processes are still running, but its folders were deleted",
			})
		}
	}
	return sandboxes
}

// isOrphan looks for processes with the sandbox's mark, which derives from its workspace's path.
func (x box) isOrphan() bool {
	// Check the owner again: a concurrent create records it before it starts any process.
	return isMissing(x.path(owned.Link)) && guest.HasProcesses(x.workspace()) && isMissing(x.path(owned.Link))
}

// killIfOrphan kills the processes of a sandbox whose folders were deleted.
func (x box) killIfOrphan(ctx context.Context) error {
	if !x.isOrphan() {
		return nil
	}
	if err := guest.Sweep(x.workspace()); err != nil {
		return sdk.Errorf(sdk.CodeOf(err), "ending the sandbox's processes: %w", err)
	}
	return x.removeUnlistedCgroups(ctx)
}
