package service

import (
	"context"
	"fmt"
	"net"

	"github.com/jackc/pgx/v5"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// neutralSettings overrule the user's PG* variables, which are for other servers.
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
	defer conn.Close(ctx) //nolint:errcheck // nothing is left to lose
	if use == nil {
		return nil
	}
	return use(conn)
}

// EnableExtensions creates a ready service's extensions, and checks that it has them.
func EnableExtensions(ctx context.Context, runtime sdk.Runtime, s model.Service, access model.Access) error {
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
