// Package docker is the backend whose sandboxes are containers on a Docker
// engine, or on Podman's API service.
//
// The executable that serves it is also each sandbox's guest, so its main calls
// guest.RunIfRequested first.
package docker

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/relay"
)

const pluginName = "docker"

// New returns the plugin.
func New(version string) sdk.Plugin { return plugin{version: version} }

type plugin struct {
	version string
}

// transport is how sbx reaches a guest.
type transport string

const (
	transportAuto   transport = "auto"
	transportSocket transport = "socket"
	transportEngine transport = "engine"
)

type backendSettings struct {
	Host        string        `json:"host"`
	TLSDir      string        `json:"tls_dir"`
	Transport   transport     `json:"transport"`
	PullTimeout time.Duration `json:"pull_timeout"`
}

// backend holds only caches: all state is in the engine.
type backend struct {
	settings backendSettings
	home     string // sbx's own folder

	connecting sync.Mutex
	connected  *engine

	guestChecked time.Time // when its volume was last seen complete; guarded by withHelper's lock

	relays      relay.Pool
	fetches     singleflight.Group // pulls and builds
	homes       sync.Map           // by image and user
	health      sync.Map           // an *sdk.HealthCheck for each guest that is reached by a relay
	guestSeen   atomic.Bool        // the engine has had the guest's volume
	cannotShare atomic.Bool        // the engine does not see this machine's files
}

func (p plugin) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{
		Name:    pluginName,
		Version: p.version,
		Summary: "Containers on a Docker or Podman engine",
		BackendSchema: sdk.Schema{
			{Name: "host", Type: sdk.TypeString, Description: "The engine's unix://, tcp:// or ssh:// address. The default is DOCKER_HOST, then the current Docker context, then the usual sockets."},
			{Name: "tls_dir", Type: sdk.TypePath, Description: "A folder with ca.pem, and optionally cert.pem and key.pem, for a tcp:// address."},
			{
				Name: "transport", Type: sdk.TypeString, OneOf: []string{string(transportAuto), string(transportSocket), string(transportEngine)},
				Description: "How commands reach a sandbox: over a shared socket, through the engine, or (the default) over the socket where that works.",
			},
			{Name: "pull_timeout", Type: sdk.TypeDuration, Description: "How long one pull may take. The default is 30 minutes."},
		},
		SandboxSchema: sandboxSchema(),
		ServiceSchema: serviceSchema(),
	}, nil
}

func (plugin) Configure(_ context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	settings := backendSettings{Transport: transportAuto, PullTimeout: 30 * time.Minute}
	if err := req.Settings.Decode(&settings); err != nil {
		return nil, err
	}
	if !filepath.IsAbs(req.Home) {
		return nil, sdk.Errorf(sdk.CodeInvalid, "sbx's own folder, %q, is not an absolute path; set SBX_HOME to one", req.Home)
	}
	return &backend{settings: settings, home: req.Home}, nil
}
