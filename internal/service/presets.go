// Package service knows how to start the preset servers, and how to tell that
// any service is ready.
package service

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// The scripts below run an installed server. They get the password in a variable,
// and keep it off their command lines.
const (
	// prelude defines need, which finds a program on PATH or in the folders that follow its package.
	prelude = `set -e
need() {
	program=$1 package=$2; shift 2
	command -v "$program" >/dev/null && return
	for folder; do [ -x "$folder/$program" ] && found=$folder; done
	[ -n "$found" ] && PATH=$found:$PATH && return
	echo "$program is not installed, or the sandbox cannot see it. Install $package, or use a backend that runs images." >&2
	exit 127
}
cd "$SBX_SERVICE_DATA"
`

	// The cluster is renamed into place once it is complete, so that a kill halfway
	// through leaves no partial cluster.
	postgresScript = prelude + `need initdb "PostgreSQL (apt install postgresql)" /usr/lib/postgresql/*/bin /usr/pgsql-*/bin /opt/homebrew/opt/postgresql*/bin
if [ ! -d cluster ]; then
	rm -rf new
	printf '%s\n' "$PASSWORD" | initdb -D new -U "$ROLE" --pwfile=/dev/stdin -A scram-sha-256 -E UTF8 --no-locale --no-sync >/dev/null
	[ "$DATABASE" = postgres ] || echo "CREATE DATABASE \"$DATABASE\"" | postgres --single -F -D new postgres >/dev/null
	mv new cluster
fi
rm -f cluster/postmaster.pid
exec postgres -D cluster -h 127.0.0.1 -p "$PORT" -k '' -F
`

	redisScript = prelude + `need redis-server "Redis (apt install redis-server)"
exec redis-server - <<EOF
bind 127.0.0.1
port $PORT
appendonly yes
$ACCOUNTS
EOF
`

	// MariaDB and MySQL each have their own way to run SQL on a new data folder.
	mysqlScript = prelude + `PATH=$PATH:/usr/sbin:/usr/libexec server=mysqld
command -v mysqld >/dev/null || ! command -v mariadbd >/dev/null || server=mariadbd
need $server "MySQL or MariaDB (apt install mariadb-server)" /opt/homebrew/opt/mysql*/bin
set -- --no-defaults
[ "$(id -u)" != 0 ] || set -- "$@" --user=root
if [ ! -d databases ]; then
	rm -rf new
	case $($server --version) in
	*MariaDB*)
		mariadb-install-db --no-defaults --datadir="$PWD/new" --auth-root-authentication-method=normal --skip-test-db --skip-name-resolve --force >install.log 2>&1 ||
			{ cat install.log >&2; exit 1; }
		printf '%s\n' "DELETE FROM mysql.global_priv WHERE Host <> 'localhost' OR User = '';" "FLUSH PRIVILEGES;" "$ACCOUNTS" | $server "$@" --datadir="$PWD/new" --bootstrap ;;
	*) printf '%s\n' "$ACCOUNTS" | $server "$@" --datadir="$PWD/new" --initialize-insecure --init-file=/dev/stdin ;;
	esac
	mv new databases
fi
exec $server "$@" --datadir="$PWD/databases" --bind-address=127.0.0.1 --port="$PORT" --socket=../socket --pid-file="$PWD/pid" --skip-name-resolve --loose-mysqlx=OFF
`

	// mongod cannot open what a kill leaves of its first start. Cached data gets a ledger once the server is
	// ready, so new data without one is set aside. It is not deleted, since sbx may have been killed just then.
	mongoScript = prelude + `need mongod "MongoDB (its server package, or conda-forge's mongodb)"
if [ -n "$CACHED" ] && [ ! -e .sbx-init ]; then
	[ -e WiredTiger ] || : >.sbx-new
	[ ! -e WiredTiger ] || [ ! -e .sbx-new ] || mv ./* "$(mktemp -d .unfinished.XXXXXX)"
fi
exec mongod --dbpath . --bind_ip 127.0.0.1 --port "$PORT" --auth --nounixsocket --quiet
`
)

// DefaultImage is a preset's official image, or "" for none.
func DefaultImage(preset model.Preset) string {
	return map[model.Preset]string{model.Postgres: "postgres:17", model.MySQL: "mysql:8.4", model.Redis: "redis:7", model.Mongo: "mongo:8"}[preset]
}

// ImageData is where a preset's container keeps its data. PostgreSQL's is always named, since its
// default differs between the image's versions.
func ImageData(s model.Service) string {
	if s.Preset == model.Postgres && s.Env["PGDATA"] != "" {
		return s.Env["PGDATA"]
	}
	return s.Preset.DataFolder()
}

// CachedData is where a sandbox has the cache that holds the data of a service that is a process.
func CachedData(s model.Service) string { return "/sbx-data/" + s.Name }

// ImageCaches are a service's caches, at their paths in its container.
func ImageCaches(s model.Service) (caches []sdk.Cache) {
	for _, cache := range s.Caches {
		caches = append(caches, sdk.Cache{Key: cache.Key, Path: path.Clean(cmp.Or(cache.Path, ImageData(s)))})
	}
	return caches
}

// Request is how to start a service, but for its files, its caches and the secrets that it declares.
// command is the service's own, in the sandbox's environment, and is unused by a preset. A password
// that is a secret must have been put in s.Password.
func Request(s model.Service, record model.Record, command sdk.ExecRequest) sdk.ServiceRequest {
	req := sdk.ServiceRequest{
		Name: s.Name, Settings: s.Settings, RestartOnFailure: s.Restart == model.OnFailure,
		Image: sdk.ServiceImage{Name: DefaultImage(s.Preset), Data: ImageData(s), Dir: s.Dir, Env: model.Merge(s.Env)},
	}
	if s.Preset != "" {
		presetOf(s, record).fill(&req, s)
		req.Process.Path = command.Path
		if s.Preset != model.Postgres || record.NestedData { // initdb takes only a folder with nothing in it
			req.Image.DataPort = s.Port
		}
		return req
	}
	if req.Image.Args = s.Command.Argv; s.Command.Line != "" {
		req.Image.Args = []string{"/bin/sh", "-c", s.Command.Line}
	}
	if !s.Command.IsZero() {
		req.Process = command
		req.Process.Dir = cmp.Or(s.Dir, command.Dir)
	}
	return req
}

// A preset is a server as a script and as an image. What has the password is listed apart.
type preset struct {
	script          string
	env, login      map[string]string
	imageEnv        map[string]string
	imageLogin      map[string]string
	args, loginArgs []string
}

func presetOf(s model.Service, record model.Record) preset {
	a, port := s.Access(record.Seeds()), strconv.Itoa(int(s.Port))
	p := preset{env: map[string]string{"PORT": port, "ROLE": a.User, "DATABASE": a.Database}, login: map[string]string{"PASSWORD": a.Password}}
	switch s.Preset {
	case model.Postgres:
		p.script, p.args = postgresScript, []string{"postgres", "-h", model.Loopback, "-p", port}
		p.imageLogin = map[string]string{"POSTGRES_PASSWORD": a.Password}
		p.imageEnv = map[string]string{
			"POSTGRES_USER": a.User, "POSTGRES_DB": a.Database, "PGDATA": ImageData(s),
			// Otherwise the image would trust loopback, where ports and links arrive too.
			"POSTGRES_INITDB_ARGS": "--auth-host=" + authMethod(s) + " " + s.Env["POSTGRES_INITDB_ARGS"],
		}
		if record.NestedData {
			// initdb must own its folder, and the top of a pod's volume is root's.
			p.imageEnv["PGDATA"] = path.Join(ImageData(s), "cluster")
		}
	case model.MySQL:
		// Arguments that start with an option suit the entrypoints of MySQL and of MariaDB.
		p.script, p.args = mysqlScript, []string{"--bind-address=" + model.Loopback, "--port=" + port, "--loose-mysqlx=OFF"}
		p.login["ACCOUNTS"] = mysqlAccounts(a)
		p.imageEnv, p.imageLogin = map[string]string{"MYSQL_DATABASE": a.Database}, map[string]string{"MYSQL_ROOT_PASSWORD": a.Password}
		if a.User != mysqlRoot {
			p.imageEnv["MYSQL_USER"], p.imageLogin["MYSQL_PASSWORD"] = a.User, a.Password
		}
	case model.Redis:
		p.script, p.args = redisScript, []string{"redis-server", "--bind", model.Loopback, "--port", port, "--appendonly", "yes"}
		p.login["ACCOUNTS"], p.loginArgs = "requirepass "+redisQuote(a.Password), []string{"--requirepass", a.Password}
		if a.User != redisDefaultUser {
			p.login["ACCOUNTS"] += fmt.Sprintf("\nuser %s on %s allkeys allchannels allcommands", a.User, redisQuote(">"+a.Password))
			p.loginArgs = append(p.loginArgs, redisUser(a.User, ">"+a.Password)...)
		}
		if s.HasSecretPassword() {
			// Anyone on the engine's machine can list arguments. Versions before 6.2 do not take these.
			p.loginArgs = nil
			for _, user := range slices.Compact([]string{redisDefaultUser, a.User}) {
				p.loginArgs = append(p.loginArgs, redisUser(user, fmt.Sprintf("#%x", sha256.Sum256([]byte(a.Password))))...)
			}
		}
	case model.Mongo:
		p.script, p.args = mongoScript, []string{"mongod", "--bind_ip", model.Loopback, "--port", port, "--auth", "--quiet"}
		if s.CachesData() {
			p.env["CACHED"] = "yes"
		}
	}
	return p
}

func (p preset) fill(req *sdk.ServiceRequest, s model.Service) {
	req.Process = sdk.ExecRequest{Argv: []string{"/bin/sh", "-c", p.script}, Env: model.Merge(s.Env, p.env)}
	maps.Copy(req.Image.Env, p.imageEnv)
	if req.Image.Args = p.args; s.HasSecretPassword() {
		req.Secrets, req.Image.SecretArgs = model.Merge(p.login, p.imageLogin), p.loginArgs
		return
	}
	req.Image.Args = append(req.Image.Args, p.loginArgs...)
	maps.Copy(req.Process.Env, p.login)
	maps.Copy(req.Image.Env, p.imageLogin)
}

// ClientEnv points a preset's own command-line client at it.
func ClientEnv(preset model.Preset, a model.Access) map[string]string {
	port := strconv.Itoa(int(a.Port))
	env := map[model.Preset]map[string]string{
		model.Postgres: {
			"PGHOST": a.Host, "PGPORT": port, "PGUSER": a.User, "PGPASSWORD": a.Password, "PGDATABASE": a.Database,
			"POSTGRES_USER": a.User, "POSTGRES_PASSWORD": a.Password, "POSTGRES_DB": a.Database,
		},
		model.MySQL: {
			"MYSQL_HOST": a.Host, "MYSQL_TCP_PORT": port, "MYSQL_PWD": a.Password,
			"MYSQL_USER": a.User, "MYSQL_PASSWORD": a.Password, "MYSQL_ROOT_PASSWORD": a.Password, "MYSQL_DATABASE": a.Database,
		},
		model.Redis: {"REDISCLI_AUTH": a.Password},
		model.Mongo: {"MONGO_URL": a.URL},
	}[preset]
	maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
	return env
}

const redisDefaultUser = "default"

// redisUser is the arguments for a user with all rights.
func redisUser(name, passwordRule string) []string {
	return []string{"--user", name, "on", passwordRule, "allkeys", "allchannels", "allcommands"}
}

// redisQuote writes any text as one word of a redis.conf.
func redisQuote(text string) string {
	var quoted strings.Builder
	for _, b := range []byte(text) {
		fmt.Fprintf(&quoted, `\x%02x`, b)
	}
	return `"` + quoted.String() + `"`
}
