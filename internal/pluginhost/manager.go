// Package pluginhost finds plugins, starts each one when it is first needed,
// and stops them all.
package pluginhost

import (
	"cmp"
	"context"
	"os/exec"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Options say where plugins come from.
type Options struct {
	Home string

	// Builtins start the plugins that live in sbx's own executable.
	Builtins map[string]func() *exec.Cmd

	Logger hclog.Logger
}

// Manager owns the plugin processes of one command.
type Manager struct {
	options      Options
	clients      memo.Map[launch, *sdk.Client]
	descriptions memo.Map[string, sdk.Description]
	digests      memo.Map[string, string]
	rejected     sync.Map // the plugins that have failed CheckDigest

	releases memo.Map[string, *Manager] // those that For has made, by program
	release  model.Release              // set in one of those, as is program
	program  string
}

// launch identifies one start of a plugin, by the number of crashes before it.
type launch struct {
	plugin  string
	crashes int
}

// maxCrashes is how many times a plugin is restarted.
const maxCrashes = 3

// New returns a manager that has started nothing.
func New(options Options) *Manager {
	options.Logger = cmp.Or(options.Logger, hclog.NewNullLogger())
	return &Manager{options: options}
}

// Close stops the plugins that were started.
func (m *Manager) Close() {
	var stopping sync.WaitGroup
	for _, client := range m.clients.Drain() {
		stopping.Go(client.Close)
	}
	for _, inner := range m.releases.Drain() {
		stopping.Go(inner.Close)
	}
	stopping.Wait()
	sweepSockets(m.options.Home)
}

// client returns a plugin's process, and starts another if that one has died.
func (m *Manager) client(ctx context.Context, name string) (*sdk.Client, error) {
	if _, rejected := m.rejected.Load(name); rejected {
		return nil, sdk.Errorf(sdk.CodeDenied, "plugin %q does not have the sha256 that a backend asks for", name)
	}
	for crashes := 0; ; crashes++ {
		client, err := m.launch(ctx, launch{name, crashes})
		if err != nil || !client.Exited() || crashes == maxCrashes {
			return client, err
		}
	}
}

func (m *Manager) launch(ctx context.Context, which launch) (*sdk.Client, error) {
	name := which.plugin
	return m.clients.Get(which, func() (*sdk.Client, error) {
		command, err := m.Program(name)
		if err != nil {
			return nil, err
		}
		sockets, done := socketFolder(m.options.Home)
		defer done()
		return sdk.Launch(ctx, sdk.LaunchOptions{Name: name, Command: command, SocketDir: sockets, Logger: m.options.Logger.Named(name)})
	})
}

// Describe returns what a plugin says about itself.
func (m *Manager) Describe(ctx context.Context, name string) (sdk.Description, error) {
	return m.descriptions.Get(name, func() (sdk.Description, error) {
		client, err := m.client(ctx, name)
		if err != nil {
			return sdk.Description{}, err
		}
		return validated(name, validateDescription)(withDeadline(ctx, queryDeadline, name, "describe itself", client.Describe))
	})
}

// Configure returns a plugin's backend for these settings. Its runtimes are each a [Runtime].
func (m *Manager) Configure(ctx context.Context, name string, settings sdk.Settings) (sdk.ClientBackend, error) {
	b := &backend{manager: m, plugin: name, settings: settings}
	_, _, err := b.current(ctx)
	return b, err
}
