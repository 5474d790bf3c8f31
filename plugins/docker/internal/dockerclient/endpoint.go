package dockerclient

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

// Endpoint is where an engine listens.
type Endpoint struct {
	Address string
	origin  string // where the address came from, for errors

	tlsDir     string
	skipVerify bool
}

// IsLocal reports whether the address is a Unix socket.
func (p Endpoint) IsLocal() bool { return strings.HasPrefix(p.Address, "unix://") }

// Hostname is the engine's machine, as this one calls it.
func (p Endpoint) Hostname() string {
	if address, err := url.Parse(p.Address); err == nil && address.Hostname() != "" && !p.IsLocal() {
		return address.Hostname()
	}
	return "127.0.0.1"
}

// FindEndpoint searches in the same order as the docker command. The arguments are the
// backend's settings, and may be empty.
func FindEndpoint(host, tlsDir string) (Endpoint, error) {
	found := Endpoint{Address: host, origin: "the backend's host setting", tlsDir: tlsDir}
	if found.tlsDir == "" && cmp.Or(os.Getenv("DOCKER_TLS_VERIFY"), os.Getenv("DOCKER_CERT_PATH")) != "" {
		found.tlsDir = cmp.Or(os.Getenv("DOCKER_CERT_PATH"), configDir())
	}
	if found.Address == "" {
		found.Address, found.origin = os.Getenv("DOCKER_HOST"), "DOCKER_HOST"
	}
	if found.Address != "" {
		return found, nil
	}
	config, err := ReadUserConfig()
	if err != nil {
		return found, err
	}
	if name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.CurrentContext); name != "" && name != "default" {
		return contextEndpoint(name)
	}
	sockets := UsualSockets()
	for _, socket := range sockets {
		if _, err := os.Stat(socket); err == nil {
			return Endpoint{Address: "unix://" + socket, origin: "the first of the usual sockets that exists"}, nil
		}
	}
	return Endpoint{Address: "unix://" + sockets[0], origin: "the default; no rootless or Podman socket exists either"}, nil
}

// systemRun holds the sockets of engines that run as root.
var systemRun = "/var/run"

// UsualSockets lists where engines listen by default, in the order of preference.
func UsualSockets() []string {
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

func contextEndpoint(name string) (Endpoint, error) {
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
		return Endpoint{}, sdk.Errorf(sdk.CodeUnavailable, "cannot read the Docker context %q: %w; choose another with `docker context use`, or set the backend's host", name, err)
	}
	docker := meta.Endpoints["docker"]
	found := Endpoint{Address: docker.Host, origin: fmt.Sprintf("the Docker context %q", name), skipVerify: docker.SkipTLSVerify}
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
func (p Endpoint) dialer() (dial dialer, host string, err error) {
	const placeholderHost = "docker.localhost"
	address, err := url.Parse(p.Address)
	switch {
	case err != nil:
	case address.Scheme == "unix" && address.Path != "":
		return func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", address.Host+address.Path)
		}, placeholderHost, nil
	case address.Scheme == "ssh" && address.Hostname() != "":
		dial, err := sshDialer(address)
		return dial, placeholderHost, err
	case address.Scheme == "tcp" && address.Hostname() != "":
		return p.tcpDialer(address)
	}
	return nil, "", sdk.Errorf(sdk.CodeInvalid, "%q, from %s, is not an engine's address; give unix:///PATH, tcp://HOST:PORT or ssh://USER@HOST", p.Address, p.origin)
}

func (p Endpoint) tcpDialer(address *url.URL) (dialer, string, error) {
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

// Unreachable returns an error that gives the address, its origin and what to do.
func (p Endpoint) Unreachable(cause error) error {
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
	return sdk.Errorf(sdk.CodeUnavailable, "cannot connect to the Docker engine at %s (%s): %w; %s", p.Address, p.origin, cause, fix)
}
