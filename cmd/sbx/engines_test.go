//go:build linux

package main

import (
	"bytes"
	"database/sql"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// TestScriptsOnDocker runs the scripts that say so. They take their backend from a variable.
func TestScriptsOnDocker(t *testing.T) {
	host := rig.Docker(t)
	files, err := filepath.Glob("testdata/script/*.txtar")
	files = slices.DeleteFunc(files, func(file string) bool {
		script, _ := os.ReadFile(file) // TestScripts reports one that cannot be read
		marked := bytes.Contains(script, []byte("# Also on Docker.\n"))
		if marked && !bytes.Contains(script, []byte("var.backend")) && !bytes.Contains(script, []byte("SBX_VAR_backend")) {
			t.Errorf("%s does not use var.backend, so it would only run on localproc again", file)
		}
		return !marked
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found no scripts: %v", err)
	}
	runScripts(t, testscript.Params{Files: files}, map[string]string{"DOCKER_HOST": host, "IMAGE": rig.Busybox, "SBX_VAR_backend": "docker"})
}

func testOf(ts *testscript.TestScript) testing.TB { return ts.Value(testKey{}).(testing.TB) }

func postgres(ts *testscript.TestScript, args []string) {
	ts.Setenv(args[0], rig.Postgres(testOf(ts)))
}

// mongodb finds the folder of mongod: on PATH, or where .ci/install puts it.
func mongodb(ts *testscript.TestScript, args []string) {
	for _, name := range []string{"mongod", "/opt/sbx-mongodb/bin/mongod"} {
		if path, err := exec.LookPath(name); err == nil {
			ts.Setenv(args[0], filepath.Dir(path))
			return
		}
	}
	rig.Skip(testOf(ts), "mongodb", "mongod is not installed")
}

// ownEngines are the servers that one script may stop.
type ownEngines struct {
	docker    *rig.Daemon
	postgres  *rig.Database
	namespace *rig.Namespace
}

type enginesKey struct{}

func controlEngine(ts *testscript.TestScript, args []string) {
	own := ts.Value(enginesKey{}).(*ownEngines)
	switch args[0] + " " + args[1] {
	case "docker shared":
		ts.Setenv("DOCKER_HOST", rig.Docker(testOf(ts)))
		ts.Setenv("IMAGE", rig.Busybox)
	case "docker servers":
		images := map[string]string{"IMAGE": rig.Debian, "POSTGRES_IMAGE": rig.PostgresImage, "REDIS_IMAGE": rig.RedisImage}
		for name, image := range images {
			ts.Setenv("DOCKER_HOST", rig.Docker(testOf(ts), image))
			ts.Setenv(name, image)
		}
	case "docker databases":
		if _, err := os.Stat("/usr/sbin/mariadbd"); err != nil {
			rig.Skip(testOf(ts), "mariadb", "mariadbd is not installed")
		}
		for name, image := range map[string]string{"POSTGRES_IMAGE": rig.PostgresImage, "REDIS_IMAGE": rig.RedisImage, "MYSQL_IMAGE": rig.MySQLImage} {
			if ts.Getenv("SBX_VAR_backend") == "docker" {
				ts.Setenv("DOCKER_HOST", rig.Docker(testOf(ts), image))
				ts.Setenv(name, image)
			}
		}
	case "docker debian":
		if ts.Getenv("SBX_VAR_backend") == "docker" {
			ts.Setenv("DOCKER_HOST", rig.Docker(testOf(ts), rig.Debian))
			ts.Setenv("IMAGE", rig.Debian)
		}
	case "docker new":
		own.docker = rig.OwnDocker(testOf(ts))
		ts.Setenv("DOCKER_HOST", own.docker.Host)
		ts.Setenv("IMAGE", rig.Busybox)
	case "docker stop":
		own.docker.Stop()
	case "docker freeze":
		own.docker.Freeze()
	case "docker thaw":
		own.docker.Thaw()
	case "docker start":
		own.docker.Start()
	case "postgres new":
		own.postgres = rig.OwnPostgres(testOf(ts))
		ts.Setenv("SBX_STATE", own.postgres.URL)
	case "postgres restart":
		own.postgres.Restart()
	default:
		ts.Fatalf("no such step: engine %s %s", args[0], args[1])
	}
}

// restore loads a dump of SQLite state, with the script's variables filled in.
func restore(ts *testscript.TestScript, args []string) {
	home := ts.Getenv("SBX_HOME")
	ts.Check(os.MkdirAll(home, 0o700))
	db, err := sql.Open("sqlite", filepath.Join(home, "state.db"))
	ts.Check(err)
	defer db.Close()
	_, err = db.Exec(os.Expand(ts.ReadFile(args[0]), ts.Getenv))
	ts.Check(err)
}
