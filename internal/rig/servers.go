package rig

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Stand-ins for the official images, made of [Busybox] and this machine's own
// servers. An engine has one only once a test names it.
const (
	// PostgresImage honours POSTGRES_USER, _PASSWORD, _DB, _INITDB_ARGS and
	// _HOST_AUTH_METHOD, PGDATA and /docker-entrypoint-initdb.d/*.sql, and takes arguments such as "postgres -p 5433".
	PostgresImage = "sbx.test/postgres:latest"
	// RedisImage takes arguments such as "redis-server --port 6380", and keeps its data in /data.
	RedisImage = "sbx.test/redis:latest"
	// MySQLImage is MariaDB. It honours MYSQL_ROOT_PASSWORD, _USER, _PASSWORD and _DATABASE, and
	// takes arguments such as "--port=3307".
	MySQLImage = "sbx.test/mysql:latest"
)

// The entrypoints are as strict as the official ones. They start as root or as any other user, and
// root runs the server as nobody.
const (
	entrypointHead = `#!/bin/sh -e
case "$1" in -*) set -- "$server" "$@" ;; esac
[ "$1" = "$server" ] || exec "$@"
mkdir -p $folders
if [ "$(id -u)" = 0 ]; then
  chown -R nobody $folders
  exec su -p -s /bin/sh -- nobody -c 'exec "$0" "$@"' /entrypoint "$@"
fi
`
	// By default, initdb trusts loopback. It also fails on a folder that its user does not own, where
	// the entrypoint ignores a failed chmod.
	postgresStart = `chmod 700 "$PGDATA" || :
user=${POSTGRES_USER:-postgres}
database=${POSTGRES_DB:-$user}
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  [ "$POSTGRES_HOST_AUTH_METHOD" = trust ] || : "${POSTGRES_PASSWORD:?must be set for a new database}"
  # initdb needs a name for its uid. The official image makes one up, too.
  whoami >/dev/null 2>&1 || echo "postgres:x:$(id -u):$(id -g)::/:/bin/false" >>/etc/passwd
  printf '%s\n' "${POSTGRES_PASSWORD:-unused}" |
    eval 'initdb --username="$user" --pwfile=/dev/stdin --encoding=UTF8 --no-locale --no-sync' "$POSTGRES_INITDB_ARGS"
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
  echo "host all all all ${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}" >>"$PGDATA/pg_hba.conf"
  # A first server gets the same arguments, but is to listen only on its socket.
  (shift; pg_ctl -w -o "$* -F -c listen_addresses='' -p 5432" start >/dev/null)
  [ "$database" = postgres ] || PGPASSWORD=$POSTGRES_PASSWORD psql -U "$user" -d postgres -c "CREATE DATABASE \"$database\""
  for script in /docker-entrypoint-initdb.d/*.sql; do
    [ ! -e "$script" ] || PGPASSWORD=$POSTGRES_PASSWORD psql -v ON_ERROR_STOP=1 -U "$user" -d "$database" -f "$script"
  done
  pg_ctl -w -m fast stop
fi
# The official image stops on SIGINT, which waits for no client. An import cannot set that.
trap 'kill -INT $!; wait $!; exit' TERM
"$@" &
wait $! || exit
`
	mysqlStart = `data=/var/lib/mysql
if [ ! -d $data/mysql ]; then
  : "${MYSQL_ROOT_PASSWORD:?must be set for a new database}"
  [ "$MYSQL_USER" != root ] || { echo "MYSQL_USER cannot be root" >&2; exit 1; }
  mariadb-install-db --no-defaults --datadir=$data --auth-root-authentication-method=normal --skip-test-db --skip-name-resolve --force >/dev/null
  {
    echo "DELETE FROM mysql.global_priv WHERE User = 'root' OR User = '';"
    echo "FLUSH PRIVILEGES;"
    echo "GRANT ALL ON *.* TO root@'%' IDENTIFIED BY '$MYSQL_ROOT_PASSWORD' WITH GRANT OPTION;"
    [ -z "$MYSQL_DATABASE" ] || echo "CREATE DATABASE $MYSQL_DATABASE;"
    [ -z "$MYSQL_USER" ] || echo "GRANT ALL ON $MYSQL_DATABASE.* TO '$MYSQL_USER'@'%' IDENTIFIED BY '$MYSQL_PASSWORD';"
  } | mariadbd --datadir=$data --bootstrap
fi
exec "$@" --datadir=$data
`
)

// A serverImage is a recipe.
type serverImage struct {
	server   string   // the program that the entrypoint prepares for
	folders  string   // that it writes to, as shell words
	start    string   // shell lines that start it, as its user
	programs []string // which need their libraries
	files    []string // and folders
	open     []string // folders that every user may write to
	changes  []string
}

func postgresImage() (serverImage, error) {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(installed) == 0 {
		return serverImage{}, errors.New("PostgreSQL is not installed")
	}
	bin := filepath.Dir(installed[len(installed)-1])
	programs, _ := filepath.Glob(filepath.Dir(bin) + "/lib/*.so")
	for _, name := range []string{"postgres", "initdb", "pg_ctl", "psql", "pg_isready"} {
		programs = append(programs, filepath.Join(bin, name))
	}
	return serverImage{
		server: "postgres", folders: `"$PGDATA" /var/run/postgresql`, start: postgresStart, programs: programs,
		files: []string{"/usr/share/postgresql/" + filepath.Base(filepath.Dir(bin)), "/usr/share/zoneinfo"},
		open:  []string{"/var/lib/postgresql/data", "/var/run/postgresql"},
		changes: []string{
			"ENV PATH=" + bin + ":/usr/bin:/bin", "ENV PGDATA=/var/lib/postgresql/data", "VOLUME /var/lib/postgresql/data",
		},
	}, nil
}

func redisImage() (serverImage, error) {
	if _, err := os.Stat("/usr/bin/redis-server"); err != nil {
		return serverImage{}, errors.New("redis-server is not installed")
	}
	return serverImage{
		server: "redis-server", folders: "/data", start: `exec "$@"`, programs: []string{"/usr/bin/redis-server", "/usr/bin/redis-cli"},
		changes: []string{"ENV PATH=/usr/bin:/bin", "VOLUME /data", "WORKDIR /data"},
	}, nil
}

func mysqlImage() (serverImage, error) {
	if _, err := os.Stat("/usr/sbin/mariadbd"); err != nil {
		return serverImage{}, errors.New("MariaDB is not installed")
	}
	scripts, _ := filepath.Glob("/usr/share/m[ay]*/*.sql") // in mysql or in mariadb, by its release
	messages, _ := filepath.Glob("/usr/share/m[ay]*/english")
	return serverImage{
		server: "mariadbd", folders: "/var/lib/mysql /run/mysqld", start: mysqlStart,
		programs: []string{"/usr/sbin/mariadbd", "/usr/bin/mariadb", "/usr/bin/my_print_defaults"},
		files:    slices.Concat(scripts, messages, []string{"/usr/bin/mariadb-install-db"}),
		changes:  []string{"ENV PATH=/usr/sbin:/usr/bin:/bin", "VOLUME /var/lib/mysql"},
	}, nil
}

func serverImages() map[string]func() (serverImage, error) {
	return map[string]func() (serverImage, error){PostgresImage: postgresImage, RedisImage: redisImage, MySQLImage: mysqlImage}
}

func openServerImage(image string) (archive io.ReadCloser, changes []string, err error) {
	s, err := serverImages()[image]()
	if err != nil {
		return nil, nil, err
	}
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(writeBusybox(writer, 0o666, s.write)) }()
	return reader, append(s.changes, `ENTRYPOINT ["/entrypoint"]`, `CMD ["`+s.server+`"]`), nil
}

func (s serverImage) write(archive *tar.Writer) error {
	var programs []string
	for _, program := range s.programs {
		// The JIT compiler is optional, and larger than all the rest.
		if !strings.Contains(program, "llvmjit") {
			programs = append(programs, program)
		}
	}
	linked, err := exec.Command("ldd", programs...).Output()
	if err != nil {
		return fmt.Errorf("listing the libraries of %s: %w", s.server, err)
	}
	c := copier{archive: archive, copied: map[string]bool{"/": true, "/usr": true, "/usr/bin": true}} // Busybox has these
	for _, library := range regexp.MustCompile(`(/\S+) \(0x`).FindAllSubmatch(linked, -1) {
		programs = append(programs, string(library[1]))
	}
	for _, program := range programs {
		err = errors.Join(err, c.copy(program))
	}
	for _, root := range s.files {
		err = errors.Join(err, filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
			if err == nil {
				err = c.copy(name)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil // a dangling link
			}
			return err
		}))
	}
	for _, name := range []string{"var/lib/", "var/lib/postgresql/", "var/run/"} {
		err = errors.Join(err, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755}))
	}
	for _, name := range s.open {
		err = errors.Join(err, archive.WriteHeader(&tar.Header{Name: name[1:] + "/", Mode: 0o1777, Uid: 65534, Gid: 65534}))
	}
	shebang, rest, _ := strings.Cut(entrypointHead, "\n")
	script := shebang + "\nserver=" + s.server + "\n" + strings.ReplaceAll(rest, "$folders", s.folders) + s.start
	return errors.Join(err, c.add("/entrypoint", []byte(script)))
}

// A copier puts this machine's files into an archive, at the same paths and following links.
type copier struct {
	archive *tar.Writer
	copied  map[string]bool
}

func (c copier) copy(name string) error {
	if c.copied[name] {
		return nil
	}
	c.copied[name] = true
	info, err := os.Stat(name)
	if err == nil {
		err = c.copy(path.Dir(name))
	}
	if err != nil {
		return err
	}
	if info.IsDir() {
		return c.archive.WriteHeader(&tar.Header{Name: name[1:] + "/", Mode: 0o755})
	}
	content, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	return c.add(name, content)
}

func (c copier) add(name string, content []byte) error {
	if err := c.archive.WriteHeader(&tar.Header{Name: name[1:], Mode: 0o755, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := c.archive.Write(content)
	return err
}
