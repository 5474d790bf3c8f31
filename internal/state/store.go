// Package state keeps the records of sandboxes, and the locks that let one
// command at a time change an instance.
package state

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Store is an open state. It is safe for concurrent use, and so is the state
// itself by other processes.
type Store struct {
	db       *sql.DB
	location string
	locks    locker
	shared   bool

	owner     string
	digestKey []byte
}

// queryTimeout ends a query to a database that has stopped answering.
const queryTimeout = 2 * time.Minute

// Open opens the PostgreSQL state at url, or with none the SQLite state in
// home. Either is made on first use.
func Open(ctx context.Context, home, url string) (*Store, error) {
	var s *Store
	var err error
	switch scheme, _, _ := strings.Cut(url, "://"); scheme {
	case "postgres", "postgresql":
		s, err = openPostgres(ctx, url)
	case "":
		s, err = openSQLite(ctx, home)
	default:
		err = diag.Errorf(sdk.CodeInvalid, "Invalid SBX_STATE", "It takes a postgres:// URL. To keep state in another folder, set SBX_HOME.")
	}
	if err == nil {
		err = s.readMeta(ctx)
	}
	if err != nil {
		if s != nil {
			_ = s.Close() // the first error is the one that explains
		}
		return nil, err
	}
	return s, nil
}

// bounded is the context of a query. The user's cancellation is left out: it
// would close the connection, and lose the lock that cleaning up needs.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
}

// Holding returns an error if the locks that were taken have been lost.
func (s *Store) Holding(ctx context.Context) error {
	if !s.shared {
		return nil
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	_, err := s.db.ExecContext(ctx, `SELECT 1`)
	return s.fail("checking the lock", err)
}

// Sweep removes what locks leave behind when their holders are killed.
func (s *Store) Sweep() {
	if files, ok := s.locks.(fileLocks); ok {
		files.sweep()
	}
}

// Location says where the state is, for people.
func (s *Store) Location() string { return s.location }

// Owner is this state's label on all that is made for its sandboxes.
func (s *Store) Owner() string { return s.owner }

// DigestKey keys the digests that stand for secrets, so that a record alone
// does not allow guessing at them.
func (s *Store) DigestKey() []byte { return s.digestKey }

// Close releases the database.
func (s *Store) Close() error { return s.db.Close() }

func (s *Store) fail(doing string, err error) error {
	if err == nil {
		return nil
	}
	return sdk.Errorf(sdk.CodeUnavailable, "%s in state (%s): %w", doing, s.location, err)
}

func (s *Store) transact(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := work(ctx, tx); err != nil {
		_ = tx.Rollback() // the first error is the one that explains
		return err
	}
	return tx.Commit()
}

// ManifestKey is the key that Put stores a manifest under.
func ManifestKey(manifest []byte) string {
	sum := sha256.Sum256(manifest)
	return hex.EncodeToString(sum[:])
}

// Put replaces a whole record, durably. If it has a new manifest, that comes
// along; records with the same manifest share one copy.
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

// Delete forgets a record. One that is missing is success.
func (s *Store) Delete(ctx context.Context, id string) error {
	return s.fail("forgetting sandbox "+id, s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return s.replaceRow(ctx, tx, "sbx_sandboxes", id, func() error { return nil })
	}))
}

func (s *Store) addManifest(ctx context.Context, tx *sql.Tx, key string, manifest []byte) error {
	if manifest == nil {
		return nil
	}
	if err := s.lockManifests(ctx, tx); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO sbx_manifests (key, data) VALUES ($1, $2) ON CONFLICT DO NOTHING`, key, manifest)
	return err
}

// replaceRow deletes a record's row, lets insert add another, and drops the
// old manifest if nothing uses it then.
func (s *Store) replaceRow(ctx context.Context, tx *sql.Tx, table, id string, insert func() error) error {
	var old string
	err := tx.QueryRowContext(ctx, `DELETE FROM `+table+` WHERE id = $1 RETURNING manifest`, id).Scan(&old)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	if err := insert(); err != nil || old == "" {
		return err
	}
	if err := s.lockManifests(ctx, tx); err != nil {
		return err
	}
	const dropUnused = `DELETE FROM sbx_manifests WHERE key = $1
		AND NOT EXISTS (SELECT 1 FROM sbx_sandboxes WHERE manifest = $1)
		AND NOT EXISTS (SELECT 1 FROM sbx_snapshots WHERE manifest = $1)`
	_, err = tx.ExecContext(ctx, dropUnused, old)
	return err
}

func (s *Store) lockManifests(ctx context.Context, tx *sql.Tx) error {
	if !s.shared {
		return nil
	}
	_, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(manifestsLock))
	return err
}

// Manifest returns what Put stored under a key, or nil if no record has it now.
func (s *Store) Manifest(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	var manifest []byte
	err := s.db.QueryRowContext(ctx, `SELECT data FROM sbx_manifests WHERE key = $1`, key).Scan(&manifest)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return manifest, s.fail("reading a workspace's manifest", err)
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

// Outputs returns the outputs of an instance's last apply.
func (s *Store) Outputs(ctx context.Context, in model.Instance) (map[string]model.Output, error) {
	ctx, cancel := bounded(ctx)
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

// PutOutputs replaces an instance's outputs.
func (s *Store) PutOutputs(ctx context.Context, in model.Instance, outputs map[string]model.Output) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	if len(outputs) == 0 {
		_, err := s.db.ExecContext(ctx, `DELETE FROM sbx_outputs WHERE project = $1 AND instance = $2`, in.Project, in.Key)
		return s.fail("clearing outputs", err)
	}
	document, err := json.Marshal(outputs)
	if err == nil {
		const upsert = `INSERT INTO sbx_outputs (project, instance, outputs) VALUES ($1, $2, $3)
			ON CONFLICT (project, instance) DO UPDATE SET outputs = excluded.outputs`
		_, err = s.db.ExecContext(ctx, upsert, in.Project, in.Key, string(document))
	}
	return s.fail("recording outputs", err)
}
