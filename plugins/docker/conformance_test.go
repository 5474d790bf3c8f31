package docker_test

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func conform(t *testing.T, host, transport, image string) {
	// Podman has its bridge only while a container is on it.
	bridged := newSite(t, host).create(open, nil)
	executable := must(os.Executable())(t)
	conformance.Test(t, conformance.Target{
		Name:            "docker",
		Command:         func() *exec.Cmd { return exec.Command(executable, serveWord) },
		BackendSettings: must(sdk.EncodeSettings(object{"host": host, "transport": transport}))(t),
		SandboxSettings: must(sdk.EncodeSettings(object{"image": image}))(t),
		HostAddress:     must(netip.ParseAddr(bridged.gateway()))(t),
		// Too long for a socket's address.
		Home: filepath.Join(t.TempDir(), strings.Repeat("long", 30)),
	})
}

func TestConformanceSocket(t *testing.T) {
	t.Parallel()
	conform(t, rig.Docker(t), "socket", rig.Busybox)
}

func TestConformanceEngine(t *testing.T) {
	t.Parallel()
	conform(t, rig.Docker(t), "engine", rig.Busybox)
}

func TestConformanceDebian(t *testing.T) {
	t.Parallel() // first, so that no other test waits for the image's import
	conform(t, rig.Docker(t, rig.Debian), "auto", rig.Debian)
}

func TestConformancePodman(t *testing.T) {
	t.Parallel()
	conform(t, rig.Podman(t), "auto", rig.Busybox)
}
