// Package rig gives tests real engines that belong to nobody else.
//
// The rig command (see [Main]) starts the engines and runs go test beside them.
// Tests ask for what they need, and are skipped with a reason where it is missing.
package rig

import (
	"context"
	"encoding/json"
	"os"
	"testing"
)

const (
	manifestVariable = "SBX_RIG"
	strictVariable   = "SBX_TEST_STRICT"
)

// A manifest tells tests what the rig around them has.
type manifest struct {
	Dir       string
	DebianTar string
	// Missing says, by name, why a service or an image is not there.
	Missing map[string]string
}

// Docker returns the unix:// address of the rig's dockerd, which all tests share.
// It holds [Busybox], [Empty] and the images named.
func Docker(t testing.TB, images ...string) string {
	t.Helper()
	return sharedEngine(t, dockerName, images)
}

// Podman is like [Docker], for Podman's API service.
func Podman(t testing.TB, images ...string) string {
	t.Helper()
	return sharedEngine(t, podmanName, images)
}

// Registry returns the host:port of a plain HTTP registry that both shared engines
// accept, and the login that it demands.
func Registry(t testing.TB) (address, user, password string) {
	t.Helper()
	require(t, registryName)
	return registryAddress, registryUser, registryPassword
}

func sharedEngine(t testing.TB, name string, images []string) string {
	t.Helper()
	engine := engineIn(require(t, name).folder(name))
	provide(t, engine, images)
	return engine.address()
}

// An imageStore is an engine or a node.
type imageStore interface {
	ensure(ctx context.Context, image, debianTar string) error
}

func provide(t testing.TB, store imageStore, images []string) {
	t.Helper()
	for _, image := range images {
		if err := store.ensure(t.Context(), image, require(t, image).DebianTar); err != nil {
			t.Fatal(err)
		}
	}
}

// require skips the test unless the rig has the named service or image.
func require(t testing.TB, name string) manifest {
	t.Helper()
	m, inside := currentManifest(t)
	if !inside {
		Skip(t, name, "not in the rig: run 'make test'")
	}
	if reason, missing := m.Missing[name]; missing {
		Skip(t, name, reason)
	}
	return m
}

func currentManifest(t testing.TB) (m manifest, inside bool) {
	t.Helper()
	encoded := os.Getenv(manifestVariable)
	if encoded == "" {
		return m, false
	}
	if err := json.Unmarshal([]byte(encoded), &m); err != nil {
		t.Fatalf("reading %s, which only the rig should set: %v", manifestVariable, err)
	}
	return m, true
}
