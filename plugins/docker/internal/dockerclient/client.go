// Package dockerclient finds and connects to a Docker engine or Podman's API
// service, with the user's contexts and logins, and classifies its errors. It
// knows nothing about sandboxes.
package dockerclient

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/client"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Client is Docker's own client, connected and with its API version negotiated.
type Client struct {
	*client.Client
	Endpoint Endpoint
	Podman   bool
	BuildKit bool // the engine has it, and neither its settings nor the user's turn it off

	mu   sync.Mutex
	info *system.Info
}

// Connect returns once the engine has answered a ping.
func Connect(ctx context.Context, at Endpoint) (*Client, error) {
	dial, host, err := at.dialer()
	if err != nil {
		return nil, err
	}
	web := &http.Client{CheckRedirect: client.CheckRedirect, Transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     30 * time.Second,
	}}
	c := &Client{Endpoint: at}
	if c.Client, err = client.NewClientWithOpts(client.WithHost("tcp://"+host), client.WithHTTPClient(web), client.WithVersionFromEnv()); err != nil {
		return nil, sdk.Errorf(sdk.CodeInvalid, "using the engine's address %s: %w", at.Address, err)
	}

	timeout := pingTimeout
	if strings.HasPrefix(at.Address, "ssh:") {
		timeout = sshPingTimeout
	}
	// Only now, because Docker's client takes its dialer from a plain transport.
	web.Transport = watchEngine(web.Transport, "http://"+host+"/_ping", timeout, at.Unreachable(errEngineFrozen))

	// That client's own Ping hides both why it failed and whether Podman answered.
	ping, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host+"/_ping", nil)
	if err != nil {
		return nil, at.Unreachable(err)
	}
	answer, err := web.Do(ping)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), at.Unreachable(err))
	}
	defer answer.Body.Close()
	var text sdk.Excerpt
	_, _ = io.Copy(&text, io.LimitReader(answer.Body, 2<<10)) // only used in the error below
	version := answer.Header.Get("Api-Version")
	if answer.StatusCode != http.StatusOK || version == "" {
		return nil, at.Unreachable(fmt.Errorf("what listens there answers %s %q", answer.Status, text.String()))
	}
	c.NegotiateAPIVersionPing(types.Ping{APIVersion: version})
	c.Podman = answer.Header.Get("Libpod-Api-Version") != ""
	c.BuildKit = !c.Podman && versions.GreaterThanOrEqualTo(c.ClientVersion(), "1.39") &&
		answer.Header.Get("Builder-Version") != "1" && os.Getenv("DOCKER_BUILDKIT") != "0"
	return c, nil
}

// CachedInfo asks the engine about itself on the first call, or if refresh is set.
func (c *Client) CachedInfo(ctx context.Context, refresh bool) (*system.Info, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.info == nil || refresh {
		info, err := c.Info(ctx)
		if err != nil {
			return nil, c.Wrap(err, "asking the engine about itself")
		}
		c.info = &info
	}
	return c.info, nil
}

// List calls one of the client's list methods, and repeats it if Podman fails it
// because a container, volume or image was removed meanwhile.
func List[O, R any](ctx context.Context, list func(context.Context, O) (R, error), options O) (R, error) {
	for attempt := 1; ; attempt++ {
		listed, err := list(ctx, options)
		if attempt == 100 || !Mentions(err, "no such container", "has already been removed", "no such volume", "not known", "locating item named") {
			return listed, err
		}
	}
}
