package state

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

func openSQLite(ctx context.Context, home string) (*Store, error) {
	s := &Store{location: filepath.Join(home, "state.db"), locks: locksIn(home)}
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
	return s, nil
}

func connect(path string) (*sql.DB, error) {
	// Writers take the lock at BEGIN, where SQLite can wait for it. A record
	// must survive a power cut, hence FULL.
	const options = "mode=rw&_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=synchronous(FULL)"
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options}).String())
	if err == nil {
		// Goroutines queue here, which is fairer than SQLite's retries.
		db.SetMaxOpenConns(1)
	}
	return db, err
}

// create builds the database under another name and renames it into place. So a file that
// exists but has no tables is damaged, and is never mistaken for an empty state.
func (s *Store) create(ctx context.Context) error {
	unlock, err := s.Lock(ctx, LockRequest{Name: "create", Operation: "creating state", Timeout: time.Minute})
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
	_, err = db.ExecContext(ctx, "BEGIN;"+schema("BLOB")+"COMMIT; PRAGMA journal_mode = WAL")
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, s.location); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(s.location))
}
