package state

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
)

// ManifestKey is the key that Put stores a manifest under.
func ManifestKey(manifest []byte) string {
	sum := sha256.Sum256(manifest)
	return hex.EncodeToString(sum[:])
}

// Manifest returns what Put stored under a key, or nil if no record has it now.
func (s *Store) Manifest(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := queryContext(ctx)
	defer cancel()
	var manifest []byte
	err := s.db.QueryRowContext(ctx, `SELECT data FROM sbx_manifests WHERE key = $1`, key).Scan(&manifest)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return manifest, s.fail("reading a workspace's manifest", err)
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
