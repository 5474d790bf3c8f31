package conformance_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/plugins/localproc"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// serveWord makes the test's own program serve localproc, with the fault that
// the next argument names.
const serveWord = "serve-with-fault"

func TestMain(m *testing.M) {
	localproc.RunIfRequested()
	guest.RunIfRequested()
	if len(os.Args) == 3 && os.Args[1] == serveWord {
		if os.Args[2] == "ignores-its-host" {
			os.Stdin, neverClosed, _ = os.Pipe()
		}
		sdk.Serve(faultyPlugin{localproc.New("test"), os.Args[2]})
	}
	os.Exit(m.Run())
}

// neverClosed holds the other end of a faulty plugin's standard input.
var neverClosed *os.File

func target(t *testing.T, fault string) conformance.Target {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	service := t.TempDir()
	route := filepath.Join(service, "cut")
	target := conformance.Target{
		Name: "localproc", Command: func() *exec.Cmd { return exec.Command(self, serveWord, fault) },
		BackendSettings: sdk.Settings{"service": []byte(strconv.Quote(service)), "key": []byte(`"` + rand.Text() + `"`)},
		FreezeGuest:     freezeGuest,
		ServiceImage:    "example.com/image",
		Records: func(_ context.Context, ref sdk.Ref) (string, error) {
			labels, err := os.ReadFile(filepath.Join(service, ref.ID))
			return string(labels), err
		},
	}
	if runtime.GOOS != "linux" {
		target.BackendSettings["unconfined"] = []byte("true")
		target.Policy = &sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}
	}
	target.Outage.Settings = maps.Clone(target.BackendSettings)
	target.Outage.Settings["down_if"] = []byte(strconv.Quote(route))
	target.Outage.Cut = func() func() {
		_ = os.Mkdir(route, 0o700) // a failure fails the check
		return func() { _ = os.Remove(route) }
	}
	return target
}

// freezeGuest finds the guest by the lock that it holds.
func freezeGuest(ctx context.Context, sandbox sdk.Sandbox) (thaw func(), err error) {
	pid, _, err := hostfs.LockHolder(sandbox.HostPath + ".d/lock")
	if err != nil || pid <= 0 {
		return nil, cmp.Or(err, errors.New("no guest holds the sandbox's lock"))
	}
	return rig.Freeze(ctx, pid)
}

func runOne(t *testing.T, fault, name string) conformance.Result {
	t.Helper()
	match := regexp.MustCompile("^" + regexp.QuoteMeta(name) + "$")
	report, err := conformance.Run(t.Context(), target(t, fault), conformance.Options{Match: match})
	if err != nil || len(report.Results) != 1 {
		t.Fatalf("got %+v and %v, want one result", report, err)
	}
	return report.Results[0]
}

func TestSkipGivesTheBackendsReason(t *testing.T) {
	if got := runOne(t, "declines-stop", "stop/keeps-files"); got.Status != conformance.StatusSkip || !strings.Contains(got.Reason, declined) {
		t.Errorf("got %+v", got)
	}
}

func TestCheckIsSkippedIfItsPrerequisiteFailed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		fault, cause, unaffected string
		skipped                  []string
	}{
		// The first is before its prerequisite in a report.
		{"holds-output-back", "streams/are-live", "exec/exit-codes", []string{"secrets/are-in-no-answer", "process/signals-are-delivered"}},
		{"fails-to-create", "lifecycle/create-is-ready", "plugin/describes-itself", []string{"capability/level.full", "exec/exit-codes"}},
		{"ignores-lifetimes", "capability/lifecycle.ttl", "exec/exit-codes", []string{"lifetime/ttl"}},
	} {
		t.Run(c.fault, func(t *testing.T) {
			match := regexp.MustCompile("^(" + strings.Join(append(c.skipped, c.cause, c.unaffected), "|") + ")$")
			report, err := conformance.Run(t.Context(), target(t, c.fault), conformance.Options{Match: match})
			if err != nil || len(report.Results) != len(c.skipped)+2 {
				t.Fatalf("got %+v and %v", report.Results, err)
			}
			for _, got := range report.Results {
				status, reason := conformance.StatusSkip, "it relies on "+c.cause+", which failed"
				switch got.Name {
				case c.cause:
					status, reason = conformance.StatusFail, got.Reason
				case c.unaffected:
					status, reason = conformance.StatusPass, ""
				}
				if got.Status != status || got.Reason != reason {
					t.Errorf("got %+v, want %s: %s", got, status, reason)
				}
			}
		})
	}
	// Or else a run with no failure would hide one.
	if got := runOne(t, "fails-to-create", "exec/exit-codes"); got.Status != conformance.StatusFail {
		t.Errorf("with its prerequisite left out, got %+v", got)
	}
}

func TestFailedCleanupFailsTheCheck(t *testing.T) {
	broken := target(t, "fails-after-destroy")
	broken.Home = t.TempDir()
	report, err := conformance.Run(t.Context(), broken, conformance.Options{Match: regexp.MustCompile("create-is-ready")})
	if err != nil || report.Count(conformance.StatusFail) != 1 || !strings.HasPrefix(report.Results[0].Reason, "cleaning up") {
		t.Errorf("got %+v and %v", report, err)
	}
}

func TestNamesAreStable(t *testing.T) {
	const golden = "testdata/checks.txt"
	var names []string
	rules := map[string]string{}
	for _, c := range conformance.Checks() {
		if other, taken := rules[c.Rule]; taken || slices.Contains(names, c.Name) {
			t.Errorf("%s repeats a name, or the rule of %q", c.Name, other)
		}
		names, rules[c.Rule] = append(names, c.Name), c.Name
	}
	text, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.Fields(string(text))
	for _, name := range listed {
		if !slices.Contains(names, name) {
			t.Errorf("%s has gone, but plugins' tests and reports depend on that name", name)
		}
	}
	for _, name := range names {
		if !slices.Contains(listed, name) {
			t.Errorf("%s is new; add it to %s", name, golden)
		}
	}
}

// Each capability's check meets a plugin that has it and one that declines it,
// and then each of those as if it had said the opposite.
func TestEveryCapabilityIsCheckedBothWays(t *testing.T) {
	for _, capability := range sdk.Capabilities() {
		t.Run(string(capability), func(t *testing.T) {
			t.Parallel()
			name := "capability/" + string(capability)
			for _, fault := range []string{"none", "declines-" + string(capability)} {
				truthful, lying, declared := conformance.RunTruthAndLie(t, target(t, fault), name, capability)
				if truthful.Status == conformance.StatusSkip && runtime.GOOS != "linux" {
					t.Skip(truthful.Reason)
				}
				if truthful.Status != conformance.StatusPass {
					t.Errorf("with the fault %s: %+v", fault, truthful)
				}
				switch {
				case capability == sdk.CapKillTree, capability == sdk.CapNetworkReload, capability == sdk.CapNetworkTransparent && declared: // nothing asks for them, so nothing is refused without them
				case capability == sdk.CapNames: // the plugin that declines them still has them; see the fault ignores-names
				case capability == sdk.CapInterpreter && lying.Status == conformance.StatusSkip: // one sandbox may lack it
				case lying.Status != conformance.StatusFail:
					t.Errorf("a plugin that says %t, and acts as if %t: %+v", !declared, declared, lying)
				}
			}
		})
	}
}

func TestCrashFailsOnlyItsCheck(t *testing.T) {
	t.Parallel()
	crashing := target(t, "crashes-on-move")
	crashing.Serial = true
	report, err := conformance.Run(t.Context(), crashing, conformance.Options{Match: regexp.MustCompile("^files/(move|remove-single)$")})
	if err != nil || len(report.Results) != 2 || !strings.Contains(report.Results[0].Reason, "crashed") || report.Results[1].Status != conformance.StatusPass {
		t.Errorf("got %+v and %v", report.Results, err)
	}
}

// The second check's end cancels the run. The first is still waiting then only if it has
// yielded its slot.
func TestInterruptedRunLeavesNothing(t *testing.T) {
	t.Parallel()
	sound := target(t, "none")
	sound.Home = t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var during atomic.Int32
	sandboxes := func() int32 {
		found, _ := filepath.Glob(filepath.Join(sound.Home, "localproc", "cf-????????????"))
		return int32(len(found))
	}
	report, err := conformance.Run(ctx, sound, conformance.Options{
		Match: regexp.MustCompile("^(lifetime/ttl|survey/stays-in-the-workspace)$"),
		Progress: func(conformance.Result) {
			during.Store(sandboxes())
			cancel()
		},
	})
	if !errors.Is(err, context.Canceled) || len(report.Results) != 1 || report.Results[0].Name != "survey/stays-in-the-workspace" {
		t.Errorf("got %+v and %v", report.Results, err)
	}
	if during.Load() != 3 || sandboxes() != 0 {
		t.Errorf("%d sandboxes during the run and %d after it, want 3 and 0", during.Load(), sandboxes())
	}
}
