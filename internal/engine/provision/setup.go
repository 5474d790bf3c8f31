package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// runsSetup reports whether a new sandbox has steps to run.
func (d *desired) runsSetup() bool { return d.stepsDone < len(d.Spec.Setup) }

// setupCaching is how a sandbox's setup is to be cached. It is decided before the sandbox exists.
type setupCaching struct {
	keys     []model.SetupKey
	withheld []string // variables that would differ in each copy
}

func (c setupCaching) wanted() bool { return c.keys != nil }

// runSetup runs the steps that are left, caches what they make, and kills what they leave running.
// The workspace starts with the initial contents.
func (t *task) runSetup(ctx context.Context, want *desired, caching setupCaching, initial *engine.Contents) error {
	if !want.runsSetup() {
		return nil
	}
	if t.kind == partial { // no plan was shown
		for _, warning := range want.uncopiedInputs() {
			t.project.Notice("Warning: in %s, %s.", t.address, warning)
		}
	}
	if err := t.sendSecrets(ctx, want, nil); err != nil {
		return err
	}
	spec := want.Spec
	spec.Policy, spec.Env = want.buildPolicy(), maps.Clone(spec.Env)
	spec.Credentials = spec.SetupCredentials(model.Step{}, spec.Policy.Network)
	if err := t.box.InstallCredentials(ctx, spec.Policy, spec.Credentials, want.declared.Credentials); err != nil {
		return err
	}
	for _, name := range caching.withheld {
		delete(spec.Env, name)
	}
	leftNothing := func() bool { return false }
	if caching.wanted() {
		leftNothing = t.watchProcesses(ctx)
	}
	for i := want.stepsDone; i < len(spec.Setup); i++ {
		if err := t.runSetupStep(ctx, want, spec, i); err != nil {
			return err
		}
		done, last := spec.Setup[:i+1], i+1 == len(spec.Setup)
		var cached model.Snapshot
		// Whatever changes a later step's input would change such a key too.
		if coversWorkspace := readsAll(done) && !want.files.Manifest.Empty(); !coversWorkspace && leftNothing() {
			cached.Steps = len(done)
		}
		if last {
			if err := t.box.WithRuntime(ctx, func(runtime engine.Runtime) error { return runtime.KillAll(ctx) }); err != nil {
				return err
			}
		}
		if caching.wanted() && (last || cached.Steps > 0) {
			cached.Key = caching.keys[i]
			t.cacheSetup(ctx, want, done, cached, initial)
		}
	}
	return nil
}

func (t *task) runSetupStep(ctx context.Context, want *desired, spec model.Spec, i int) error {
	step := spec.Setup[i]
	command := sandbox.Command{Command: step.Run, Env: model.Merge(step.Env, want.declared.Steps[i].Secrets), User: step.User, Timeout: step.Timeout}
	err := t.withStepCredentials(ctx, want, spec, i, func(spec model.Spec) error {
		return t.runStep(ctx, want, fmt.Sprintf("setup %q", step.Name), command, spec)
	})
	if sdk.CodeOf(err) == diag.CodeFailed && spec.Policy.Network.Mode == sdk.NetworkNone && t.offline.explain(step.Run) {
		return sdk.Errorf(diag.CodeFailed, "%v\n%s", err, offlineSetup)
	}
	return err
}

// watchProcesses returns a test for the sandbox having no process but those that it has now.
// That is false where it has no /proc to tell.
func (t *task) watchProcesses(ctx context.Context) (noneNew func() bool) {
	list := func() (pids []string) {
		_ = t.box.WithRuntime(ctx, func(runtime engine.Runtime) error { // an error leaves the list empty
			entries, err := runtime.ReadDir(ctx, sdk.PathRequest{Path: "/proc"})
			for _, entry := range entries {
				if strings.Trim(entry.Name, "0123456789") == "" {
					pids = append(pids, entry.Name)
				}
			}
			return err
		})
		return pids
	}
	before := list()
	return func() bool {
		now := list()
		return len(now) > 0 && !slices.ContainsFunc(now, func(pid string) bool { return !slices.Contains(before, pid) })
	}
}
