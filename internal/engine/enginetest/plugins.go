// Package enginetest is a backend that runs inside a test's process, with faults
// that the test injects.
//
//	backend := enginetest.New(t)
//	core := engine.New(engine.Options{Home: t.TempDir(), Plugins: enginetest.Plugins{"fake": backend}})
//	backend.Inject(enginetest.Nth(1, "Create"), enginetest.FailAfter(enginetest.ErrOutage))
//
// Sandboxes are recorded in memory. Their files are in a temporary folder, and their
// commands are unconfined processes on this machine. The backend declares every policy
// and enforces none, except that file calls cannot write to a read-only workspace. Nothing
// expires until the test calls [Backend.Expire].
//
// It stands in for the plugin manager too, so a call that fails is not retried.
package enginetest

import (
	"context"
	"maps"
	"os/exec"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Plugins is a plugin manager: the installed plugins, by name. A sandbox that names
// no backend uses the one called "localproc".
type Plugins map[string]*Backend

func (p Plugins) find(name string) (*Backend, error) {
	if b, ok := p[name]; ok {
		return b, nil
	}
	return nil, sdk.Errorf(sdk.CodeNotFound, "plugin %q is not installed", name)
}

// Names lists the plugins, sorted.
func (p Plugins) Names() []string { return slices.Sorted(maps.Keys(p)) }

// Path is empty, as for a built-in plugin.
func (Plugins) Path(string) string { return "" }

// Program fails, since these plugins are not programs.
func (Plugins) Program(name string) (func() *exec.Cmd, error) {
	return nil, sdk.Errorf(sdk.CodeUnsupported, "plugin %q runs in the test's process and has no program", name)
}

// Describe gives the schemas, which have one sandbox setting for each kind of change.
func (p Plugins) Describe(ctx context.Context, name string) (sdk.Description, error) {
	b, err := p.find(name)
	if err != nil {
		return sdk.Description{}, err
	}
	return call(ctx, b, "Describe", "", name, func() (sdk.Description, error) {
		return sdk.Description{
			Name: name, Version: "1.0.0", Summary: "Sandboxes in a test's process",
			BackendSchema: sdk.Schema{
				{Name: "endpoint", Type: sdk.TypeString, Description: "Has no effect."},
				{Name: "api_key", Type: sdk.TypeString, Description: "Has no effect, and is not stored.", Sensitive: true},
			},
			SandboxSchema: sdk.Schema{
				{Name: "image", Type: sdk.TypeString, Confined: true, Description: "A change replaces the sandbox.", Replaces: true},
				{Name: "kernel", Type: sdk.TypeString, Description: "A change is reviewed as needing a replacement."},
				{Name: "flags", Type: sdk.TypeString, Description: "A change restarts the sandbox."},
				{Name: "note", Type: sdk.TypeString, Description: "A change disturbs nothing."},
			},
		}, nil
	})
}

// CheckDigest accepts any digests, unless a fault is injected.
func (p Plugins) CheckDigest(name string, digests []string) error {
	if len(digests) == 0 {
		return nil
	}
	return p.checkPin(context.Background(), name, "CheckDigest", digests)
}

// CheckVersion accepts any constraint, unless a fault is injected.
func (p Plugins) CheckVersion(ctx context.Context, name, constraint string) error {
	if constraint == "" {
		return nil
	}
	return p.checkPin(ctx, name, "CheckVersion", constraint)
}

func (p Plugins) checkPin(ctx context.Context, name, method string, pin any) error {
	b, err := p.find(name)
	if err != nil {
		return err
	}
	return run(ctx, b, method, "", pin, func() error { return nil })
}

// Meets reports whether both checks pass.
func (p Plugins) Meets(ctx context.Context, name string, digests []string, constraint string) bool {
	return p.CheckDigest(name, digests) == nil && p.CheckVersion(ctx, name, constraint) == nil
}

// Configure returns the plugin's one backend, whatever the settings.
func (p Plugins) Configure(ctx context.Context, name string, settings sdk.Settings) (sdk.ClientBackend, error) {
	b, err := p.find(name)
	if err != nil {
		return nil, err
	}
	return call(ctx, b, "Configure", "", settings, func() (sdk.ClientBackend, error) { return b, nil })
}
