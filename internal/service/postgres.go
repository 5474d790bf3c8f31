package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// neutralSettings override the user's PG* variables, which are for other servers.
const neutralSettings = "&sslrootcert=&sslcertmode=disable&sslnegotiation=postgres&channel_binding=disable&require_auth=" +
	"&target_session_attrs=any&min_protocol_version=3.0&max_protocol_version=3.0&connect_timeout=0"

// withPostgres logs in over TCP, which the server that an image runs while it
// initialises does not listen on.
func withPostgres(ctx context.Context, runtime sdk.Runtime, access model.Access, use func(*pgx.Conn) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	config, err := pgx.ParseConfig(access.URL + neutralSettings)
	if err != nil {
		return err
	}
	config.RuntimeParams = map[string]string{}
	config.MaxProtocolMessageBodyLen = maxReply
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return dial(ctx, runtime, access.Port) }
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx) //nolint:errcheck // the queries have ended
	if use == nil {
		return nil
	}
	return use(conn)
}

func probePostgres(ctx context.Context, runtime sdk.Runtime, access model.Access) error {
	const wrongPassword, noSuchDatabase = "28P01", "3D000"
	err := withPostgres(ctx, runtime, access, nil)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && (refusal.Code == wrongPassword || refusal.Code == noSuchDatabase) {
		return fmt.Errorf("%w (%s)", ErrOtherLogin, refusal.Message)
	}
	return err
}

// authMethod is how clients log in to an image's server.
func authMethod(s model.Service) string {
	return cmp.Or(s.Env["POSTGRES_HOST_AUTH_METHOD"], "scram-sha-256")
}

// Prepare finishes a service's setup once it is ready.
func Prepare(ctx context.Context, runtime sdk.Runtime, s model.Service, record model.Record) error {
	access := s.Access(record.Seeds())
	if s.Preset == model.Postgres && !record.NestedData && authMethod(s) != "trust" {
		if err := withPostgres(ctx, runtime, access, func(conn *pgx.Conn) error { return requirePassword(ctx, conn) }); err != nil {
			return fmt.Errorf("making the server ask for its password: %w", err)
		}
	}
	return enableExtensions(ctx, runtime, s, access)
}

// requirePassword edits the pg_hba.conf of a cluster that trusts loopback.
func requirePassword(ctx context.Context, conn *pgx.Conn) error {
	var rules string
	if err := conn.QueryRow(ctx, "SELECT pg_read_file(current_setting('hba_file'))").Scan(&rules); err != nil {
		return err
	}
	// md5 means SCRAM for a password that is stored as SCRAM, and also works on older servers.
	edited := regexp.MustCompile(`(?m)^(host.*[ \t])trust[ \t]*$`).ReplaceAllString(rules, "${1}md5")
	if edited == rules {
		return nil
	}
	tx, err := conn.Begin(ctx)
	if err != nil {
		return err
	}
	// Only a large object can be written to a file as it is. The rollback drops it.
	var object uint32
	if err = tx.QueryRow(ctx, "SELECT lo_from_bytea(0, $1)", []byte(edited)).Scan(&object); err == nil {
		_, err = tx.Exec(ctx, "SELECT lo_export($1, current_setting('hba_file'))", object)
	}
	if err = cmp.Or(err, tx.Rollback(ctx)); err == nil {
		_, err = conn.Exec(ctx, "SELECT pg_reload_conf()")
	}
	return err
}

// enableExtensions creates a service's extensions, and checks that it has them.
func enableExtensions(ctx context.Context, runtime sdk.Runtime, s model.Service, access model.Access) error {
	if len(s.Extensions) == 0 {
		return nil
	}
	return withPostgres(ctx, runtime, access, func(conn *pgx.Conn) error {
		for _, name := range s.Extensions {
			_, err := conn.Exec(ctx, "CREATE EXTENSION IF NOT EXISTS "+pgx.Identifier{name}.Sanitize()+" CASCADE")
			if err == nil {
				err = conn.QueryRow(ctx, "SELECT extname FROM pg_extension WHERE extname = $1", name).Scan(new(string))
			}
			if err != nil {
				return fmt.Errorf("enabling the extension %q: %w; install it beside the server, or use an image that has it", name, err)
			}
		}
		return nil
	})
}
