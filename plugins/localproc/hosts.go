package localproc

import (
	"fmt"
	"os"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// hostsFile is mounted as the /etc/hosts of a sandbox in namespaces, so that its names can change while it runs.
const hostsFile = "hosts"

func (x box) hosts(spec boxSpec) string {
	hosts := "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 " + x.id + "\n" + sdk.HostsLines(spec.Names)
	switch {
	case spec.onHostNetwork():
		hosts += "127.0.0.1 " + sdk.HostName + "\n"
	case spec.openNetwork():
		hosts += sdk.GatewayAddress + " " + sdk.HostName + "\n"
	default:
		return hosts
	}
	const maxHosts = 32 << 10 // a block list would slow every start
	own, _ := os.ReadFile("/etc/hosts")
	if len(own) > maxHosts {
		own = own[:strings.LastIndexByte(string(own[:maxHosts]), '\n')+1]
	}
	return hosts + string(own)
}

// refreshHosts leaves a sandbox that has no such file to its next start.
func (x box) refreshHosts(spec boxSpec) error {
	if isMissing(x.path(hostsFile)) {
		return nil
	}
	if err := overwrite(x.path(hostsFile), []byte(x.hosts(spec))); err != nil {
		return fmt.Errorf("naming its services and links: %w", err)
	}
	return nil
}
