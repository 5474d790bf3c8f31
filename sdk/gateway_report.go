package sdk

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
)

// withGateway adds the gateway's ports to a backend's report, and marks the sandbox as
// impaired if the gateway is dead or has lost its credentials.
func (b *servedBackend) withGateway(ctx context.Context, sandbox Sandbox, owner string) Sandbox {
	if checkName("sandbox id", sandbox.ID) != nil {
		return sandbox
	}
	folder, record, err := b.gatewayOf(Ref{ID: sandbox.ID, Owner: owner})
	running := false
	if record != nil {
		sandbox = withEndpoints(sandbox, *record)
		running, err = folder.Running()
	}
	var problem string
	switch {
	case sandbox.Status != StatusRunning:
		return sandbox
	case err != nil:
		problem = err.Error()
	case record == nil:
		return sandbox
	case running && len(folder.LostCredentials(ctx)) > 0:
		problem = "its gateway has restarted, and lost its credentials"
	case running:
		if problem = staleParents(folder, *record); problem == "" {
			return sandbox
		}
	case record.Allowlist, record.Open:
		problem = "its gateway is not running, so it has no network"
	default:
		problem = "its gateway is not running, so its ports and links are closed"
	}
	sandbox.Impaired = strings.TrimPrefix(sandbox.Impaired+"; "+problem, "; ")
	return sandbox
}

// withEndpoints adds the ports that a gateway has opened to a backend's own.
func withEndpoints(sandbox Sandbox, record gateway.Record) Sandbox {
	endpoints := map[string]Endpoint{}
	maps.Copy(endpoints, sandbox.Ports)
	for _, port := range record.Ports {
		if port.HostPort != 0 {
			address := fmt.Sprint("127.0.0.1:", port.HostPort)
			endpoints[port.Name] = Endpoint{URL: "http://" + address, Address: address}
		}
	}
	sandbox.Ports = endpoints
	return sandbox
}
