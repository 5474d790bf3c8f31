// Command sbx-plugin-skeleton is a backend for sbx. Each sandbox is a folder on
// this machine, and its commands run as you, unconfined.
package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/local"
)

var version = "0.1.0" // a release sets it

func main() {
	guest.RunIfRequested() // inside a sandbox, this same program runs the commands
	sdk.Serve(plugin{})
}

type plugin struct{}

func (plugin) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{
		Name:    "skeleton",
		Version: version,
		Summary: "Folders on this machine, with no isolation",
	}, nil
}

// Configure runs before every command, so it leaves slow work to Probe.
func (plugin) Configure(_ context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	root := filepath.Join(req.Home, "sbx-plugin-skeleton")
	return backend{root: local.Root(root)}, nil
}

// backend keeps nothing in memory: the next call may reach another process.
type backend struct {
	root local.Root
}

// Probe declares only what is enforced. A file that asks for more is refused.
func (b backend) Probe(context.Context) (sdk.Host, error) {
	return sdk.Host{
		Scope:        b.root.Scope(),
		Summary:      "folders in " + string(b.root),
		DefaultLevel: sdk.LevelFull,
		Capabilities: map[sdk.Capability]sdk.Support{
			sdk.CapLevelFull:    sdk.Supported("commands run as you"),
			sdk.CapNetworkOpen:  sdk.Supported("this machine's network"),
			sdk.CapStoppedFiles: sdk.Supported("a guest that only reads"),
			sdk.CapTerminal:     sdk.Supported("the guest"),
			sdk.CapKillTree:     guest.KillTreeSupport(),
		},
	}, nil
}

// Create gives the same sandbox when repeated, and leaves none when it fails.
func (b backend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	folder, err := b.root.Claim(ctx, req.Ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	if err := start(ctx, folder); err != nil {
		return sdk.Sandbox{}, errors.Join(err, b.root.Remove(context.WithoutCancel(ctx), req.Ref))
	}
	return describe(folder)
}

func (b backend) Inspect(_ context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	folder, err := b.root.Find(ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	return describe(folder)
}

// List fails rather than omit a sandbox, which sbx would treat as gone.
func (b backend) List(_ context.Context, req sdk.ListRequest) ([]sdk.Sandbox, error) {
	folders, err := b.root.List(req.Owner)
	if err != nil {
		return nil, err
	}
	sandboxes := make([]sdk.Sandbox, len(folders))
	for i, folder := range folders {
		if sandboxes[i], err = describe(folder); err != nil {
			return nil, err
		}
	}
	return sandboxes, nil
}

func (b backend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	return b.root.Remove(ctx, req.Ref)
}

// Connect hands commands and files over to the guest.
func (b backend) Connect(_ context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	folder, err := b.findToConnect(ref)
	if err != nil {
		return nil, err
	}
	return folder.Dial()
}

// ConnectFiles lets sbx save the work in a sandbox that is no longer running.
// If start passes a wrapper program, pass the same one here.
func (b backend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	folder, err := b.findToConnect(ref)
	if err != nil {
		return nil, err
	}
	return folder.ConnectFiles(ctx, guest.Config{})
}

func (b backend) findToConnect(ref sdk.Ref) (local.Folder, error) {
	folder, err := b.root.Find(ref)
	if sdk.CodeOf(err) == sdk.CodeNotFound { // from a file call, not_found would mean a missing file
		err = sdk.Errorf(sdk.CodeDied, "%w", err)
	}
	return folder, err
}

// start is where isolation would go: Start can run the guest through a wrapper program.
func start(ctx context.Context, folder local.Folder) error {
	env := map[string]string{"PATH": os.Getenv("PATH"), "HOME": folder.Home, "TMPDIR": folder.Temp}
	return folder.Start(ctx, guest.Config{Env: env})
}

func describe(folder local.Folder) (sdk.Sandbox, error) {
	sandbox := sdk.Sandbox{
		ID:            folder.ID,
		BackendID:     folder.ID,
		Status:        sdk.StatusStopped,
		WorkspacePath: folder.Workspace,
		HostPath:      folder.Workspace,
	}
	running, err := folder.Running()
	if running {
		sandbox.Status = sdk.StatusRunning
	}
	return sandbox, err
}
