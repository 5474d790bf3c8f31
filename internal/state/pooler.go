package state

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// poolerTimeout is how long a second client waits for a session. A pool in
// session mode that has none to spare keeps it waiting.
const poolerTimeout = time.Second

var errSharedSession = errors.New("a pooler shares this connection's session with other clients, so it cannot hold a lock")

// sessionOf returns the server's process for a connection, and an error if that
// is shared with other clients, as behind a pooler in transaction mode.
func sessionOf(ctx context.Context, conn *pgx.Conn) (uint32, error) {
	own, err := serverProcess(ctx, conn)
	if err != nil || own == conn.PgConn().PID() { // a pooler reports a made-up PID at login
		return own, err
	}
	other, err := pgx.ConnectConfig(ctx, conn.Config())
	if err != nil {
		return own, nil //nolint:nilerr // the pooler may be full; each lock checks its session too
	}
	defer other.Close(ctx) //nolint:errcheck // it only ran a read-only query
	// The order is irregular, so that a round-robin pool cannot keep the two apart by chance.
	for _, client := range []*pgx.Conn{other, conn, conn, other, other, conn} {
		if client == conn {
			if now, err := serverProcess(ctx, conn); err != nil || now != own {
				return 0, cmp.Or(err, errSharedSession)
			}
			continue
		}
		limited, cancel := context.WithTimeout(ctx, poolerTimeout)
		theirs, err := serverProcess(limited, other)
		cancel()
		if err == nil && theirs == own {
			return 0, errSharedSession
		}
	}
	return own, nil
}

// serverProcess prepares no statement, which would stay behind in a shared session.
func serverProcess(ctx context.Context, conn *pgx.Conn) (pid uint32, err error) {
	err = conn.QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeSimpleProtocol).Scan(&pid)
	return pid, err
}
