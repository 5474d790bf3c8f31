package main

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"sync"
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

// TestConformance runs the suite in shards, since most checks wait for a pod.
func TestConformance(t *testing.T) {
	s := newSite(t)
	var names [3][]string
	for i, c := range conformance.Checks() {
		names[i%len(names)] = append(names[i%len(names)], regexp.QuoteMeta(c.Name))
	}
	var reports [len(names)]conformance.Report
	var shards sync.WaitGroup
	for i := range names {
		target, w := s.target(nil), s.newWire()
		target.Only, target.ServiceImage = regexp.MustCompile("^("+strings.Join(names[i], "|")+")$"), rig.Busybox
		target.Home = t.TempDir()
		target.Outage = conformance.Outage{Settings: s.settings(object{"kubeconfig": s.at(w.address)}), Cut: w.cut}
		target.Records = func(ctx context.Context, ref sdk.Ref) (string, error) {
			pod, err := s.admin.core.Get().Namespace(s.namespace.Name).Resource("pods").Name(podName(ref.ID)).DoRaw(ctx)
			return string(pod), err
		}
		shards.Go(func() { t.Run(fmt.Sprint("shard", i), func(t *testing.T) { reports[i] = conformance.Test(t, target) }) })
	}
	shards.Wait()
	merged := reports[0]
	for _, report := range reports[1:] {
		merged.Results = append(merged.Results, report.Results...)
	}
	captable.Check(t, "Kubernetes", merged)
}
