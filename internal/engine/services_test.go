package engine_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// counted declares a service that adds its name to the file "starts".
func counted(name, rest string) string {
	return fmt.Sprintf(`service %q {
		command = "echo %[1]s >>starts; echo $TOKEN; echo $$ >%[1]s.pid; exec tail -f /dev/null"
		ready { exec = "test -s %[1]s.pid && kill -0 $(cat %[1]s.pid)" }
		%s
	}
	`, name, rest)
}

func (h *harness) awaitStarts(want string) {
	h.t.Helper()
	var got string
	h.await(want, func() bool {
		got = strings.Join(strings.Fields(h.sh("box", "cat starts")), " ")
		return len(got) >= len(want)
	})
	h.equal(got, want)
}

func TestSyncRestartsServicesByTheirInputs(t *testing.T) {
	h := applied(t, withSource(counted("any", `depends_on = ["go"]`)+counted("go", `inputs = ["**/*.go"]`)+counted("none", "inputs = []")), "src/a.txt", "1")
	h.awaitStarts("go any none")
	h.write("src/a.txt", "2")
	h.equal(fmt.Sprint(h.plan(provision.Options{}).Changes[0].Warnings), `[service "any" will be restarted, since its inputs have changed]`)
	h.must(h.apply(t.Context()))
	h.awaitStarts("go any none any")
	h.write("src/deep/b.go", "")
	h.must(h.apply(t.Context()))
	h.awaitStarts("go any none any go any")
	h.equal(len(h.plan(provision.Options{}).Changes), 0)
}

func TestInterruptedSyncLeavesNoServiceOnOldFiles(t *testing.T) {
	h := applied(t, withSource(counted("a", "")+counted("b", "")), "src/a.txt", "1")
	h.awaitStarts("a b")
	h.write("src/a.txt", "2")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	remove := h.backend.Inject(enginetest.Nth(1, "StopService"), enginetest.CancelAfter(cancel))
	if h.apply(ctx) == nil {
		t.Fatal("the apply was not interrupted")
	}
	remove()
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "grep -c b starts"), "2\n")
}

func TestSyncTakesAServicesFiles(t *testing.T) {
	h := applied(t, withSource(counted("api", `file "api.conf" { source = "conf" }`)), "src/a.txt", "", "conf", "1")
	h.write("conf", "2")
	_, err := run.Sync(t.Context(), h.box("box"))
	h.must(err)
	h.equal(h.sh("box", "cat api.conf"), "2")
	h.awaitStarts("api api")
}

func TestServiceSecretsAreReadAgainAndMasked(t *testing.T) {
	declare := func(token string) string { return withSource(counted("api", `secrets = { TOKEN = "`+token+`" }`)) }
	h, ctx := applied(t, declare("first-token"), "src/a.txt", ""), t.Context()
	h.equal(h.sh("box", "echo $TOKEN"), "\n")
	box := h.box("box")
	command, err := box.InService(ctx, "api", line("echo $TOKEN"))
	h.must(err)
	output, err := box.Capture(ctx, command, sandbox.Input{})
	h.must(err)
	h.equal(output.Stdout, "first-token\n")

	h.write("sbx.hcl", declare("second-token"))
	_, err = sandbox.RestartService(ctx, h.open(), "box", "api")
	h.fails(err, sdk.CodeInvalid, "TOKEN does not have the value that was applied")
	h.must(h.apply(ctx))
	_, err = sandbox.RestartService(ctx, h.open(), "box", "api")
	h.must(err)
	h.awaitStarts("api api api")
	var journal string
	_, err = h.box("box").ReadService(ctx, sdk.ReadJobRequest{ID: "api", Output: func(piece sdk.JobOutput) error { journal += string(piece.Data); return nil }})
	h.must(err)
	h.equal(journal, "second-token\n")

	h.write("sbx.hcl", withSource(`service "api" {
		command = "exec tail -f /dev/null"
		secrets = { TOKEN = "third-token" }
		ready { exec = "echo $TOKEN; no-such-program" }
	}`))
	err = h.apply(ctx)
	h.fails(err, diag.CodeFailed, "its ready command cannot be run")
	h.fails(err, diag.CodeFailed, "***")
}

func TestPlanRefusesWhatAServiceCannotHave(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		body, want string
		code       sdk.Code
	}{
		{`file "/etc/app.conf" { content = "" }`, "needs a container", sdk.CodeUnsupported},
		{`restart = "on_failure"`, "service.control is not available", sdk.CodeUnsupported},
	} {
		h := newHarness(t)
		if h.write("sbx.hcl", "sandbox \"box\" {\n"+counted("api", c.body)+"}"); strings.HasPrefix(c.body, "restart") {
			h.backend.Disable(sdk.CapServiceControl)
		}
		_, err := provision.NewPlan(t.Context(), h.open(), provision.Options{})
		h.fails(err, c.code, c.want)
	}
}

func TestServiceCacheIsOneInstancesOwn(t *testing.T) {
	h := applied(t, "sandbox \"box\" {\n"+counted("api", "on_demand = true\ncache \"data\" { path = \"data\" }")+"}")
	record := h.box("box").Record
	h.equal(len(record.Spec.Caches), 1)
	h.must(gc.RemoveCaches(t.Context(), h.open(), nil, false))
	h.told("is kept")
	h.options.Instance = "other"
	h.must(h.apply(t.Context()))
	if other := h.box("box").Record.Spec.Caches[0].Key; other == record.Spec.Caches[0].Key {
		t.Errorf("two instances share the cache %s", other)
	}
}

func TestInterruptLetsAServiceWithACacheFinishStarting(t *testing.T) {
	h := newHarness(t)
	h.write("sbx.hcl", fmt.Sprintf(`sandbox "box" {
		service "db" {
			command = "cd %s; until test -e go; do sleep 0.01; done; echo whole >made; exec tail -f /dev/null"
			ready { exec = "test -s %[1]s/made" }
			cache "data" { path = "data" }
		}
	}`, h.dir))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h.backend.Inject(enginetest.Nth(1, "StartService"), enginetest.CancelAfter(cancel))
	failure := make(chan error, 1)
	go func() { failure <- h.apply(ctx) }()
	h.await("the wait", func() bool { return strings.Contains(h.events(), "finish starting") || len(failure) > 0 })
	h.write("go", "")
	h.fails(<-failure, sdk.CodeCanceled, "Interrupted")
	h.equal(h.read("made"), "whole\n")
	h.equal(len(h.backend.SandboxIDs()), 0)
}

func TestRemovingCachesKeepsAnotherInstancesData(t *testing.T) {
	h, ctx := applied(t, "sandbox \"box\" {\n"+counted("api", `cache "a-name-that-fills-all-the-room-in-a-key" { path = "data" }`)+"}"), t.Context()
	removeCaches := func(allInstances bool, wantRemoved int) {
		t.Helper()
		records := []model.Record{h.box("box").Record}
		h.must(h.destroy(ctx))
		h.must(gc.RemoveCaches(ctx, h.open(), records, allInstances))
		h.equal(len(h.backend.Calls("RemoveCache")), wantRemoved)
	}
	h.must(h.destroy(ctx))
	h.options.Instance = "other"
	h.must(h.apply(ctx))
	removeCaches(false, 1)
	h.told("the data of another instance's service")
	h.must(h.apply(ctx))
	removeCaches(true, 3)
}

// The server is a script that only waits, and the test greets in its place.
func TestInitScriptsRunOnceForTheData(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().String()
	_, port, _ := net.SplitHostPort(address)
	declare := func(more string) string {
		return withSource(`path = ["bin"]
		service "db" {
			preset = "mysql"
			port   = ` + port + `
			init   = ["init"]
			` + more + `
		}`)
	}
	h := declared(t, declare(""), "init/1.sh", "\ufeff#!/bin/sh\r\necho \"1 $MYSQL_DATABASE\" >>ran\r\n", "init/2.sh", "echo broken >&2; exit 3", "init/notes.txt", "")
	started := filepath.Join(h.dir, "started")
	h.write("src/bin/mysqld", "#!/bin/sh\nmkdir -p new\ncase $* in *--port*) touch "+started+"; exec tail -f /dev/null; esac\n")
	h.must(os.Chmod(filepath.Join(h.dir, "src/bin/mysqld"), 0o755))
	h.must(listener.Close())
	h.write("sbx.hcl", withSource(""))
	h.must(h.apply(t.Context()))

	h.write("sbx.hcl", declare(""))
	failure := make(chan error, 1)
	go func() { failure <- h.apply(t.Context()) }()
	h.await("the server", func() bool { _, err := os.Stat(started); return err == nil || len(failure) > 0 })
	listener, err = net.Listen("tcp", address)
	h.must(err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write([]byte{1, 0, 0, 0, 10})
			_ = conn.Close()
		}
	}()
	h.fails(<-failure, diag.CodeFailed, "init/2.sh failed: exited with code 3.\nIts last output:\n  broken")
	h.write("init/2.sh", "echo 2 >>ran")
	h.must(h.apply(t.Context()))
	h.write("init/2.sh", "echo again >>ran")
	h.write("init/3.sh", "echo 3 >>ran")
	h.equal(fmt.Sprint(h.plan(provision.Options{}).Changes[0].Warnings),
		`[service "db" will not run init/2.sh again on the data that it has service "db" will run init/3.sh on the data that it has]`)
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "cat ran"), "1 sbx\n2\n3\n")

	h.write("sbx.hcl", declare(`user = "other"`))
	h.fails(h.apply(t.Context()), sdk.CodeInvalid, "cannot change its login")
}
