package state

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// Outputs returns the outputs of an instance's last apply.
func (s *Store) Outputs(ctx context.Context, in model.Instance) (map[string]model.Output, error) {
	ctx, cancel := queryContext(ctx)
	defer cancel()
	var document []byte
	err := s.db.QueryRowContext(ctx, `SELECT outputs FROM sbx_outputs WHERE project = $1 AND instance = $2`, in.Project, in.Key).Scan(&document)
	outputs := map[string]model.Output{}
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return outputs, nil
	case err == nil:
		err = json.Unmarshal(document, &outputs)
	}
	return outputs, s.fail("reading outputs", err)
}

const upsertOutputs = `INSERT INTO sbx_outputs (project, instance, outputs) VALUES ($1, $2, $3)
	ON CONFLICT (project, instance) DO UPDATE SET outputs = excluded.outputs`

// PutOutputs replaces an instance's outputs.
func (s *Store) PutOutputs(ctx context.Context, in model.Instance, outputs map[string]model.Output) error {
	ctx, cancel := queryContext(ctx)
	defer cancel()
	if len(outputs) == 0 {
		_, err := s.db.ExecContext(ctx, `DELETE FROM sbx_outputs WHERE project = $1 AND instance = $2`, in.Project, in.Key)
		return s.fail("clearing outputs", err)
	}
	document, err := json.Marshal(outputs)
	if err == nil {
		_, err = s.db.ExecContext(ctx, upsertOutputs, in.Project, in.Key, string(document))
	}
	return s.fail("recording outputs", err)
}
