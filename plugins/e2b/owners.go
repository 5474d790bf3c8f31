package e2b

import (
	"context"
	"regexp"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
)

var _ sdk.OwnerLister = (*backend)(nil)

// digestOwner prefixes the placeholder for an owner that has only snapshots, whose names have just
// a digest of the owner.
const digestOwner = "e2b-snapshots-"

func (b *backend) Owners(ctx context.Context, req sdk.ListRequest) ([]string, error) {
	sandboxes, err := b.api.ListLabelled(ctx, keyOwner)
	if err != nil {
		return nil, err
	}
	snapshots, err := b.api.Snapshots(ctx, "")
	if err != nil {
		return nil, err
	}
	var owners []string
	prefixes := []string{snapshotPrefix(req.Owner)}
	for _, sandbox := range sandboxes {
		owner := sandbox.Metadata[keyOwner]
		owners, prefixes = append(owners, owner), append(prefixes, snapshotPrefix(owner))
	}
	named := regexp.MustCompile(`^sbx_([0-9a-f]{16})_`)
	for _, snapshot := range snapshots {
		if match := named.FindStringSubmatch(snapshot.Name()); match != nil && !slices.Contains(prefixes, match[0]) {
			owners = append(owners, digestOwner+match[1])
		}
	}
	return owners, nil
}
