package state

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// Put replaces a whole record, durably. A new manifest is stored
// with it; records with the same manifest share one copy.
func (s *Store) Put(ctx context.Context, record model.Record, manifest []byte) error {
	document, err := json.Marshal(record)
	if err != nil {
		return s.fail("recording "+record.Address.String(), err)
	}
	return s.fail("recording "+record.Address.String(), s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if err := s.addManifest(ctx, tx, record.Manifest, manifest); err != nil {
			return err
		}
		return s.replaceRow(ctx, tx, "sbx_sandboxes", record.ID, func() error {
			const insert = `INSERT INTO sbx_sandboxes (id, project, instance, block, manifest, record) VALUES ($1, $2, $3, $4, $5, $6)`
			_, err := tx.ExecContext(ctx, insert, record.ID, record.Project, record.Key, record.Address.Block, record.Manifest, string(document))
			return err
		})
	}))
}

// Delete forgets a record. A missing one is not an error.
func (s *Store) Delete(ctx context.Context, id string) error {
	return s.fail("forgetting sandbox "+id, s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return s.replaceRow(ctx, tx, "sbx_sandboxes", id, func() error { return nil })
	}))
}

// All returns the records of every project and instance.
func (s *Store) All(ctx context.Context) ([]model.Record, error) {
	return s.records(ctx, `SELECT id, record FROM sbx_sandboxes`)
}

// Records returns the records of one instance.
func (s *Store) Records(ctx context.Context, in model.Instance) ([]model.Record, error) {
	return s.records(ctx, `SELECT id, record FROM sbx_sandboxes WHERE project = $1 AND instance = $2`, in.Project, in.Key)
}

// Project returns the records of every instance of a project.
func (s *Store) Project(ctx context.Context, project string) ([]model.Record, error) {
	return s.records(ctx, `SELECT id, record FROM sbx_sandboxes WHERE project = $1`, project)
}

// Block returns the records of one block's members.
func (s *Store) Block(ctx context.Context, in model.Instance, block string) ([]model.Record, error) {
	return s.records(ctx, `SELECT id, record FROM sbx_sandboxes WHERE project = $1 AND instance = $2 AND block = $3`, in.Project, in.Key, block)
}

// records returns what a query selects, sorted by instance and address.
func (s *Store) records(ctx context.Context, query string, args ...any) ([]model.Record, error) {
	records, err := documents[model.Record](ctx, s, "sandbox", query, args...)
	if err != nil {
		return nil, err
	}
	// A record is a kilobyte, so it is moved only once.
	slices.SortFunc(records, func(a, b *model.Record) int {
		return cmp.Or(cmp.Compare(a.Project, b.Project), cmp.Compare(a.Key, b.Key), a.Address.Compare(b.Address), a.CreatedAt.Compare(b.CreatedAt))
	})
	return values(records), nil
}
