// Package conformance tests whether a plugin keeps the contract of package sdk. It
// starts the plugin's program and uses only the real protocol, so the plugin may be
// written in any language.
//
// Sandboxes need a POSIX sh and the tools of a BusyBox.
package conformance

import (
	"context"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Target is a plugin, and how to make sandboxes with it.
type Target struct {
	// Name is the name that the plugin's Describe must return.
	Name string

	// Command returns the plugin's program. Each call must return a new Cmd.
	Command func() *exec.Cmd

	BackendSettings, SandboxSettings sdk.Settings

	// Policy must leave the workspace writable. The default is the host's
	// default level, with no network if the backend can do that.
	Policy *sdk.Policy

	// Home is used as sbx's own folder. The default is a temporary one.
	Home string

	// HostAddress is an address of this machine that a sandbox with an open
	// network can reach, such as a bridge's. The default is 127.0.0.1.
	HostAddress netip.Addr

	// Unprovable maps a prefix of check names to the reason why those checks would prove
	// nothing on this target, such as network checks against a fake service. They are
	// reported as skipped, with that reason.
	Unprovable map[string]string

	// ServiceImage names an image that has sh and no entrypoint, for a backend
	// with [sdk.CapServiceImages].
	ServiceImage string

	// Outage, if it has settings, enables the checks of an unreachable backend.
	Outage Outage

	// FreezeGuest, if set, enables the checks of a frozen guest. It suspends the
	// process in the sandbox that serves the Runtime, as SIGSTOP does, without
	// telling the backend, and returns once it has stopped. The suite calls
	// thaw once, perhaps after Destroy.
	FreezeGuest func(context.Context, sdk.Sandbox) (thaw func(), err error)

	// Records, if set, returns everything that the service behind the backend stores
	// about a sandbox, such as its labels. The text must contain the sandbox's id. The
	// suite searches it for secrets.
	Records func(context.Context, sdk.Ref) (string, error)

	// Only, if set, selects checks by name, for a second run with other settings.
	Only *regexp.Regexp

	// Serial runs one check at a time, for a backend with room for only 6
	// sandboxes. Otherwise a check that is waiting lets the next one start.
	Serial bool
}

// Outage is a way to make a backend unreachable for one process of its plugin.
type Outage struct {
	// Settings replace the target's BackendSettings in that process.
	Settings sdk.Settings

	// Cut, if set, breaks the route that Settings use to reach the backend, and no other
	// route, until restore is called. Without it, Settings must name an address where
	// nothing answers.
	Cut func() (restore func())
}

// Options adjust a [Run].
type Options struct {
	// Match, if set, selects checks by name.
	Match *regexp.Regexp

	// Progress, if set, gets each result as soon as it is known, one at a time.
	Progress func(Result)
}

// Status is how a check ended.
type Status string

// The ways that a check ends.
const (
	StatusPass Status = "pass"
	StatusFail Status = "fail"
	StatusSkip Status = "skip"
)

// Result is the outcome of one check.
type Result struct {
	Name   string // stable, such as "lifecycle/create-is-idempotent"
	Rule   string // what the check requires
	Status Status
	Reason string // why it failed or was skipped

	Duration time.Duration
}

// Report holds the results of a run, in order.
type Report struct {
	Host    sdk.Host // what the backend declared
	Results []Result
}

// Count returns how many checks ended with status.
func (r Report) Count(status Status) int {
	count := 0
	for _, result := range r.Results {
		if result.Status == status {
			count++
		}
	}
	return count
}

// Check describes one check, as [Result] does.
type Check struct{ Name, Rule string }

// Checks lists every check, in the order of a report.
func Checks() []Check {
	var all []Check
	for _, c := range checks() {
		all = append(all, Check{c.name, c.rule})
	}
	return all
}

type check struct {
	name, rule string
	run        func(*trial)
}

func checks() []check {
	return slices.Concat(
		pluginChecks(), capabilityChecks(), lifecycleChecks(), ownerChecks(), recoveryChecks(), outageChecks(), frozenChecks(), restartChecks(), stoppedFileChecks(),
		execChecks(), envChecks(), leakChecks(), streamChecks(), processChecks(), terminalChecks(),
		fileChecks(), pathChecks(), archiveChecks(), codeChecks(),
		levelChecks(), networkChecks(), allowlistChecks(), credentialChecks(), portChecks(), limitChecks(), sealChecks(), mountChecks(), lifetimeChecks(),
		serviceChecks(), serviceControlChecks(), cacheChecks(), surveyChecks(), jobChecks(), snapshotChecks(),
	)
}

// Run runs the checks, and destroys what they created even if ctx is cancelled. A check
// that fails is part of the report, and one that was interrupted is not. An error means
// that the plugin could not be started, the run was cancelled, or cleanup failed.
func Run(ctx context.Context, target Target, options Options) (Report, error) {
	s, err := newSuite(ctx, target)
	if err != nil {
		return Report{}, err
	}
	var reporting sync.Mutex
	report := s.runAll(ctx, func(name string, run func() Result) {
		if options.Match != nil && !options.Match.MatchString(name) {
			return
		}
		if result := run(); options.Progress != nil && result.Status != interrupted {
			reporting.Lock()
			defer reporting.Unlock()
			options.Progress(result)
		}
	})
	if err := s.close(ctx); err != nil {
		return report, err
	}
	return report, context.Cause(ctx)
}

// Test runs each check as a subtest, and reports on those that were selected.
func Test(t *testing.T, target Target) Report {
	s, err := newSuite(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.close(t.Context()); err != nil {
			t.Fatal(err)
		}
	})
	return s.runAll(t.Context(), func(name string, run func() Result) {
		t.Run(name, func(t *testing.T) {
			switch result := run(); result.Status {
			case StatusPass:
			case StatusSkip:
				t.Skip(result.Reason)
			default:
				t.Fatalf("%s\n%s", result.Rule, result.Reason)
			}
		})
	})
}
