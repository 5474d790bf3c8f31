package conformance

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func serviceChecks() []check {
	return []check{
		{"capability/service", "Starting a service works if it is declared, and is refused as unsupported if not.", inShared(func(b *box) {
			b.bothWays(sdk.CapServices, "StartService", b.rt.StartService(b.ctx, sdk.ServiceRequest{Name: b.dir, Process: shell("true")}))
			b.stopService(b.dir, true)
		})},
		{"service/reports-its-end", "A service runs in the workspace with its variables and secrets, and its exit code and last output are reported; a missing program gives 127.", inOwn(serviceReportsItsEnd, sdk.CapServices)},
		{"service/changes-alone", "Replacing a service or killing a command leaves other services running, and KillAll ends them.", inOwn(serviceChangesAlone, sdk.CapServices)},
		{"service/stop-takes-the-tree", "StopService sends TERM first, and leaves nothing that the service started.", inOwn(serviceStopTakesTheTree, sdk.CapServices)},
		{"service/keeps-its-data", "A service's private data survives a restart of the sandbox, which starts no service, and goes with Remove.", inOwn(serviceKeepsItsData, sdk.CapServices, sdk.CapStop)},
		{"service/ends-with-its-sandbox", "A service that is running when its sandbox stops, as a process or as an image, is gone after Start.", inOwn(serviceEndsWithItsSandbox, sdk.CapServices, sdk.CapStop)},
		{"service/is-no-use", "Neither a running service nor the Services call resets keep_alive.", serviceDoesNotResetKeepAlive},
	}
}

func (b *box) startService(name, revision string, process sdk.ExecRequest) {
	b.ok("StartService "+name, b.rt.StartService(b.ctx, sdk.ServiceRequest{Name: name, Revision: revision, Process: process}))
}

func (b *box) stopService(name string, remove bool) {
	b.ok("StopService "+name, b.rt.StopService(b.ctx, sdk.StopServiceRequest{Name: name, Remove: remove}))
}

func (b *box) services() []sdk.ServiceStatus {
	services, err := b.rt.Services(b.ctx)
	b.ok("Services", err)
	return services
}

// wantServices takes lines of a name, a revision and whether it is running.
func (b *box) wantServices(want ...string) {
	var got []string
	for _, s := range b.services() {
		got = append(got, fmt.Sprint(s.Name, " ", s.Revision, " ", s.Running))
	}
	equalLists(b.trial, "the services", got, want)
}

func (b *box) awaitService(name, expected string, holds func(sdk.ServiceStatus) bool) (status sdk.ServiceStatus) {
	b.eventually("service "+name+" "+expected, func() bool {
		return slices.ContainsFunc(b.services(), func(s sdk.ServiceStatus) bool {
			status = s
			return s.Name == name && holds(s)
		})
	})
	return status
}

func (b *box) awaitServiceReady(name string) {
	b.awaitService(name, "to print ready", func(s sdk.ServiceStatus) bool { return strings.Contains(s.Output, "ready") })
}

// runService requires that a service ends by itself with a code, and returns its output.
func (b *box) runService(name string, process sdk.ExecRequest, code int) string {
	b.startService(name, "1", process)
	status := b.awaitService(name, "to exit", func(s sdk.ServiceStatus) bool { return !s.Running })
	equal(b.trial, fmt.Sprintf("the exit code of a service that printed %.300q", status.Output), status.ExitCode, code)
	return status.Output
}

func serviceReportsItsEnd(b *box) {
	process := withSecret("TOKEN", `head -c 200000 /dev/zero | tr '\0' x >&2; printf '\377' >&2; echo "$PLAIN $TOKEN $(pwd -P)" >&2; exit 3`)
	process.Env = map[string]string{"PLAIN": "plain"}
	b.refused("a service whose secret is missing", b.rt.StartService(b.ctx, sdk.ServiceRequest{Name: "loud", Process: process}), sdk.CodeNoSecret)
	b.wantServices()
	b.setSecrets(map[string]string{"TOKEN": "secret"})
	output, end := b.runService("loud", process, 3), "plain secret "+b.sh("pwd -P")+"\n"
	if !strings.HasSuffix(output, end) || len(output) > 64<<10 {
		b.failf("expected a few KiB of output that end with %q, got %d bytes that end with %q", end, len(output), output[max(0, len(output)-100):])
	}
	if output := b.runService("absent", sdk.ExecRequest{Argv: []string{"no-such-program"}}, 127); !strings.Contains(output, "no-such-program") {
		b.failf("expected the output to name the missing program, got %q", output)
	}
}

func serviceChangesAlone(b *box) {
	counted := func(name string) sdk.ExecRequest { return shell("printf x >>" + name + "; " + forever) }
	for _, start := range [][2]string{{"b", "1"}, {"a", "1"}, {"a", "2"}} {
		b.startService(start[0], start[1], counted(start[0]))
		b.awaitServiceReady(start[0])
	}
	b.start(shell(forever)).await("ready").kill()
	b.wantOutput(`echo "$(cat a) $(cat b)"`, "xx x")
	b.wantServices("a 2 true", "b 1 true")
	b.ok("KillAll", b.rt.KillAll(b.ctx))
	b.wantServices("a 2 false", "b 1 false")
}

func serviceStopTakesTheTree(b *box) {
	beats := b.children()
	b.startService("tree", "1", shell(beats.script+"trap 'printf asked >farewell; exit' TERM; "+forever))
	b.awaitServiceReady("tree")
	beats.wantAlive()
	b.stopService("tree", false)
	beats.wantStill()
	b.wantContent("farewell", "asked")
	b.wantServices("tree 1 false")
	b.stopService("never-started", false)
}

func serviceKeepsItsData(b *box) {
	count := shell(`cd "$SBX_SERVICE_DATA" && printf x >>runs && echo "$(ls -ld . | cut -c1-10) $(cat runs)"`)
	equal(b.trial, "the first run", b.runService("db", count, 0), "drwx------ x\n")
	b.stop()
	b = b.startAgain(b.plugin)
	b.wantServices()
	equal(b.trial, "the run after a restart", b.runService("db", count, 0), "drwx------ xx\n")
	b.stopService("db", true)
	b.wantServices()
	equal(b.trial, "the run after Remove", b.runService("db", count, 0), "drwx------ x\n")
}

func serviceEndsWithItsSandbox(b *box) {
	process := shell(forever)
	b.startService("process", "1", process)
	b.awaitServiceReady("process")
	if b.host.Support(sdk.CapServiceImages).Available && b.target.ServiceImage != "" {
		image := sdk.ServiceImage{Name: b.target.ServiceImage, Args: process.Argv}
		b.ok("StartService image", b.rt.StartService(b.ctx, sdk.ServiceRequest{Name: "image", Image: image}))
		b.awaitServiceReady("image")
	}
	b.stop()
	b.startAgain(b.plugin).wantServices()
}

func serviceDoesNotResetKeepAlive(t *trial) {
	t.need(sdk.CapServices)
	b := t.createLasting(sdk.Lifetime{KeepAlive: 10 * time.Minute})
	b.startService("idle", "1", shell(forever))
	before := b.inspect().ExpiresAt
	b.awaitServiceReady("idle")
	for range 5 {
		b.services()
	}
	// Over a wire, the same deadline may be rounded either way.
	if moved := b.inspect().ExpiresAt.Sub(before); moved > time.Millisecond {
		b.failf("expected the sandbox's expiry to stay, but it moved by %s", moved)
	}
}
