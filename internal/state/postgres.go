package state

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	connectTimeout = 10 * time.Second

	// schemaLock lets one of several first users make the tables.
	schemaLock = 0x7362785f696e6974 // "sbx_init"

	// manifestsLock keeps a manifest from being dropped while another
	// transaction starts to use it. SQLite has one writer at a time anyway.
	manifestsLock = 0x7362785f6d616e69 // "sbx_mani"
)

var errLockLost = errors.New("the connection to the database was lost, and with it the lock; run the command again")

// openPostgres uses one connection for queries and locks alike. The server
// drops the locks when that breaks, and no other is made while sbx believes it
// holds one, so nothing can be written without its lock.
func openPostgres(ctx context.Context, url string) (*Store, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The parser's own message can quote the password.
		return nil, diag.Errorf(sdk.CodeInvalid, "Invalid SBX_STATE",
			"Write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded, and check its options and the files that they name.")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	locks := &advisoryLocks{held: map[int64]int{}}
	locks.db = stdlib.OpenDB(*config,
		stdlib.OptionBeforeConnect(func(context.Context, *pgx.ConnConfig) error {
			if locks.count.Load() > 0 {
				return errLockLost
			}
			return nil
		}),
		stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
			// So that the locks of a machine that vanished go within half a minute.
			_, err := conn.Exec(ctx, `SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3`)
			if err == nil {
				var session uint32
				session, err = sessionOf(ctx, conn)
				locks.session.Store(session)
			}
			if err != nil {
				_ = conn.Close(ctx) // the first error is the one to report
			}
			return err
		}),
	)
	locks.db.SetMaxOpenConns(1)
	s := &Store{db: locks.db, locks: locks, shared: true, location: fmt.Sprintf("postgres://%s:%d/%s", config.Host, config.Port, config.Database)}
	if err := s.db.PingContext(ctx); errors.Is(err, errSharedSession) {
		return s, diag.Errorf(sdk.CodeUnsupported, "State is behind a pooler in transaction mode",
			"%s: %v.\nPoint SBX_STATE at the database itself, or at a pool in session mode.", s.location, errSharedSession)
	} else if err != nil {
		return s, cmp.Or(ctx.Err(), error(diag.Errorf(sdk.CodeUnavailable, "Cannot connect to state", "%s: %v\nCheck SBX_STATE, and that the server is up.", s.location, err)))
	}
	if err := s.createTables(ctx); err != nil {
		return s, diag.Errorf(sdk.CodeUnavailable, "State cannot be created", "%s: %v\nThe first user of a database must be allowed to create tables in it.", s.location, err)
	}
	return s, nil
}

func (s *Store) createTables(ctx context.Context) error {
	const present = `SELECT EXISTS (SELECT 1 FROM pg_tables WHERE tablename = 'sbx_meta' AND schemaname = ANY (current_schemas(false)))`
	return s.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		var exists bool
		if err := tx.QueryRowContext(ctx, present).Scan(&exists); err != nil || exists {
			return err
		}
		if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(schemaLock)); err != nil {
			return err
		}
		if err := tx.QueryRowContext(ctx, present).Scan(&exists); err != nil || exists {
			return err
		}
		_, err := tx.ExecContext(ctx, schema("BYTEA"))
		return err
	})
}

// isReadOnly reports whether PostgreSQL refused a write for lack of rights, or as a standby.
func isReadOnly(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (refusal.Code == "42501" || refusal.Code == "25006")
}

// advisoryLocks are the session locks of the store's one connection.
type advisoryLocks struct {
	db      *sql.DB
	count   atomic.Int32  // of the locks held
	session atomic.Uint32 // the server's process

	// A session can take its own locks again, so goroutines exclude each other here.
	mu   sync.Mutex
	held map[int64]int // how many share each lock, or exclusive
}

const exclusive = -1

func (l *advisoryLocks) try(ctx context.Context, name [sha256.Size]byte, shared bool, note string) (release func(), holder string, err error) {
	key, mode, holders := int64(binary.BigEndian.Uint64(name[:])>>1), "", exclusive
	if shared {
		mode, holders = "_shared", 1
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[key] == exclusive || l.held[key] > 0 && !shared {
		return nil, "this sbx", nil
	}

	ctx, cancel := queryContext(ctx)
	defer cancel()
	// Kept until the lock is counted, so that it cannot be replaced unnoticed.
	conn, err := l.db.Conn(ctx)
	if err != nil {
		return nil, "", err
	}
	defer conn.Close()
	host, _ := os.Hostname() // it is only a hint
	var taken bool
	var application string
	query := `SELECT pg_try_advisory_lock` + mode + `($1), set_config('application_name', $2, false) WHERE pg_backend_pid() = $3`
	if err := conn.QueryRowContext(ctx, query, key, note+" on "+host, int64(l.session.Load())).Scan(&taken, &application); errors.Is(err, sql.ErrNoRows) {
		return nil, "", errSharedSession
	} else if err != nil {
		return nil, "", err
	}
	if !taken {
		const whoHolds = `SELECT coalesce(max(application_name), '') FROM pg_locks JOIN pg_stat_activity USING (pid)
			WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1`
		err := conn.QueryRowContext(ctx, whoHolds, key).Scan(&holder)
		return nil, holder, err
	}
	l.held[key] += holders
	l.count.Add(1)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		ctx, cancel := queryContext(ctx)
		defer cancel()
		// This fails only with the connection, which releases the lock too.
		_, _ = l.db.ExecContext(ctx, `SELECT pg_advisory_unlock`+mode+`($1)`, key)
		l.held[key] -= holders
		l.count.Add(-1)
	}, "", nil
}
