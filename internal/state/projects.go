package state

import (
	"context"
	"database/sql"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// Projects names the projects that have a sandbox, a snapshot or outputs, sorted.
func (s *Store) Projects(ctx context.Context) ([]string, error) {
	rows, err := s.rows(ctx, `SELECT project, '' FROM sbx_sandboxes UNION SELECT project, '' FROM sbx_snapshots
		UNION SELECT project, '' FROM sbx_outputs WHERE instance NOT LIKE $1 ORDER BY 1`, "%"+holdersSuffix)
	projects := make([]string, len(rows))
	for i, r := range rows {
		projects[i] = r.id
	}
	return projects, s.fail("listing projects", err)
}

// Move rewrites records that keep their manifests, and gives the outputs of
// each renamed project to its new name. It does all of that or nothing.
func (s *Store) Move(ctx context.Context, records []model.Record, snapshots []model.Snapshot, renamed map[string]string) error {
	return s.fail("moving records", s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if err := rewriteAll(ctx, tx, records, snapshots); err != nil {
			return err
		}
		for from, to := range renamed {
			const makeRoom = `DELETE FROM sbx_outputs WHERE project = $1 AND instance IN (SELECT instance FROM sbx_outputs WHERE project = $2)`
			if _, err := tx.ExecContext(ctx, makeRoom, to, from); err != nil {
				return err
			}
			if _, err := tx.ExecContext(ctx, `UPDATE sbx_outputs SET project = $1 WHERE project = $2`, to, from); err != nil {
				return err
			}
		}
		return nil
	}))
}
