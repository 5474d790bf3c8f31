package conformance

import (
	"slices"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

// RunTruthAndLie runs a check, and then again as if the plugin had given the
// other answer about a capability. The SDK would let no plugin tell such a lie.
func RunTruthAndLie(t *testing.T, target Target, name string, capability sdk.Capability) (truthful, lying Result, declared bool) {
	all := checks()
	i := slices.IndexFunc(all, func(c check) bool { return c.name == name })
	if i < 0 {
		t.Fatalf("there is no check %s", name)
	}
	s, err := newSuite(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	alone := turn{yield: func() {}, own: newVerdict(name)}
	truthful, declared = s.run(t.Context(), all[i], alone), s.host.Support(capability).Available
	s.host.Capabilities[capability] = sdk.Support{Available: !declared}
	lying = s.run(t.Context(), all[i], alone)
	if err := s.close(t.Context()); err != nil {
		t.Fatal(err)
	}
	return truthful, lying, declared
}
