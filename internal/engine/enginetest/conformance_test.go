package enginetest

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/sdk"
)

// TestMain lets the test binary serve the backend as a plugin, which is all that the suite can check.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "serve" {
		sdk.Serve(plugin{Plugins{"fake": newBackend(os.Args[2])}})
	}
	m.Run()
}

type plugin struct{ plugins Plugins }

func (p plugin) Describe(ctx context.Context) (sdk.Description, error) {
	return p.plugins.Describe(ctx, "fake")
}

func (p plugin) Configure(ctx context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	return p.plugins.Configure(ctx, "fake", req.Settings)
}

func TestConformance(t *testing.T) {
	if testing.Short() {
		t.Skip("the suite moves large files and waits for timeouts")
	}
	dir := New(t).dir
	const (
		oneProcess = "a second process would not see the first one's sandboxes"
		unconfined = "commands are not confined"
		noJournal  = "jobs are kept in memory, without bounds"
		noExpiry   = "nothing expires unless a test says so"
	)
	report := conformance.Test(t, conformance.Target{
		Name: "fake",
		Command: func() *exec.Cmd {
			cmd := exec.Command(os.Args[0], "serve", dir)
			cmd.Env = append(os.Environ(), "GORACE=halt_on_error=1 atexit_sleep_ms=0") // so that a race fails a check
			return cmd
		},
		Only: regexp.MustCompile(`^(lifecycle|owner|stop|update|snapshot|cache|files|archive|survey|exec|env|streams|process|job|service|secrets)/|^stopped-files/(are-owned|under)|^capability/(files.stopped|service|snapshot|forward|stop|update)$`),
		Unprovable: map[string]string{
			"lifecycle/racing-creates":         oneProcess,
			"stop/keeps-files":                 oneProcess,
			"secrets/are-in-no-log":            oneProcess,
			"job/outlives":                     oneProcess,
			"snapshot/is-idempotent-and-owned": oneProcess,
			"snapshot/killed-plugin":           oneProcess,
			"cache/is-writable-when-readonly":  unconfined,
			"snapshot/copy-has-its-own":        unconfined,
			"job/is-like-a-command":            noJournal,
			"job/journal-is-bounded":           noJournal,
			"job/old-ones-are-forgotten":       noJournal,
			"snapshot/leaves-processes-behind": noJournal,
			"job/is-use":                       noExpiry,
			"service/has-a-journal":            "only the end of a service's output is kept",
			"service/restarts-on-failure":      "services are not restarted",
			"service/is-no-use":                noExpiry,
			"files/write-to-hosts":             "file calls stay in the sandbox's folder",
			"process/pauses":                   "commands are not paused",
			"snapshot/keeps-files":             "Review hides that a copy has other paths",
			"snapshot/is-of-one-moment":        "processes are not frozen for a snapshot",
		},
	})
	if passed := report.Count(conformance.StatusPass); passed < 120 {
		t.Errorf("only %d checks passed", passed)
	}
}
