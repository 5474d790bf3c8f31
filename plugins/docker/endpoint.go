package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/go-connections/tlsconfig"

	"github.com/sbx-provisioner/sbx/sdk"
)

// endpoint is where an engine listens.
type endpoint struct {
	address string
	origin  string // what named it, for errors

	tlsDir     string
	skipVerify bool
}

func (p endpoint) isLocal() bool { return strings.HasPrefix(p.address, "unix://") }

// findEndpoint looks in the order that the docker command does.
func findEndpoint(settings backendSettings) (endpoint, error) {
	found := endpoint{address: settings.Host, origin: "the backend's host setting", tlsDir: settings.TLSDir}
	if found.tlsDir == "" && cmp.Or(os.Getenv("DOCKER_TLS_VERIFY"), os.Getenv("DOCKER_CERT_PATH")) != "" {
		found.tlsDir = cmp.Or(os.Getenv("DOCKER_CERT_PATH"), configDir())
	}
	if found.address == "" {
		found.address, found.origin = os.Getenv("DOCKER_HOST"), "DOCKER_HOST"
	}
	if found.address != "" {
		return found, nil
	}
	config, err := readUserConfig()
	if err != nil {
		return found, err
	}
	if name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.CurrentContext); name != "" && name != "default" {
		return contextEndpoint(name)
	}
	sockets := usualSockets()
	for _, socket := range sockets {
		if _, err := os.Stat(socket); err == nil {
			return endpoint{address: "unix://" + socket, origin: "the first of the usual sockets that exists"}, nil
		}
	}
	return endpoint{address: "unix://" + sockets[0], origin: "the default; no rootless or Podman socket exists either"}, nil
}

// systemRun holds the sockets of engines that run as root.
var systemRun = "/var/run"

func usualSockets() []string {
	home, _ := os.UserHomeDir() // without one, its sockets are not found
	userRun := cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), fmt.Sprintf("/run/user/%d", os.Getuid()))
	return []string{
		systemRun + "/docker.sock",
		userRun + "/docker.sock",
		home + "/.docker/run/docker.sock",
		home + "/.docker/desktop/docker.sock",
		userRun + "/podman/podman.sock",
		systemRun + "/podman/podman.sock",
	}
}

func contextEndpoint(name string) (endpoint, error) {
	var meta struct {
		Endpoints map[string]struct {
			Host          string
			SkipTLSVerify bool
		}
	}
	key := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	content, err := os.ReadFile(filepath.Join(configDir(), "contexts", "meta", key, "meta.json"))
	if err == nil {
		err = json.Unmarshal(content, &meta)
	}
	if err != nil {
		return endpoint{}, sdk.Errorf(sdk.CodeUnavailable, "cannot read the Docker context %q: %w; choose another with `docker context use`, or set the backend's host", name, err)
	}
	docker := meta.Endpoints["docker"]
	found := endpoint{address: docker.Host, origin: fmt.Sprintf("the Docker context %q", name), skipVerify: docker.SkipTLSVerify}
	found.tlsDir = existing(filepath.Join(configDir(), "contexts", "tls", key, "docker"))
	return found, nil
}

// existing returns "" for a path that is missing.
func existing(path string) string {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return path
}

type dialer func(context.Context) (net.Conn, error)

// dialer also returns the host that requests should name.
func (p endpoint) dialer() (dial dialer, host string, err error) {
	const nameless = "docker.localhost"
	address, err := url.Parse(p.address)
	switch {
	case err != nil:
	case address.Scheme == "unix" && address.Path != "":
		return func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", address.Host+address.Path)
		}, nameless, nil
	case address.Scheme == "ssh" && address.Hostname() != "":
		dial, err := sshDialer(address)
		return dial, nameless, err
	case address.Scheme == "tcp" && address.Hostname() != "":
		return p.tcpDialer(address)
	}
	return nil, "", sdk.Errorf(sdk.CodeInvalid, "%q, from %s, is not an engine's address; give unix:///PATH, tcp://HOST:PORT or ssh://USER@HOST", p.address, p.origin)
}

func (p endpoint) tcpDialer(address *url.URL) (dialer, string, error) {
	if p.tlsDir == "" && !p.skipVerify {
		host := net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), "2375"))
		return func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", host) }, host, nil
	}
	files := tlsconfig.Options{ExclusiveRootPools: true, InsecureSkipVerify: p.skipVerify}
	if p.tlsDir != "" {
		files.CAFile = existing(filepath.Join(p.tlsDir, "ca.pem"))
		files.CertFile = existing(filepath.Join(p.tlsDir, "cert.pem"))
		files.KeyFile = existing(filepath.Join(p.tlsDir, "key.pem"))
	}
	config, err := tlsconfig.Client(files)
	if err != nil {
		return nil, "", sdk.Errorf(sdk.CodeInvalid, "reading the certificates in %s: %w", p.tlsDir, err)
	}
	host := net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), "2376"))
	return func(ctx context.Context) (net.Conn, error) {
		return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", host)
	}, host, nil
}

// unreachable says where the engine was sought, and what to do.
func (p endpoint) unreachable(cause error) error {
	fix := "start the engine, or name another with the backend's host setting or DOCKER_HOST"
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](cause); untrusted {
		fix = "put the engine's ca.pem in the folder that tls_dir or DOCKER_CERT_PATH names"
	}
	if errors.Is(cause, fs.ErrPermission) {
		fix = "give your user access to that socket, usually by joining the docker group, or use a rootless engine"
	}
	if errors.Is(cause, errEngineFrozen) {
		cause, fix = errEngineFrozen, "try again, or restart the engine"
	}
	if request, ok := errors.AsType[*url.Error](cause); ok {
		cause = request.Err
	}
	if call, ok := errors.AsType[*os.SyscallError](cause); ok {
		cause = call.Err
	}
	return sdk.Errorf(sdk.CodeUnavailable, "cannot connect to the Docker engine at %s (%s): %w; %s", p.address, p.origin, cause, fix)
}
