package state

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// PutSnapshot replaces a snapshot's whole record, as Put does a sandbox's.
func (s *Store) PutSnapshot(ctx context.Context, snapshot model.Snapshot, manifest []byte) error {
	document, err := json.Marshal(snapshot)
	if err == nil {
		err = s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			if err := s.addManifest(ctx, tx, snapshot.Of.Manifest, manifest); err != nil {
				return err
			}
			// Sandboxes that are made from one snapshot at once all record its use.
			const upsert = `INSERT INTO sbx_snapshots (id, project, manifest, record) VALUES ($1, $2, $3, $4)
				ON CONFLICT (id) DO UPDATE SET record = excluded.record`
			_, err := tx.ExecContext(ctx, upsert, snapshot.ID, snapshot.Of.Project, snapshot.Of.Manifest, string(document))
			return err
		})
	}
	return s.fail("recording snapshot "+snapshot.ID, err)
}

// DeleteSnapshot forgets a snapshot. A missing one is not an error.
func (s *Store) DeleteSnapshot(ctx context.Context, id string) error {
	return s.fail("forgetting snapshot "+id, s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return s.replaceRow(ctx, tx, "sbx_snapshots", id, func() error { return nil })
	}))
}

// Snapshots returns the snapshots of one project, the oldest first.
func (s *Store) Snapshots(ctx context.Context, project string) ([]model.Snapshot, error) {
	return s.snapshots(ctx, `SELECT id, record FROM sbx_snapshots WHERE project = $1`, project)
}

// AllSnapshots returns the snapshots of every project, the oldest first.
func (s *Store) AllSnapshots(ctx context.Context) ([]model.Snapshot, error) {
	return s.snapshots(ctx, `SELECT id, record FROM sbx_snapshots`)
}

func (s *Store) snapshots(ctx context.Context, query string, args ...any) ([]model.Snapshot, error) {
	snapshots, err := documents[model.Snapshot](ctx, s, "snapshot", query, args...)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(snapshots, func(a, b *model.Snapshot) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return values(snapshots), nil
}
