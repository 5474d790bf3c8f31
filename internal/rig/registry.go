package rig

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/crypto/bcrypt"
)

// Every rig has its own loopback, so the port is free and the login guards nothing real.
const (
	registryName     = "registry"
	registryAddress  = "localhost:15000" // Podman logs in without TLS only to this name.
	registryUser     = "tester"
	registryPassword = "rig-registry-password"
)

const registryConfig = `version: 0.1
storage:
  filesystem: {rootdirectory: "%[1]s/data"}
http: {addr: "%[2]s"}
auth:
  htpasswd: {realm: rig, path: "%[1]s/htpasswd"}
`

func startRegistry(ctx context.Context, dir string) (stop func(), err error) {
	hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "htpasswd"), fmt.Appendf(nil, "%s:%s\n", registryUser, hash), 0o600); err != nil {
		return nil, err
	}
	config := filepath.Join(dir, "config.yml")
	if err := os.WriteFile(config, fmt.Appendf(nil, registryConfig, dir, registryAddress), 0o600); err != nil {
		return nil, err
	}
	server, err := startProcess(ctx, dir, exec.Command("docker-registry", "serve", config), func(ctx context.Context) error {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", registryAddress)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	if err != nil {
		return nil, err
	}
	return server.kill, nil
}
