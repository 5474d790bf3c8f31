package main

import (
	"net/netip"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
)

func (s *site) target(settings object) conformance.Target {
	return conformance.Target{
		Name: pluginName, Command: pluginCommand, Home: s.home, HostAddress: netip.MustParseAddr(s.node),
		BackendSettings: s.settings(settings), SandboxSettings: s.spec(nil).Settings,
	}
}

func TestConformance(t *testing.T) {
	s := newSite(t)
	conformance.Test(t, s.target(nil))
}
