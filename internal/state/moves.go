package state

import (
	"context"
	"database/sql"
	"encoding/json"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// holdersSuffix, which no instance's key has, marks the rows of sbx_outputs that hold CacheHolders.
// A table of their own would need a right that the users of an existing shared state may lack.
const holdersSuffix = "\ncaches"

// CacheHolders are the names under which sandboxes' services keep their caches. They outlast the records, as the caches do.
type CacheHolders map[model.Address]string

// CacheHolders returns those of an instance.
func (s *Store) CacheHolders(ctx context.Context, in model.Instance) (CacheHolders, error) {
	rows, err := s.rows(ctx, `SELECT instance, outputs FROM sbx_outputs WHERE project = $1 AND instance = $2`, in.Project, in.Key+holdersSuffix)
	holders := CacheHolders{}
	if err == nil && len(rows) > 0 {
		err = json.Unmarshal(rows[0].document, &holders)
	}
	return holders, s.fail("reading the names of caches", err)
}

// Readdress rewrites an instance's records that keep their manifests, and replaces its cache
// holders unless there are none. It does all of that or nothing.
func (s *Store) Readdress(ctx context.Context, in model.Instance, records []model.Record, snapshots []model.Snapshot, holders CacheHolders) error {
	return s.fail("moving records", s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if err := rewriteAll(ctx, tx, records, snapshots); err != nil || len(holders) == 0 {
			return err
		}
		document, err := json.Marshal(holders)
		if err == nil {
			_, err = tx.ExecContext(ctx, upsertOutputs, in.Project, in.Key+holdersSuffix, string(document))
		}
		return err
	}))
}

func rewriteAll(ctx context.Context, tx *sql.Tx, records []model.Record, snapshots []model.Snapshot) error {
	update := func(statement string, record any, columns ...any) error {
		document, err := json.Marshal(record)
		if err == nil {
			_, err = tx.ExecContext(ctx, statement, append([]any{string(document)}, columns...)...)
		}
		return err
	}
	for _, r := range records {
		if err := update(`UPDATE sbx_sandboxes SET record = $1, project = $2, block = $3 WHERE id = $4`, r, r.Project, r.Address.Block, r.ID); err != nil {
			return err
		}
	}
	for _, s := range snapshots {
		if err := update(`UPDATE sbx_snapshots SET record = $1, project = $2 WHERE id = $3`, s, s.Of.Project, s.ID); err != nil {
			return err
		}
	}
	return nil
}
