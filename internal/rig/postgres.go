package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

const (
	postgresName = "postgres"

	// postgresUser runs the server when the rig is root, which PostgreSQL refuses to be.
	postgresUser = 65534
)

// Postgres returns the URL of a new, empty database on the rig's server.
func Postgres(t testing.TB) string {
	t.Helper()
	server := postgresIn(require(t, postgresName).folder(postgresName))
	name := "test_" + strings.ToLower(rand.Text())
	if err := server.run(t.Context(), "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return server.url(name)
}

// Pooled returns the URL of a new database behind a PgBouncer that ends with the
// test. Settings are lines of its configuration, such as "pool_mode = transaction".
func Pooled(t testing.TB, settings ...string) string {
	t.Helper()
	database, err := pgx.ParseConfig(Postgres(t))
	if err != nil {
		t.Fatal(err)
	}
	dir, err := os.MkdirTemp(require(t, postgresName).Dir, "b")
	if err == nil && os.Getuid() == 0 {
		err = os.Chown(dir, postgresUser, postgresUser)
	}
	if err != nil {
		t.Fatal(err)
	}
	config := fmt.Sprintf("[databases]\npostgres = host=%s dbname=%s user=rig\n[pgbouncer]\nlisten_port = 5432\nunix_socket_dir = %s\nauth_type = any\n%s\n",
		database.Host, database.Database, dir, strings.Join(settings, "\n"))
	if err := os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(config), 0o644); err != nil {
		t.Fatal(err)
	}
	pooler, program := postgresServer(dir), "pgbouncer"
	if _, err := exec.LookPath(program); err != nil {
		program = "/usr/sbin/pgbouncer" // which a user's PATH lacks
	}
	process, err := startProcess(t.Context(), dir, pooler.command(context.WithoutCancel(t.Context()), program, "pgbouncer.ini"),
		func(ctx context.Context) error { return pooler.run(ctx, "SELECT 1") })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = process.cmd.Process.Kill() // It may have ended already.
		<-process.ended
	})
	return pooler.url("postgres")
}

// A Database is a PostgreSQL server that belongs to one test.
type Database struct {
	URL string

	t       testing.TB
	server  postgresServer
	process *process
}

// OwnPostgres starts a server that the test may restart, and that ends with it.
func OwnPostgres(t testing.TB) *Database {
	t.Helper()
	dir, err := os.MkdirTemp(require(t, postgresName).Dir, "p")
	if err != nil {
		t.Fatal(err)
	}
	server := postgresServer(dir)
	if err := server.initialise(t.Context()); err != nil {
		t.Fatal(err)
	}
	d := &Database{URL: server.url("postgres"), t: t, server: server}
	d.Restart()
	t.Cleanup(func() { crash(d.process) })
	return d
}

// Restart ends the server as a crash would, and returns once it answers again.
func (d *Database) Restart() {
	d.t.Helper()
	if d.process != nil {
		crash(d.process)
	}
	process, err := d.server.start(d.t.Context())
	if err != nil {
		d.t.Fatal(err)
	}
	d.process = process
}

// crash is PostgreSQL's immediate shutdown, which ends its children too.
func crash(p *process) {
	_ = p.cmd.Process.Signal(syscall.SIGQUIT) // It may have ended already.
	<-p.ended
}

func startPostgres(ctx context.Context, dir string) (stop func(), err error) {
	server := postgresIn(dir)
	if err := os.Mkdir(string(server), 0o700); err != nil {
		return nil, err
	}
	if err := server.initialise(ctx); err != nil {
		return nil, err
	}
	process, err := server.start(ctx)
	if err != nil {
		return nil, err
	}
	return func() { crash(process) }, nil
}

// postgresServer is a server's folder, which holds its socket. It is inside the
// rig's own, and goes with that.
type postgresServer string

func postgresIn(dir string) postgresServer { return postgresServer(filepath.Join(dir, "server")) }

func (s postgresServer) initialise(ctx context.Context) error {
	if os.Getuid() == 0 {
		if err := os.Chown(string(s), postgresUser, postgresUser); err != nil {
			return err
		}
	}
	initdb := s.command(ctx, "initdb", "--pgdata=data", "--username=rig", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
	output, err := initdb.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("PostgreSQL is not installed")
	} else if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return nil
}

func (s postgresServer) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	// Debian keeps the server's programs off PATH.
	if installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program); len(installed) > 0 {
		program = installed[len(installed)-1]
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = string(s)
	if os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: postgresUser, Gid: postgresUser}}
	}
	return cmd
}

func (s postgresServer) start(ctx context.Context) (*process, error) {
	// Nothing here outlives the machine, so it need not wait for the disk.
	cmd := s.command(context.WithoutCancel(ctx), "postgres", "-D", "data", "-k", string(s), "-c", "listen_addresses=", "-c", "fsync=off")
	return startProcess(ctx, string(s), cmd, func(ctx context.Context) error { return s.run(ctx, "SELECT 1") })
}

func (s postgresServer) url(database string) string {
	return "postgres://rig@/" + database + "?port=5432&host=" + url.QueryEscape(string(s))
}

func (s postgresServer) run(ctx context.Context, statement string) error {
	conn, err := pgx.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statement)
	return errors.Join(err, conn.Close(ctx))
}
