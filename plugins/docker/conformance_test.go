package docker_test

import (
	"context"
	"encoding/json"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/internal/rig/captable"
	"github.com/sbx-provisioner/sbx/sdk"
)

func conform(t *testing.T, host, transport, image string, only *regexp.Regexp) conformance.Report {
	// Podman has its bridge only while a container is on it.
	bridged := newSite(t, host).create(open, nil)
	executable := must(os.Executable())(t)
	route := rig.NewRoute(t, "unix", strings.TrimPrefix(host, "unix://"))
	return conformance.Test(t, conformance.Target{
		Name:            "docker",
		Command:         func() *exec.Cmd { return exec.Command(executable, serveWord) },
		BackendSettings: must(sdk.EncodeSettings(object{"host": host, "transport": transport}))(t),
		SandboxSettings: must(sdk.EncodeSettings(object{"image": image}))(t),
		HostAddress:     must(netip.ParseAddr(bridged.gateway()))(t),
		ServiceImage:    image,
		Outage: conformance.Outage{
			Settings: must(sdk.EncodeSettings(object{"host": "unix://" + route.Address, "transport": transport}))(t),
			Cut:      route.Cut,
		},
		FreezeGuest: bridged.freezeGuest,
		Records:     bridged.records,
		Only:        only,
		// Too long for a socket's address.
		Home: filepath.Join(t.TempDir(), strings.Repeat("long", 30)),
	})
}

// freezeGuest stops the container's PID 1. Unlike after a pause, the engine still calls it running.
func (s *site) freezeGuest(ctx context.Context, sandbox sdk.Sandbox) (thaw func(), err error) {
	details, err := s.engine.ContainerInspect(ctx, sandbox.BackendID)
	if err != nil {
		return nil, err
	}
	return rig.Freeze(ctx, details.State.Pid)
}

// records is all that the engine says of a sandbox's containers and volumes.
func (s *site) records(ctx context.Context, ref sdk.Ref) (string, error) {
	own := filters.NewArgs(filters.Arg("label", "sbx.id="+ref.ID))
	containers := retried(s.t, func() ([]container.Summary, error) {
		return s.engine.ContainerList(ctx, container.ListOptions{All: true, Filters: own})
	})
	all := []any{retried(s.t, func() (volume.ListResponse, error) { return s.engine.VolumeList(ctx, volume.ListOptions{Filters: own}) })}
	for _, c := range containers {
		details, err := s.engine.ContainerInspect(ctx, c.ID)
		if err != nil {
			return "", err
		}
		all = append(all, details)
	}
	text, err := json.Marshal(all)
	return string(text), err
}

func TestConformanceSocket(t *testing.T) {
	t.Parallel()
	captable.Check(t, "Docker", conform(t, rig.Docker(t), "socket", rig.Busybox, nil))
}

func TestConformanceEngine(t *testing.T) {
	t.Parallel()
	conform(t, rig.Docker(t), "engine", rig.Busybox, rig.Repeating("exec|streams|process|terminal|files|archive|survey|job|stop|stopped-files|port|link|outage|frozen|limits"))
}

func TestConformanceDebian(t *testing.T) {
	t.Parallel() // first, so that no other test waits for the image's import
	conform(t, rig.Docker(t, rig.Debian), "auto", rig.Debian, rig.Repeating("exec|env|process|terminal|paths|level|network|seal"))
}

func TestConformancePodman(t *testing.T) {
	t.Parallel()
	captable.Check(t, "Podman", conform(t, rig.Podman(t), "auto", rig.Busybox, nil))
}
