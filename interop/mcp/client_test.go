//go:build interop

// Package mcp runs client.test.js, with the rig's engine and the sbx of `make build`.
package mcp

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

func TestTypeScriptClient(t *testing.T) {
	sbx, err := filepath.Abs("../../bin/sbx")
	if err != nil {
		t.Fatal(err)
	}
	node := exec.Command("node", "--test", "--test-timeout=480000", "client.test.js")
	node.Env = append(os.Environ(), "SBX="+sbx, "IMAGE="+rig.Debian, "DOCKER_HOST="+rig.Docker(t, rig.Debian))
	node.Stdout, node.Stderr = os.Stdout, os.Stderr
	if err := node.Run(); err != nil {
		t.Fatal(err)
	}
}
