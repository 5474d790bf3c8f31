package main

import (
	"os"
	"os/exec"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// TestMain lets the test executable double as the plugin.
func TestMain(m *testing.M) {
	guest.RunIfRequested()
	if len(os.Args) == 2 && os.Args[1] == "serve" {
		main()
	}
	m.Run()
}

func TestConformance(t *testing.T) {
	if testing.Short() {
		t.Skip("runs the whole suite")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	conformance.Test(t, conformance.Target{
		Name:    "skeleton",
		Command: func() *exec.Cmd { return exec.Command(self, "serve") },
	})
}
