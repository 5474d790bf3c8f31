package conformance

import (
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func serviceControlChecks() []check {
	return []check{
		{"capability/service.control", "Starting a service with secrets of its own works if it is declared, and is refused as unsupported if not.", inShared(func(b *box) {
			b.bothWays(sdk.CapServiceControl, "StartService", b.rt.StartService(b.ctx, sdk.ServiceRequest{Name: b.dir, Process: shell("true"), Secrets: map[string]string{"TOKEN": b.dir}}))
			b.stopService(b.dir, true)
		})},
		{"service/has-its-own-setting", "A service, and a command in it, have its folder, variables and secrets. Other commands do not.", inOwn(serviceHasItsOwnSetting, sdk.CapServiceControl)},
		{"service/image-has-its-own-setting", "So has a service with an image, and the backend's records hold none of its secrets.", inOwn(serviceImageHasItsOwnSetting, sdk.CapServiceControl, sdk.CapServiceImages)},
		{"service/restarts-on-failure", "A service that asks for it starts again after a failure, but not after a success or a stop.", inOwn(serviceRestartsOnFailure, sdk.CapServiceControl)},
		{"service/has-a-journal", "All of a service's output can be read from an offset, and followed to its end.", inOwn(serviceHasAJournal, sdk.CapServiceControl)},
	}
}

// inService returns the output of a script, which must succeed.
func (b *box) inService(name, script string) string {
	var output strings.Builder
	req := shell(script)
	req.Service, req.Env, req.Stdout = name, map[string]string{"MORE": "more"}, &output
	result, err := b.rt.Exec(b.ctx, req)
	b.ok("Exec in service "+name, err)
	equal(b.trial, "the exit code of a command in service "+name, result.ExitCode, 0)
	return output.String()
}

// readService returns a service's journal from an offset on.
func (b *box) readService(name string, offset int64, follow bool) (string, sdk.Job) {
	var output strings.Builder
	job, err := b.jobs().ReadJob(b.ctx, sdk.ReadJobRequest{ID: name, Service: true, Offset: offset, Follow: follow, Output: func(piece sdk.JobOutput) error {
		equal(b.trial, "the offset of a piece", piece.Offset, offset+int64(output.Len()))
		output.Write(piece.Data)
		return nil
	}})
	b.ok("ReadJob of service "+name, err)
	return output.String(), job
}

const tellSetting = `echo "$(basename "$(pwd -P)") $PLAIN $TOKEN $MORE"; `

func (b *box) wantOwnSetting(req sdk.ServiceRequest, folder string) {
	secret := newName()
	req.Name, req.Secrets = "own", map[string]string{"TOKEN": secret}
	absent := shell("true")
	absent.Service = req.Name
	b.refused("a command in a service that was never started", errorOf(b.rt.Exec(b.ctx, absent)), sdk.CodeInvalid)
	b.ok("StartService", b.rt.StartService(b.ctx, req))
	b.awaitServiceReady("own")
	output, job := b.readService("own", 0, false)
	equal(b.trial, "what the service has", output, folder+" plain "+secret+" \nready\n")
	equal(b.trial, "its status", job.Status, sdk.JobRunning)
	equal(b.trial, "what a command in it has", b.inService("own", tellSetting), folder+" plain "+secret+" more\n")
	b.wantOutput(`echo "[$PLAIN$TOKEN]"`, "[]")
	if b.target.Records != nil {
		records, err := b.target.Records(b.ctx, b.ref)
		if b.ok("Records", err); strings.Contains(records, secret) {
			b.failf("expected a service's secret to stay in memory, but it is in the backend's records")
		}
	}
}

func serviceHasItsOwnSetting(b *box) {
	b.sh("mkdir inner")
	process := shell(tellSetting + forever)
	process.Dir, process.Env = "inner", map[string]string{"PLAIN": "plain"}
	b.wantOwnSetting(sdk.ServiceRequest{Process: process}, "inner")
}

func serviceImageHasItsOwnSetting(b *box) {
	if b.target.ServiceImage == "" {
		b.end(StatusSkip, "no image was named to run as a service (--service-image, or Target.ServiceImage)")
	}
	argv := shell("trap exit TERM; " + tellSetting + forever).Argv
	b.wantOwnSetting(sdk.ServiceRequest{Image: sdk.ServiceImage{
		Name: b.target.ServiceImage, Args: argv[:2], SecretArgs: argv[2:], Dir: "/tmp", Env: map[string]string{"PLAIN": "plain"},
	}}, "tmp")
}

func serviceRestartsOnFailure(b *box) {
	start := func(name, script string) {
		b.ok("StartService "+name, b.rt.StartService(b.ctx, sdk.ServiceRequest{Name: name, Revision: "1", Process: shell(script), RestartOnFailure: true}))
	}
	start("flaky", `printf x >>flaky; [ "$(cat flaky)" = xxx ]`)
	status := b.awaitService("flaky", "to exit", func(s sdk.ServiceStatus) bool { return !s.Running })
	equal(b.trial, "the last exit code of a service that fails twice", status.ExitCode, 0)
	b.wantContent("flaky", "xxx")

	start("stopped", "printf x >>stopped; trap 'exit 1' TERM; "+forever)
	b.awaitServiceReady("stopped")
	b.stopService("stopped", false)
	b.wantServices("flaky 1 false", "stopped 1 false")
	b.wantContent("stopped", "x")
}

func serviceHasAJournal(b *box) {
	const size = 100_000
	b.startService("loud", "1", shell(`printf first; head -c 100000 /dev/zero | tr '\0' x >&2; echo ready; until [ -e go ]; do sleep 0.05; done; printf last; exit 3`))
	b.awaitServiceReady("loud")
	want := "first" + strings.Repeat("x", size) + "ready\n"
	if got, _ := b.readService("loud", 0, false); got != want {
		b.failf("expected a journal of %d bytes, got %d that start with %.20q", len(want), len(got), got)
	}
	b.start(shell("echo ready; sleep 0.2; touch go")).await("ready")
	got, job := b.readService("loud", size+5, true)
	equal(b.trial, "what a follower gets from an offset", got, "ready\nlast")
	equal(b.trial, "the exit code that it gets", job.Result.ExitCode, 3)
}
