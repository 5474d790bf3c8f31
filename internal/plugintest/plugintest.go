// Package plugintest runs the conformance suite on an installed plugin or a program, with
// settings from a configuration.
package plugintest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Request asks for a run of the conformance suite.
type Request struct {
	Plugin string // a name, or a path if it has a slash
	Run    string // a regular expression that selects checks

	// These are as in [conformance.Target].
	HostAddress  netip.Addr
	Unprovable   map[string]string
	ServiceImage string
	Serial       bool

	// Unreachable names a backend of the configuration that leads nowhere.
	Unreachable string

	// Records is a line for sh that prints what the backend's service keeps
	// about the sandbox with the id $1 and the backend id $2.
	Records string

	Progress func(conformance.Result)
}

// Report is what a run found.
type Report struct {
	Plugin string
	conformance.Report
}

// Checks lists the checks that a request selects, which must be some.
func (r Request) Checks() ([]conformance.Check, error) {
	match, err := regexp.Compile(r.Run)
	if err != nil {
		return nil, diag.Errorf(sdk.CodeInvalid, "Invalid pattern", "--run takes a regular expression: %v.", err)
	}
	const advice = "`sbx plugin test --list` shows the names."
	all := conformance.Checks()
	for _, prefix := range slices.Sorted(maps.Keys(r.Unprovable)) {
		if !slices.ContainsFunc(all, func(c conformance.Check) bool { return strings.HasPrefix(c.Name, prefix) }) {
			return nil, diag.Errorf(sdk.CodeNotFound, "No check matches", "No name starts with %q. %s", prefix, advice)
		}
	}
	chosen := slices.DeleteFunc(all, func(c conformance.Check) bool { return !match.MatchString(c.Name) })
	if len(chosen) == 0 {
		return nil, diag.Errorf(sdk.CodeNotFound, "No check matches", "No name matches %q. %s", r.Run, advice)
	}
	return chosen, nil
}

// Run runs the suite, in a home of its own and with no state. It reads
// the configuration only if files were named. Even with an error, the report
// has the checks that were finished.
func Run(ctx context.Context, p *project.Project, req Request) (report Report, err error) {
	if _, err := req.Checks(); err != nil {
		return report, err
	}
	if req.Unreachable != "" && len(p.Options.Files) == 0 {
		return report, diag.Errorf(sdk.CodeInvalid, "--unreachable needs a configuration", "It names a backend block. Give that block's file with -f.")
	}
	plugins, err := hostOf(ctx, p, req.Plugin)
	if err != nil {
		return report, err
	}
	target, err := findTarget(ctx, plugins, req.Plugin)
	if err != nil {
		return report, err
	}
	target.HostAddress, target.Unprovable = req.HostAddress, req.Unprovable
	target.ServiceImage, target.Serial = req.ServiceImage, req.Serial
	if req.Records != "" {
		target.Records = req.readRecords
	}
	if len(p.Options.Files) > 0 {
		if err := configureTarget(ctx, p, &target, req); err != nil {
			return report, err
		}
	}
	report.Plugin = target.Name
	report.Report, err = conformance.Run(ctx, target, conformance.Options{Match: regexp.MustCompile(req.Run), Progress: req.Progress})
	return report, err
}

func (r Request) readRecords(ctx context.Context, ref sdk.Ref) (string, error) {
	cmd := exec.CommandContext(ctx, "sh", "-c", r.Records, "records", ref.ID, ref.BackendID)
	cmd.WaitDelay = time.Second // a child may hold its output open
	text, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("the command of --records: %w: %.300q", err, failed.Stderr)
	}
	return string(text), err
}

func isPath(plugin string) bool { return strings.Contains(plugin, "/") }

// hostOf returns the manager that has a plugin: that of the release which the given files pin,
// or else that of the plugins found by name, or else that of its only installed release.
func hostOf(ctx context.Context, p *project.Project, plugin string) (engine.Plugins, error) {
	e := p.Engine
	if len(p.Options.Files) > 0 && !isPath(plugin) {
		cfg, err := p.Config(ctx)
		if err != nil {
			return nil, err
		}
		for _, name := range cfg.Backends() {
			if declared, _, _ := cfg.Backend(ctx, name); declared.Plugin == plugin { // configureTarget reports problems
				return e.PluginsFor(declared.Pin.Release)
			}
		}
	}
	releases := slices.DeleteFunc(e.Installed().List(), func(r model.Release) bool { return r.Plugin != plugin })
	switch {
	case len(releases) == 0 || slices.Contains(e.Plugins.Names(), plugin):
		return e.Plugins, nil
	case len(releases) > 1:
		return nil, diag.Errorf(sdk.CodeInvalid, fmt.Sprintf("Plugin %q has more than one version installed", plugin),
			"Give a configuration that pins one with -f, or a path that `sbx plugin ls` shows.")
	}
	return e.PluginsFor(releases[0])
}

func findTarget(ctx context.Context, plugins engine.Plugins, plugin string) (target conformance.Target, err error) {
	target.Name = plugin
	if !isPath(plugin) {
		target.Command, err = plugins.Program(plugin)
		if _, local := exec.LookPath("./" + plugin); err != nil && local == nil {
			err = sdk.Errorf(sdk.CodeNotFound, "plugin %q is not installed; for the program in this folder, write ./%[1]s", plugin)
		}
		return target, err
	}
	path, err := filepath.Abs(plugin)
	if err == nil {
		_, err = exec.LookPath(path)
	}
	if err != nil {
		code := sdk.CodeInvalid
		if errors.Is(err, fs.ErrNotExist) {
			code = sdk.CodeNotFound
		}
		return target, diag.Errorf(code, "Cannot run the plugin", "%s: %v. Give the path of the plugin's built program.", plugin, errors.Unwrap(err))
	}
	target.Command = func() *exec.Cmd { return exec.Command(path) }
	// sbx knows a plugin by its file's name, so that is what it must call itself.
	var named bool
	if target.Name, named = strings.CutPrefix(filepath.Base(path), "sbx-plugin-"); !named {
		description, err := describeTarget(ctx, target)
		target.Name = description.Name
		return target, err
	}
	return target, nil
}

func describeTarget(ctx context.Context, target conformance.Target) (sdk.Description, error) {
	client, err := sdk.Launch(ctx, sdk.LaunchOptions{Name: target.Name, Command: target.Command})
	if err != nil {
		return sdk.Description{}, err
	}
	defer client.Close()
	return client.Describe(ctx)
}

// targetCatalog puts a program that was named by its path in the place of any
// installed one. A backend block's pins are for the installed one, so they are skipped.
type targetCatalog struct {
	engine.Plugins
	config.Releases
	target conformance.Target
}

func (c targetCatalog) Pinned(plugin, source string) (model.Release, error) {
	if plugin == c.target.Name {
		return model.Release{Plugin: plugin, Source: source}, nil
	}
	return c.Releases.Pinned(plugin, source)
}

func (c targetCatalog) Open(release model.Release) (config.Catalog, error) {
	if release.Plugin == c.target.Name {
		return c, nil
	}
	return c.Releases.Open(release)
}

func (c targetCatalog) Names() []string {
	return slices.Compact(slices.Sorted(slices.Values(append(c.Plugins.Names(), c.target.Name))))
}

func (c targetCatalog) Describe(ctx context.Context, name string) (sdk.Description, error) {
	if name == c.target.Name {
		return describeTarget(ctx, c.target)
	}
	return c.Plugins.Describe(ctx, name)
}

func (c targetCatalog) CheckDigest(name string, digests []string) error {
	if name == c.target.Name {
		return nil
	}
	return c.Plugins.CheckDigest(name, digests)
}

func (c targetCatalog) CheckVersion(ctx context.Context, name, constraint string) error {
	if name == c.target.Name {
		return nil
	}
	return c.Plugins.CheckVersion(ctx, name, constraint)
}

// configureTarget takes the settings of the first sandbox that uses the
// plugin, or else of the first such backend.
func configureTarget(ctx context.Context, p *project.Project, target *conformance.Target, req Request) error {
	if err := p.CheckSource(); err != nil {
		return err
	}
	inputs, unreachable := p.Inputs(), req.Unreachable
	if isPath(req.Plugin) {
		catalog := targetCatalog{p.Engine.Plugins, inputs.Releases, *target}
		inputs.Plugins, inputs.Releases = catalog, catalog
	}
	cfg, problems := config.Load(ctx, p.Source, inputs)
	if problems.HasErrors() {
		return problems
	}
	if unreachable != "" {
		declared, sensitive, problems := cfg.Backend(ctx, unreachable)
		if problems.HasErrors() {
			return problems
		}
		if declared.Plugin != target.Name {
			return diag.Errorf(sdk.CodeInvalid, "--unreachable names another plugin's backend", "Give backend %q the setting plugin = %q.", unreachable, target.Name)
		}
		target.Outage.Settings = model.Merge(declared.Settings, sensitive)
	}
	usesTarget := func(b model.Backend) bool { return b.Plugin == target.Name && b.Name != unreachable }
	for _, block := range cfg.Blocks() {
		members, problems := cfg.Expand(ctx, block)
		if problems.HasErrors() {
			return problems
		}
		if i := slices.IndexFunc(members, func(s config.Sandbox) bool { return usesTarget(s.Spec.Backend) }); i >= 0 {
			p.Notice("Using the settings of %s.", members[i].Address)
			return adoptSandbox(target, members[i])
		}
	}
	var unread diag.List
	for _, name := range cfg.Backends() {
		declared, sensitive, problems := cfg.Backend(ctx, name)
		if unread = append(unread, problems...); usesTarget(declared) {
			p.Notice("Using the settings of backend %q.", name)
			target.BackendSettings = model.Merge(declared.Settings, sensitive)
			return nil
		}
	}
	if unread.HasErrors() {
		return unread
	}
	return diag.Errorf(sdk.CodeNotFound, "The configuration does not use this plugin",
		"Add a backend %q block or a sandbox with backend = %[1]q, or leave out -f.", target.Name)
}

func adoptSandbox(target *conformance.Target, sandbox config.Sandbox) error {
	for name, value := range sandbox.Spec.Settings {
		if model.IsUnknown(value) {
			return diag.Errorf(sdk.CodeInvalid, "A setting is not known", "In %s, %s is known only after an apply. Give it a plain value.", sandbox.Address, name)
		}
	}
	target.BackendSettings, target.SandboxSettings = model.Merge(sandbox.Spec.Backend.Settings, sandbox.BackendSecrets), sandbox.Spec.Settings
	// A host that cannot confine refuses its default level, so the file must be able to name another.
	if policy := sandbox.Spec.Policy; policy.Level != "" && policy.Level != sdk.LevelReadOnly && policy.Network.Mode != sdk.NetworkAllowlist {
		target.Policy = &sdk.Policy{Level: policy.Level, Network: sdk.Network{Mode: policy.Network.Mode}}
	}
	return nil
}
