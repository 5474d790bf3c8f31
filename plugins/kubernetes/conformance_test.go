package main

import (
	"context"
	"net/netip"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/internal/rig/captable"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (s *site) target(settings object) conformance.Target {
	return conformance.Target{
		Name: pluginName, Command: pluginCommand, Home: s.home, HostAddress: netip.MustParseAddr(s.node),
		BackendSettings: s.settings(settings), SandboxSettings: s.spec(nil).Settings,
	}
}

func TestConformance(t *testing.T) {
	s := newSite(t)
	target, w := s.target(nil), s.newWire()
	target.ServiceImage = rig.Busybox
	target.Outage = conformance.Outage{Settings: s.settings(object{"kubeconfig": s.at(w.address)}), Cut: w.cut}
	target.Records = func(ctx context.Context, ref sdk.Ref) (string, error) {
		pod, err := s.admin.core.Get().Namespace(s.namespace.Name).Resource("pods").Name(podName(ref.ID)).DoRaw(ctx)
		return string(pod), err
	}
	captable.Check(t, "Kubernetes", conformance.Test(t, target))
}
