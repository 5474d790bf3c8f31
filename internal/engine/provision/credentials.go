package provision

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// checkCredentials makes sure that each credential can be used, and that the configuration does
// not also put its value in the sandbox.
func (r *resolver) checkCredentials(d *desired, isNew bool) error {
	check := func(credentials []model.Credential, values map[string]string, policy model.Policy, policyName string) error {
		for _, c := range credentials {
			if err := cmp.Or(checkReachable(c, policy.Network, policyName), d.Host.Require(sdk.CapCredentials), r.checkUnexposed(d, values[c.Name])); err != nil {
				return fmt.Errorf("credential %q: %w", c.Name, err)
			}
		}
		return nil
	}
	if err := check(d.Spec.Credentials, d.declared.Credentials, d.Spec.Policy, "policy"); err != nil || !isNew || !d.runsSetup() {
		return err
	}
	policy, policyName := d.setupPolicy(), "policy"
	if d.Spec.SetupPolicy != nil {
		policyName = "setup_policy"
	}
	for i, step := range d.Spec.Setup {
		if err := check(step.Credentials, d.declared.Steps[i].Credentials, policy, policyName); err != nil {
			return fmt.Errorf("in setup %q, %w", step.Name, err)
		}
	}
	return nil
}

// reviewStepCredentials asks the backend about each setup step that has credentials of its own.
func (d *desired) reviewStepCredentials(ctx context.Context) error {
	policy := d.setupPolicy()
	for _, step := range d.Spec.Setup {
		if len(step.Credentials) == 0 || !d.runsSetup() || model.HasUnknown(d.Spec.Settings) {
			continue
		}
		review, err := d.backend.CachedReview(ctx, sdk.ReviewRequest{
			Spec:        sdk.Spec{Settings: d.Spec.Settings, Policy: policy.ForBackend(), Lifetime: d.Spec.Lifecycle.Lifetime},
			Credentials: model.Bindings(d.Spec.SetupCredentials(step, policy.Network)),
		})
		if err != nil {
			return fmt.Errorf("in setup %q, %w", step.Name, err)
		}
		d.warnOfSetup(review.Warnings)
	}
	return nil
}

func checkReachable(c model.Credential, network sdk.Network, policyName string) error {
	switch hosts := network.Unreachable(c.Binding); {
	case network.Mode != sdk.NetworkAllowlist:
		return sdk.Errorf(sdk.CodeInvalid, `it needs an allowlist, and the network of the sandbox's %s is %q; set mode = "allowlist" and allow = %s there`, policyName, network.Mode, model.JSONText(hosts))
	case len(hosts) > 0:
		return sdk.Errorf(sdk.CodeInvalid, "the sandbox's %s does not allow %q; add it to network.allow, and keep it out of network.deny", policyName, hosts[0])
	default:
		return nil
	}
}

// checkUnexposed looks where the configuration itself has the value. It cannot search a whole project.
func (r *resolver) checkUnexposed(d *desired, value string) error {
	exposed := func(format string, args ...any) error {
		return sdk.Errorf(sdk.CodeInvalid, "the sandbox could read its value "+format, args...)
	}
	variables := []map[string]string{d.Spec.Env, d.declared.Secrets}
	for i, step := range d.declared.Steps {
		variables = append(variables, step.Secrets, d.declared.Spec.Setup[i].Env)
	}
	if name := variableWith(value, variables...); name != "" {
		return exposed("in the variable %s; remove that", name)
	}
	for _, s := range d.Spec.Services {
		isolated := s.InContainer(d.Host) && d.Host.Support(sdk.CapServiceIsolation).Available
		if name := variableWith(value, s.Env, d.declared.Services[s.Name].Secrets); name != "" && !isolated {
			return exposed("in the variable %s of service %q, whose processes its commands can see; remove that", name, s.Name)
		}
	}
	files := model.Merge(d.declared.Files, d.declared.HomeFiles)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if file := files[name]; strings.Contains(file.Content, value) || file.Source != "" && fileContains(file.Source, value) {
			return exposed("in file %q; have a setup step or a hook write the placeholder there instead", name)
		}
	}
	for _, holder := range r.cfg.FilesHolding(value) {
		if w := d.Spec.Workspace; w.Source != "" {
			if name, inside := hostpath.Within(hostpath.Real(w.Source), holder); inside && d.canRead(name) {
				return exposed("in %s, which is in its workspace; add that to workspace.exclude, or keep the value elsewhere", name)
			}
		}
	}
	return nil
}

// variableWith names a variable that has the text in it, or is "".
func variableWith(text string, sets ...map[string]string) string {
	for _, set := range sets {
		for _, name := range slices.Sorted(maps.Keys(set)) {
			if strings.Contains(set[name], text) {
				return name
			}
		}
	}
	return ""
}

// fileContains is false for a file that cannot be read, which cannot be copied either.
func fileContains(name, text string) bool {
	file, _, err := hostpath.OpenRegular(os.OpenFile, name)
	if err != nil {
		return false
	}
	defer file.Close()
	for in := bufio.NewReaderSize(file, 64<<10+len(text)); ; {
		window, err := in.Peek(in.Size())
		if found := bytes.Contains(window, []byte(text)); found || err != nil {
			return found
		}
		_, _ = in.Discard(len(window) - len(text)) // they are in the buffer
	}
}

// canRead is for a file of the workspace's source.
func (d *desired) canRead(name string) bool {
	if !d.Spec.Workspace.Mount {
		return d.files.Manifest.Has(name)
	}
	hidden := d.Spec.Workspace.Guarded(sdk.GuardHidden)
	return !workspace.AtOrBelow(name, func(at string) bool { return slices.Contains(hidden, at) })
}

// installCredentials gives the sandbox the credentials and the authorities of its final policy.
func (t *task) installCredentials(ctx context.Context, want *desired) error {
	return t.box.InstallCredentials(ctx, want.Spec.Policy, want.Spec.Credentials, want.declared.Credentials)
}

// withStepCredentials calls run with a spec that has a setup step's own credentials too, and then
// withdraws them. spec is that of setup as a whole.
func (t *task) withStepCredentials(ctx context.Context, want *desired, spec model.Spec, i int, run func(model.Spec) error) error {
	step := spec.Setup[i]
	if len(step.Credentials) == 0 {
		return run(spec)
	}
	own := spec
	own.Credentials = spec.SetupCredentials(step, spec.Policy.Network)
	err := t.box.InstallCredentials(ctx, spec.Policy, own.Credentials, model.Merge(want.declared.Credentials, want.declared.Steps[i].Credentials))
	if err == nil {
		err = run(own)
	}
	// After a failure too, since the sandbox may be kept.
	return cmp.Or(err, t.box.InstallCredentials(context.WithoutCancel(ctx), spec.Policy, spec.Credentials, want.declared.Credentials))
}
