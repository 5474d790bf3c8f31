package state

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// schemaVersion is the layout of the tables and of the documents in them.
const schemaVersion = 1

const schema = `
CREATE TABLE meta (
	version    INTEGER NOT NULL,
	owner      TEXT NOT NULL,
	digest_key TEXT NOT NULL
);
CREATE TABLE sandboxes (
	id       TEXT PRIMARY KEY,
	project  TEXT NOT NULL,
	instance TEXT NOT NULL,
	block    TEXT NOT NULL,
	manifest TEXT NOT NULL,
	record   TEXT NOT NULL
);
CREATE INDEX sandboxes_by_block ON sandboxes (project, instance, block);
CREATE INDEX sandboxes_by_manifest ON sandboxes (manifest);
CREATE TABLE manifests (
	key  TEXT PRIMARY KEY,
	data BLOB NOT NULL
);
CREATE TABLE outputs (
	project  TEXT NOT NULL,
	instance TEXT NOT NULL,
	outputs  TEXT NOT NULL,
	PRIMARY KEY (project, instance)
);`

// Open opens the SQLite state in home, making it on first use.
func Open(ctx context.Context, home string) (*Store, error) {
	s := &Store{location: filepath.Join(home, "state.db"), lockDir: filepath.Join(home, "locks")}
	if _, err := os.Stat(s.location); err != nil {
		if errors.Is(err, fs.ErrNotExist) {
			err = s.create(ctx)
		}
		if err != nil {
			return nil, diag.Errorf(sdk.CodeOf(err), "State cannot be created", "%v\nSet SBX_HOME to a folder that you can write to.", err)
		}
	}
	var err error
	if s.db, err = connect(s.location); err != nil {
		return nil, s.fail("connecting", err)
	}
	if err := s.readMeta(ctx); err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	return s, nil
}

func connect(path string) (*sql.DB, error) {
	// Writers take the lock at BEGIN, where SQLite can wait for it. An intent
	// must outlive a power cut, hence FULL.
	const options = "mode=rw&_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=synchronous(FULL)"
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options}).String())
	if err == nil {
		// Goroutines queue here, which is fairer than SQLite's retries.
		db.SetMaxOpenConns(1)
	}
	return db, err
}

func (s *Store) readMeta(ctx context.Context) error {
	var version int
	err := s.db.QueryRowContext(ctx, `SELECT version, owner, digest_key FROM meta`).Scan(&version, &s.owner, &s.digestKey)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return diag.Errorf(sdk.CodeInternal, "State cannot be read",
			"%s: %v\nIf the file is damaged, restore it from a backup. Moving it away starts afresh, but sbx then forgets the sandboxes that it recorded.", s.location, err)
	case version > schemaVersion:
		return diag.Errorf(sdk.CodeUnsupported, "State is from a newer sbx",
			"%s has schema version %d, and this sbx reads up to %d. Upgrade sbx.", s.location, version, schemaVersion)
	}
	return nil
}

// create builds the database aside and renames it into place. So a file that
// exists but has no tables is damaged, and is never taken for an empty state.
func (s *Store) create(ctx context.Context) error {
	unlock, err := lockFile(ctx, filepath.Join(s.lockDir, "create"), "creating state", time.Minute, nil)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Stat(s.location); err == nil {
		return nil // another process came first
	}

	draft := s.location + ".new"
	for _, stale := range []string{draft, draft + "-journal", draft + "-wal", s.location + "-wal", s.location + "-shm"} {
		if err := os.Remove(stale); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return err
	}
	db, err := connect(draft)
	if err != nil {
		return err
	}
	owner := strings.ToLower(rand.Text()[:16])
	_, err = db.ExecContext(ctx, fmt.Sprintf("BEGIN; %s INSERT INTO meta VALUES (%d, '%s', '%s'); COMMIT; PRAGMA journal_mode = WAL",
		schema, schemaVersion, owner, rand.Text()))
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, s.location); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(s.location))
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
