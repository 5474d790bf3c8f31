package localproc

import (
	"context"
	"os"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

func (b *backend) Collect(ctx context.Context, req sdk.CollectRequest) (sdk.Garbage, error) {
	var garbage sdk.Garbage
	boxes, err := boxesIn(b.root)
	for _, x := range boxes {
		switch owner, err := x.records().Owner(); {
		case err != nil || owner == req.Owner:
			// An unreadable one is another user's, and List reports the caller's own.
		case owner == "":
			if x.isAbandoned(req.Grace) {
				garbage.Sandboxes = append(garbage.Sandboxes, sdk.Ref{ID: x.id, Owner: req.Owner})
			}
		default:
			if sandbox, err := x.inspect(ctx); err == nil && sandbox.Cause == sdk.CauseExpired {
				garbage.Sandboxes = append(garbage.Sandboxes, sdk.Ref{ID: x.id, Owner: owner})
			}
		}
	}
	for _, name := range b.caches.pendingRemovals() {
		if path := b.caches.path(name); req.DryRun || hostfs.RemoveTree(path) == nil {
			garbage.Removed = append(garbage.Removed, "the remains of a removed cache, "+path)
		}
	}
	return garbage, err
}

// isAbandoned reports whether a create was interrupted before it recorded the owner. A folder with
// files but no owner is not localproc's.
func (x box) isAbandoned(grace time.Duration) bool {
	if entries, err := os.ReadDir(x.private()); err != nil || len(entries) > 0 {
		return false
	}
	info, err := os.Stat(x.private())
	return err == nil && time.Since(info.ModTime()) >= grace
}
