package state

import (
	"context"
	"database/sql"
	"encoding/json"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// Projects names the projects that have a sandbox, a snapshot or outputs, sorted.
func (s *Store) Projects(ctx context.Context) ([]string, error) {
	rows, err := s.rows(ctx, `SELECT project, '' FROM sbx_sandboxes UNION SELECT project, '' FROM sbx_snapshots UNION SELECT project, '' FROM sbx_outputs ORDER BY 1`)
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
		rewrite := func(table, id, project string, record any) error {
			document, err := json.Marshal(record)
			if err == nil {
				_, err = tx.ExecContext(ctx, `UPDATE `+table+` SET project = $1, record = $2 WHERE id = $3`, project, string(document), id)
			}
			return err
		}
		for _, record := range records {
			if err := rewrite("sbx_sandboxes", record.ID, record.Project, record); err != nil {
				return err
			}
			if _, err := tx.ExecContext(ctx, `UPDATE sbx_sandboxes SET block = $1 WHERE id = $2`, record.Address.Block, record.ID); err != nil {
				return err
			}
		}
		for _, snapshot := range snapshots {
			if err := rewrite("sbx_snapshots", snapshot.ID, snapshot.Of.Project, snapshot); err != nil {
				return err
			}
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
