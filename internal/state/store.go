// Package state keeps the records of sandboxes, and the locks that let one
// command at a time change an instance.
package state

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Store is an open state. It is safe for concurrent use, and so is the state
// itself by other processes.
type Store struct {
	db       *sql.DB
	location string
	locks    locker
	shared   bool

	owner   string
	digests digester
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
		s.digests.home = home
		err = s.readMeta(ctx)
	}
	if err != nil {
		if s != nil {
			_ = s.Close() // the first error is the one to report
		}
		return nil, err
	}
	return s, nil
}

// queryContext is the context of a query. The user's cancellation is left out: it
// would close the connection, and lose the lock that cleaning up needs.
func queryContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return awake.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
}

// CheckLocks returns an error if the locks that were taken have been lost.
func (s *Store) CheckLocks(ctx context.Context) error {
	if !s.shared {
		return nil
	}
	ctx, cancel := queryContext(ctx)
	defer cancel()
	_, err := s.db.ExecContext(ctx, `SELECT 1`)
	return s.fail("checking the lock", err)
}

// Sweep removes what locks leave behind when their holders are killed, and old cached digests.
func (s *Store) Sweep() {
	s.digests.sweep()
	if files, ok := s.locks.(fileLocks); ok {
		files.sweep()
	}
}

// Location says where the state is, for messages.
func (s *Store) Location() string { return s.location }

// Owner is this state's label on all that is made for its sandboxes.
func (s *Store) Owner() string { return s.owner }

// Shared reports whether other machines may use the state.
func (s *Store) Shared() bool { return s.shared }

// Close releases the database.
func (s *Store) Close() error { return s.db.Close() }

func (s *Store) fail(doing string, err error) error {
	if err == nil {
		return nil
	}
	return sdk.Errorf(sdk.CodeUnavailable, "%s in state (%s): %w", doing, s.location, err)
}

func (s *Store) transact(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
	ctx, cancel := queryContext(ctx)
	defer cancel()
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := work(ctx, tx); err != nil {
		_ = tx.Rollback() // the first error is the one to report
		return err
	}
	return tx.Commit()
}
