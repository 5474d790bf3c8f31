package docker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (x *sandbox) runtime() sdk.Runtime {
	x.t.Helper()
	runtime := must(x.Connect(x.ctx, x.ref))(x.t)
	x.t.Cleanup(func() { _ = runtime.Close() })
	return runtime
}

func (x *sandbox) serve(name string, image sdk.ServiceImage) {
	x.t.Helper()
	check(x.t, x.runtime().StartService(x.ctx, sdk.ServiceRequest{Name: name, Revision: "r1", Image: image}))
}

func (x *sandbox) services() []sdk.ServiceStatus {
	x.t.Helper()
	return must(x.runtime().Services(x.ctx))(x.t)
}

// awaitOutput returns a service's status once it has written the text.
func (x *sandbox) awaitOutput(name, text string) (found sdk.ServiceStatus) {
	x.t.Helper()
	eventually(x.t, name+" writes "+text, func() bool {
		for _, found = range x.services() {
			if found.Name != name {
				continue
			}
			written := strings.Contains(found.Output, text)
			if !written && !found.Running {
				x.t.Fatalf("%s ended without writing %q: %+v", name, text, found)
			}
			return written
		}
		return false
	})
	return found
}

func (x *sandbox) serviceContainer(name string) container.InspectResponse {
	x.t.Helper()
	return must(x.engine.ContainerInspect(x.ctx, x.container().Config.Labels["sbx.name"]+".service."+name))(x.t)
}

func script(line string) sdk.ServiceImage {
	return sdk.ServiceImage{Name: rig.Busybox, Args: []string{"sh", "-c", line}, Env: map[string]string{"MARK": "x"}, Data: "/data"}
}

func TestOnlyAnUnfinishedFirstStartIsThrownAway(t *testing.T) {
	x := onDocker(t).create(closed, nil)
	start := func(then, want string) {
		t.Helper()
		image := script(`printf x >>/data/starts; ` + then + `; echo "has $(cat /data/starts)."; exec sleep 1000`)
		image.DataPort = 8080
		x.serve("db", image)
		x.awaitOutput("db", "has ")
		equal(t, "the output", strings.TrimSpace(x.services()[0].Output), want)
		check(t, x.engine.ContainerKill(x.ctx, x.serviceContainer("db").ID, "KILL"))
	}
	start("true", "has x.")
	start(`httpd -p 127.0.0.1:8080; while [ -e /data/.sbx-first-start ]; do sleep 0.01; done`, "has x.")
	start("true", "has xx.")
	start("true", "has xxx.")
}

func TestServiceContainerKeepsItsData(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		x := s.create(closed, nil)
		wantStarts := func(marks string) {
			t.Helper()
			x.serve("web", script(`printf $MARK >>/data/starts; httpd -p 127.0.0.1:8080 -h /data; echo up; exec sleep 1000`))
			equal(t, "the revision", x.awaitOutput("web", "up").Revision, "r1")
			x.want("printf 'GET /starts HTTP/1.0\\r\\n\\r\\n' | nc 127.0.0.1 8080 | tail -n 1", marks)
		}
		wantStarts("x")
		equal(t, "the number of sandboxes", len(must(s.List(s.ctx, sdk.ListRequest{Owner: s.owner}))(t)), 1)

		// With no sbx to stop it, the service ends with its sandbox.
		check(t, s.engine.ContainerKill(s.ctx, x.info.BackendID, "KILL"))
		eventually(t, "both end", func() bool { return !x.serviceContainer("web").State.Running && !x.container().State.Running })
		must(s.Start(s.ctx, x.ref))(t)
		equal(t, "the number of services after a restart", len(x.services()), 0)
		wantStarts("xx")

		x.update(at(sdk.LevelReadOnly), nil)
		equal(t, "the number of services after an update", len(x.services()), 0)
		wantStarts("xxx")

		check(t, x.runtime().StopService(s.ctx, sdk.StopServiceRequest{Name: "web", Remove: true}))
		wantStarts("x")
		check(t, x.runtime().KillAll(s.ctx))
		equal(t, "whether it runs after KillAll", x.services()[0].Running, false)
		x.refuses("nc 127.0.0.1 8080", "refused")
		must(s.Stop(s.ctx, x.ref))(t) // which leaves Destroy a volume with no container
	})
}

func TestServiceMovesBetweenProcessAndContainer(t *testing.T) {
	x := onDocker(t).create(closed, nil)
	process := sdk.ServiceRequest{Name: "web", Process: sdk.ExecRequest{Line: "echo process; exec sleep 1001"}}
	const sleepers = "ps -o args | grep '^sleep 100'"
	containers := func() int { return strings.Count(strings.Join(x.held(), " "), ".service.web") }
	for range 2 {
		check(t, x.runtime().StartService(x.ctx, process))
		x.awaitOutput("web", "process")
		eventually(t, "the process runs", func() bool { return x.sh(sleepers+"; true") == "sleep 1001" })
		equal(t, "the number of its containers", containers(), 0)
		x.serve("web", script("echo container; exec sleep 1002"))
		x.awaitOutput("web", "container")
		x.want(sleepers+"; true", "")
		equal(t, "the number of its containers", containers(), 1)
		equal(t, "the number of services", len(x.services()), 1)
	}
}

func TestServiceContainerIsApart(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		x := s.create(at(sdk.LevelReadOnly), object{"user": "nobody"})
		const secrets, files = `cat /proc/[0-9]*/environ 2>/dev/null | tr '\0' '\n' | grep -c ^TOKEN=`, `ls /proc/[0-9]*/root/data/own 2>/dev/null | head -n 1 | wc -l`
		check(t, x.runtime().StartService(x.ctx, sdk.ServiceRequest{
			Name: "holder", Process: sdk.ExecRequest{Line: "echo up; exec sleep 1000", Env: map[string]string{"TOKEN": "hush"}},
		}))
		x.awaitOutput("holder", "up")
		x.want(secrets, "1")

		// The same uid on both sides is all that a shared PID namespace would ask for.
		image := script("touch /data/own; echo secrets $(" + secrets + ") files $(" + files + ") $GOGC/$GOMAXPROCS; exec sleep 1000")
		image.Name, image.Env["GOGC"] = s.derive("RUN mkdir -m 777 /data", "USER nobody"), "7"
		x.serve("db", image)
		equal(t, "what the service sees", x.awaitOutput("db", "\n").Output, "secrets 0 files 1 7/\n")
		x.want(files, "0")
	})
}

func TestServiceContainerEndsAtExpiry(t *testing.T) {
	s := onDocker(t)
	spec := specOf(closed, nil)
	spec.Lifetime.KeepAlive = 5 * time.Second
	x := must(s.try(spec))(t)
	using, stop := context.WithCancel(s.ctx)
	defer stop()
	inUse := x.runtime()
	go func() { _, _ = inUse.Exec(using, sdk.ExecRequest{Line: "sleep 1000"}) }() // it ends by being cancelled
	x.serve("stubborn", script("kill -STOP 1; trap '' TERM; echo up; sleep 1000"))
	x.awaitOutput("stubborn", "up")
	stop()
	eventually(t, "the service ends", func() bool { return !x.serviceContainer("stubborn").State.Running })
	equal(t, "the cause", must(s.Wait(s.ctx, x.ref))(t).Cause, sdk.CauseExpired)
}

func TestServiceContainerGetsItsStopSignal(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	x.serve("web", sdk.ServiceImage{Name: s.derive(
		"STOPSIGNAL SIGUSR1", `ENTRYPOINT ["sh", "-c"]`, `CMD ["trap 'exit 7' USR1; echo up; sleep 1000 & wait"]`,
	)})
	x.awaitOutput("web", "up")
	check(t, x.runtime().StopService(x.ctx, sdk.StopServiceRequest{Name: "web"}))
	equal(t, "the exit code", x.services()[0].ExitCode, 7)
}

func TestServiceContainerIsConfined(t *testing.T) {
	s := onDocker(t)
	x := s.create(limited(sdk.Limits{Memory: 64 << 20}), object{"compose_project": "shop"})
	x.serve("probe", script(`grep NoNewPrivs /proc/self/status; ls /proc/$$/root/data && echo own files
		ls /proc/1/root/; ping -c 1 127.0.0.1; exit 3`))
	eventually(t, "it exits", func() bool { return !x.services()[0].Running })
	equal(t, "the exit code", x.services()[0].ExitCode, 3)
	for _, text := range []string{"NoNewPrivs:\t1", "own files", "/proc/1/root/: Permission denied", "ping: permission denied"} {
		x.awaitOutput("probe", text)
	}
	equal(t, "the project", x.serviceContainer("probe").Config.Labels["com.docker.compose.project"], "shop")

	x.serve("probe", script("exec sleep 1000"))
	equal(t, "the memory", x.serviceContainer("probe").HostConfig.Memory, 64<<20)
	x.update(limited(sdk.Limits{Memory: 96 << 20}), object{"compose_project": "shop"})
	equal(t, "the memory after an update", x.serviceContainer("probe").HostConfig.Memory, 96<<20)

	missing := must(sdk.EncodeSettings(object{"image": "sbx.test/missing", "pull": "never"}))(t)
	wantError(t, x.runtime().StartService(s.ctx, sdk.ServiceRequest{Name: "probe", Settings: missing}), sdk.CodeInvalid, "sbx.test/missing")
	equal(t, "whether it runs after a failed change", x.services()[0].Running, true)
}

func TestServiceContainersOfRealServers(t *testing.T) {
	x := onDocker(t, rig.PostgresImage, rig.RedisImage).create(closed, object{"image": rig.PostgresImage})
	x.serve("db", sdk.ServiceImage{
		Name: rig.PostgresImage, Args: []string{"postgres", "-p", "5433"},
		Env: map[string]string{"POSTGRES_USER": "app", "POSTGRES_PASSWORD": "secret", "POSTGRES_DB": "shop", "POSTGRES_INITDB_ARGS": "--auth-host=scram-sha-256"},
	})
	x.serve("queue", sdk.ServiceImage{Name: rig.RedisImage, Args: []string{"redis-server", "--port", "6380", "--save", ""}})
	x.awaitOutput("queue", "Ready to accept connections")
	x.want("printf 'PING\\r\\nQUIT\\r\\n' | nc 127.0.0.1 6380 | head -n 1", "+PONG")
	x.awaitOutput("db", "port 5433")
	eventually(t, "it accepts connections", func() bool { return x.sh("pg_isready -q -h 127.0.0.1 -p 5433; echo $?") == "0" })
	x.want(`psql -qAt postgres://app:secret@127.0.0.1:5433/shop -c 'CREATE EXTENSION pgcrypto' -c 'SELECT length(gen_random_bytes(4))'`, "4")
	x.refuses(`psql postgres://app:wrong@127.0.0.1:5433/shop -c ''`, "password authentication failed")
}
