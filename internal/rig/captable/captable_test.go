package captable

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestProofsAreChecks(t *testing.T) {
	for capability, name := range proofs() {
		if !slices.ContainsFunc(conformance.Checks(), func(c conformance.Check) bool { return c.Name == name }) {
			t.Errorf("the proof of %s, %s, is not a check", capability, name)
		}
	}
}

func TestColumnIsComparedAndWritten(t *testing.T) {
	report := conformance.Report{Host: sdk.Host{Capabilities: map[sdk.Capability]sdk.Support{
		sdk.CapStop: sdk.Supported(""), sdk.CapNetworkNone: sdk.Supported(""),
	}}}
	for _, c := range conformance.Checks() {
		result := conformance.Result{Name: c.Name, Status: conformance.StatusPass}
		if c.Name == "network/none" {
			result.Status = conformance.StatusSkip
		}
		report.Results = append(report.Results, result)
	}
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, []byte("Before\n\n| Capability | old |\n|---|---|\n| `stop` | no |\n\nAfter\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if reconcile(path, "new", column(report), false) == nil {
		t.Error("a missing column passed")
	}
	for _, update := range []bool{true, false} {
		if err := reconcile(path, "new", column(report), update); err != nil {
			t.Fatal(err)
		}
	}
	text, _ := os.ReadFile(path)
	for _, want := range []string{"Before\n\n| Capability | old | new |\n", "| `stop` | no | yes |", "| `network.none` | ? | declared |", "| `cache` | ? | no |", "|\n\nAfter\n"} {
		if !strings.Contains(string(text), want) {
			t.Errorf("the page lacks %q:\n%s", want, text)
		}
	}
	delete(report.Host.Capabilities, sdk.CapStop)
	if reconcile(path, "new", column(report), false) == nil {
		t.Error("a cell that is out of date passed")
	}
}
