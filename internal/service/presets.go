// Package service knows how to start the preset servers, and how to tell that
// any service is ready.
package service

import (
	"cmp"
	"maps"
	"path"
	"strconv"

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
	printf '%s\n' "$PASSWORD" >password
	initdb -D new -U "$ROLE" --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync >/dev/null
	echo "CREATE DATABASE $DATABASE" | postgres --single -F -D new postgres >/dev/null
	rm password
	mv new cluster
fi
rm -f cluster/postmaster.pid
exec postgres -D cluster -h 127.0.0.1 -p "$PORT" -k '' -F
`

	redisScript = prelude + `need redis-server "Redis (apt install redis-server)"
printf 'bind 127.0.0.1\nport %s\nrequirepass %s\nappendonly yes\n' "$PORT" "$PASSWORD" >redis.conf
exec redis-server ./redis.conf
`

	mongoScript = prelude + `need mongod "MongoDB (its server package, or conda-forge's mongodb)"
exec mongod --dbpath . --bind_ip 127.0.0.1 --port "$PORT" --auth --nounixsocket --quiet
`
)

// Request is how to start a service. command is the service's own, in the
// sandbox's environment, and is unused by a preset.
func Request(s model.Service, record model.Record, command sdk.ExecRequest) sdk.ServiceRequest {
	access := s.Access(record.Seed)
	req := sdk.ServiceRequest{Name: s.Name, Settings: s.Settings, Image: sdk.ServiceImage{Env: map[string]string{}}}
	maps.Copy(req.Image.Env, s.Env)
	port := strconv.Itoa(int(s.Port))
	var script string
	switch s.Preset {
	case model.Postgres:
		script = postgresScript
		req.Image.Name, req.Image.Args = "postgres:17", []string{"postgres", "-h", model.Loopback, "-p", port}
		// Named, since its default differs between the image's versions.
		req.Image.Data = cmp.Or(s.Env["PGDATA"], "/var/lib/postgresql/data")
		if req.Image.Env["PGDATA"] = req.Image.Data; record.NestedData {
			// initdb must own its folder, and the top of a pod's volume is root's.
			req.Image.Env["PGDATA"] = path.Join(req.Image.Data, "cluster")
		}
		// Otherwise the image would trust loopback, where ports and links arrive too.
		req.Image.Env["POSTGRES_INITDB_ARGS"] = "--auth-host=" + authMethod(s) + " " + s.Env["POSTGRES_INITDB_ARGS"]
		maps.Copy(req.Image.Env, map[string]string{"POSTGRES_USER": access.User, "POSTGRES_PASSWORD": access.Password, "POSTGRES_DB": access.Database})
	case model.Redis:
		script = redisScript
		req.Image.Name, req.Image.Data = "redis:7", "/data"
		req.Image.Args = []string{"redis-server", "--bind", model.Loopback, "--port", port, "--requirepass", access.Password, "--appendonly", "yes"}
	case model.Mongo:
		script, req.Image.Data = mongoScript, "/data/db"
		req.Image.Name, req.Image.Args = "mongo:8", []string{"mongod", "--bind_ip", model.Loopback, "--port", port, "--auth", "--quiet"}
	default:
		if req.Image.Args = s.Command.Argv; s.Command.Line != "" {
			req.Image.Args = []string{"/bin/sh", "-c", s.Command.Line}
		}
		if !s.Command.IsZero() {
			req.Process = command
		}
		return req
	}
	env := map[string]string{}
	maps.Copy(env, s.Env)
	maps.Copy(env, map[string]string{"PORT": port, "ROLE": access.User, "PASSWORD": access.Password, "DATABASE": access.Database})
	req.Process = sdk.ExecRequest{Argv: []string{"/bin/sh", "-c", script}, Env: env, Path: command.Path}
	return req
}
