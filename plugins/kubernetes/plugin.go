package main

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/relay"
)

const pluginName = "kubernetes"

type plugin struct{}

type backendSettings struct {
	Kubeconfig      string         `json:"kubeconfig"`
	Context         string         `json:"context"`
	Namespace       string         `json:"namespace"`
	StartTimeout    time.Duration  `json:"start_timeout"`
	ScheduleTimeout time.Duration  `json:"schedule_timeout"`
	NetworkProbe    *probeSettings `json:"network_probe"`
}

// backend holds only caches: all state is in the cluster.
type backend struct {
	settings backendSettings
	home     string // sbx's own folder

	cluster func() (*cluster, error)
	relays  relay.Pool
}

func (plugin) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{
		Name:    pluginName,
		Version: cmp.Or(version, "unknown"),
		Summary: "Pods in a namespace of a Kubernetes cluster",
		BackendSchema: sdk.Schema{
			{Name: "kubeconfig", Type: sdk.TypePath, Description: "The file to log in with. The default is KUBECONFIG, then ~/.kube/config, then the service account of the pod that sbx runs in."},
			{Name: "context", Type: sdk.TypeString, Description: "A context of that file. The default is its current one."},
			{Name: "namespace", Type: sdk.TypeString, Description: "Where the pods go. The default is the context's, or that of the pod that sbx runs in."},
			{Name: "start_timeout", Type: sdk.TypeDuration, Description: "How long a pod or a service's container may take to start, with its pull. The default is 10 minutes."},
			{Name: "schedule_timeout", Type: sdk.TypeDuration, Description: "How long to wait when no node will take a pod, for a cluster that adds nodes. The default is not to wait, except on GKE Autopilot."},
			{
				Name: "network_probe", Type: sdk.TypeBlock, Description: "Lets sbx run a pod that shows whether the cluster enforces NetworkPolicy. A closed network and an allowlist need it.",
				Attributes: append(sdk.Schema{{Name: "image", Type: sdk.TypeString, Description: "An image with a shell. The default is " + defaultImage + "."}}, placementSchema()...),
			},
		},
		SandboxSchema: sandboxSchema(),
		ServiceSchema: serviceSchema(),
	}, nil
}

func (plugin) Configure(_ context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	settings := backendSettings{StartTimeout: 10 * time.Minute}
	if err := req.Settings.Decode(&settings); err != nil {
		return nil, err
	}
	if settings.StartTimeout <= 0 {
		return nil, sdk.Errorf(sdk.CodeInvalid, `start_timeout leaves a pod no time to start; give one such as "10m"`)
	}
	return &backend{settings: settings, home: req.Home, cluster: sync.OnceValues(settings.login)}, nil
}

func (b *backend) Probe(ctx context.Context) (sdk.Host, error) {
	c, err := b.cluster()
	if err != nil {
		return sdk.Host{}, err
	}
	namespace, err := c.ownNamespace(ctx)
	if err != nil {
		return sdk.Host{}, err
	}
	release, _ := c.serverVersion(ctx) // it is only shown
	// No other cluster has the namespace's UID, which is the same by whatever address the cluster is reached.
	scope := fmt.Sprintf("Kubernetes namespace %s (%s)", c.namespace, namespace.UID)
	closed := b.closedNetwork(ctx, c, scope)
	allowlist := closed
	if closed.Available {
		allowlist = sdk.SupportedByGateway()
	}
	noSnapshots := sdk.Unsupported("Kubernetes cannot save a container's files", "build what setup makes into the image")
	return sdk.Host{
		Scope:        scope,
		Summary:      fmt.Sprintf("Kubernetes %s, namespace %s, at %s", cmp.Or(release, "of an unknown version"), c.namespace, c.config.Host),
		DefaultLevel: sdk.LevelFull,
		Remote:       true,
		Suggested:    sdk.Settings{"image": []byte(`"` + defaultImage + `"`)},
		Capabilities: map[sdk.Capability]sdk.Support{
			sdk.CapLevelReadOnly:       sdk.Supported("a read-only root and workspace"),
			sdk.CapLevelWorkspaceWrite: sdk.Supported("a read-only root"),
			sdk.CapLevelFull:           sdk.Supported("the container's own filesystem"),
			sdk.CapNetworkNone:         closed,
			sdk.CapNetworkAllowlist:    allowlist,
			sdk.CapNetworkOpen:         sdk.Supported("the cluster's pod network"),
			sdk.CapLimitCPU:            sdk.Supported("the pod's cpu limit"),
			sdk.CapLimitMemory:         sdk.Supported("the pod's memory limit"),
			sdk.CapLimitPIDs:           sdk.Unsupported("a pod cannot ask for a limit on processes", "remove limits.pids, and set podPidsLimit on the kubelets"),
			sdk.CapTTL:                 sdk.Supported("the pod's deadline, and a timer in the guest"),
			sdk.CapKeepAlive:           sdk.Supported("a timer in the guest"),
			sdk.CapPorts:               sdk.SupportedByGateway(),
			sdk.CapLinkSharedPort:      sdk.Unsupported("a pod cannot have NAT rules", "give each link another port"),
			sdk.CapNames:               sdk.Supported("the pod's hostAliases"),
			sdk.CapPortHostIP:          sdk.Supported("a hostPort on the pod's node"),
			sdk.CapLinks:               sdk.SupportedByGateway(),
			sdk.CapDial:                sdk.Supported("the guest, on the pod's loopback"),
			sdk.CapServices:            sdk.Supported("processes of the guest"),
			sdk.CapServiceControl:      sdk.Supported("the guest, or a visiting one in the service's container"),
			sdk.CapServiceIsolation:    sdk.Supported("a PID namespace that only services share"),
			sdk.CapServiceImages:       sdk.Supported("ephemeral containers of the pod"),
			sdk.CapCaches:              sdk.Unsupported("a pod's volumes end with it", "remove the cache, or build its content into the image"),
			sdk.CapSnapshot:            noSnapshots,
			sdk.CapSnapshotSecrets:     noSnapshots,
			sdk.CapMount:               sdk.Unsupported("a node does not see this machine's files", "copy the workspace instead"),
			sdk.CapStop:                sdk.Unsupported("a pod that stops loses its files", "destroy the sandbox instead"),
			sdk.CapStoppedFiles:        sdk.Supported("a container that keeps the pod's workspace for 7 days"),
			sdk.CapUpdate:              sdk.Supported("changes to the running pod"),
			sdk.CapTerminal:            sdk.Supported("a pseudo-terminal in the container"),
			sdk.CapJobTerminal:         sdk.Supported("a pseudo-terminal that the guest holds"),
			sdk.CapUser:                sdk.Supported("the guest, which is the container's root unless run_as is set"),
			sdk.CapKillTree:            sdk.Supported("a mark that every descendant inherits"),
		},
	}, nil
}
