package e2b_test

import (
	"testing"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestPathSurvivesALoginShell(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	a.wantOutput(sdk.ExecRequest{Line: `mkdir "it's" sub; echo PATH=/usr/bin:/bin >.profile`}, "")
	login := func(name string) sdk.ExecRequest {
		line := `echo "$PATH" >~/next; mv ~/next ~/` + name
		return sdk.ExecRequest{Argv: []string{"bash", "-lc", line}, Path: []string{"it's"}, Env: map[string]string{"HOME": "/workspace"}}
	}
	wantPath := func(name string) {
		a.wantOutput(sdk.ExecRequest{Line: `timeout 60 sh -c 'until cat ` + name + ` 2>/dev/null; do sleep 0.02; done'`}, "/workspace/it's:/usr/bin:/bin\n")
	}
	must(a.exec(login("command")))(t)
	wantPath("command")

	check(t, a.runtime().StartService(a.ctx, sdk.ServiceRequest{Name: "one", Process: login("service")}))
	wantPath("service")

	// Jobs are the SDK's, which adds them to a plugin that it serves.
	client := must(sdk.Launch(a.ctx, sdk.LaunchOptions{Name: "e2b", Command: target(t, nil, "").Command}))(t)
	defer client.Close()
	served := must(client.Configure(a.ctx, sdk.ConfigureRequest{Settings: must(sdk.EncodeSettings(settingsFor(a.Server)))(t), Home: t.TempDir()}))(t)
	job := login("job")
	job.Dir = "sub"
	check(t, must(served.Connect(a.ctx, a.ref))(t).(sdk.JobRunner).StartJob(a.ctx, sdk.JobRequest{ID: "one", Process: job}))
	wantPath("job")
}
