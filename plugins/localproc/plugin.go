// Package localproc is the backend whose sandboxes are processes on this
// machine: on Linux in namespaces of their own or else under Landlock, and
// unconfined anywhere.
//
// The executable that serves it is also each sandbox's init stage and guest,
// so its main calls [LeaveProfile], [RunIfRequested] and guest.RunIfRequested first.
package localproc

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk"
)

const pluginName = "localproc"

// New returns the plugin.
func New(version string) sdk.Plugin { return plugin{version: version} }

type plugin struct {
	version string
}

type backendSettings struct {
	Root       string `json:"root"`
	Unconfined bool   `json:"unconfined"`
}

type sandboxSettings struct {
	ReadPaths  []string `json:"read_paths,omitempty"`
	WritePaths []string `json:"write_paths,omitempty"`
	Loopback   loopback `json:"loopback,omitempty"`
}

func (p plugin) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{
		Name:    pluginName,
		Version: p.version,
		Summary: "Processes on this machine, confined by Linux namespaces or Landlock",
		BackendSchema: sdk.Schema{
			{Name: "root", Type: sdk.TypePath, Replaces: true, Description: "The folder that holds the sandboxes' files. The default is localproc in sbx's own folder."},
			{Name: "unconfined", Type: sdk.TypeBool, Description: `Allows level = "full", which runs plain processes with all of your rights.`},
		},
		SandboxSchema: sdk.Schema{
			{Name: "read_paths", Type: sdk.TypePathList, Confined: true, Description: "Host files and folders that the sandbox can read, at their host paths."},
			{Name: "write_paths", Type: sdk.TypePathList, Description: "Host files and folders that the sandbox can read and change, at their host paths."},
			{Name: "loopback", Type: sdk.TypeString, Description: `Whose loopback an open network has: "own" or "host". The default is "own" for a sandbox with a service or a link.`},
		},
	}, nil
}

func (plugin) Configure(_ context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	var settings backendSettings
	if err := req.Settings.Decode(&settings); err != nil {
		return nil, err
	}
	root := cmp.Or(settings.Root, filepath.Join(req.Home, pluginName))
	if !filepath.IsAbs(root) {
		return nil, sdk.Errorf(sdk.CodeInvalid, "localproc's root, %q, is not an absolute path; set root or SBX_HOME to one", root)
	}
	caches, err := findCacheStore(req.Home, root)
	if err != nil {
		return nil, err
	}
	return &backend{root: filepath.Clean(root), stateHome: req.Home, caches: caches, unconfined: settings.Unconfined}, nil
}
