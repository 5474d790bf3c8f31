package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"

	"github.com/sbx-provisioner/sbx/sdk"
)

// engine is a client that has agreed on an API version.
type engine struct {
	*client.Client
	endpoint endpoint
	podman   bool

	mu   sync.Mutex
	last *system.Info
}

// engine connects on first use, which a command over a shared socket never is.
func (b *backend) engine(ctx context.Context) (*engine, error) {
	b.connecting.Lock()
	defer b.connecting.Unlock()
	if b.connected != nil {
		return b.connected, nil
	}
	at, err := findEndpoint(b.settings)
	if err == nil {
		b.connected, err = greet(ctx, at)
	}
	return b.connected, err
}

func greet(ctx context.Context, at endpoint) (*engine, error) {
	dial, host, err := at.dialer()
	if err != nil {
		return nil, err
	}
	web := &http.Client{CheckRedirect: client.CheckRedirect, Transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     30 * time.Second,
	}}
	e := &engine{endpoint: at}
	if e.Client, err = client.NewClientWithOpts(client.WithHost("tcp://"+host), client.WithHTTPClient(web), client.WithVersionFromEnv()); err != nil {
		return nil, sdk.Errorf(sdk.CodeInvalid, "using the engine's address %s: %w", at.address, err)
	}

	// The client's own ping hides both why it failed and who answered.
	patience := enginePatience
	if strings.HasPrefix(at.address, "ssh:") {
		patience = sshPatience
	}
	// The client has to be made with a plain transport, whose dialer it keeps.
	web.Transport = watchEngine(web.Transport, "http://"+host+"/_ping", patience, at.unreachable(errEngineFrozen))
	ping, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host+"/_ping", nil)
	if err != nil {
		return nil, at.unreachable(err)
	}
	answer, err := web.Do(ping)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), at.unreachable(err))
	}
	defer answer.Body.Close()
	var text sdk.Excerpt
	_, _ = io.Copy(&text, io.LimitReader(answer.Body, 2<<10)) // it only explains a refusal
	version := answer.Header.Get("Api-Version")
	if answer.StatusCode != http.StatusOK || version == "" {
		return nil, at.unreachable(fmt.Errorf("what listens there answers %s %q", answer.Status, text.String()))
	}
	e.NegotiateAPIVersionPing(types.Ping{APIVersion: version})
	e.podman = answer.Header.Get("Libpod-Api-Version") != ""
	return e, nil
}

// facts asks the engine about itself only once, unless told to ask afresh.
func (e *engine) facts(ctx context.Context, afresh bool) (*system.Info, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.last == nil || afresh {
		info, err := e.Info(ctx)
		if err != nil {
			return nil, e.failed(err, "asking the engine about itself")
		}
		e.last = &info
	}
	return e.last, nil
}

// failed gives an error of the client its kind. None is [sdk.CodeNotFound]:
// only a listing shows that a sandbox is gone. It passes nil on.
func (e *engine) failed(err error, doing string, args ...any) error {
	if errors.Is(err, errEngineFrozen) {
		return e.endpoint.unreachable(err)
	}
	if err == nil || sdk.CodeOf(err) != sdk.CodeInternal {
		return err
	}
	if isOutage(err) {
		return e.endpoint.unreachable(err)
	}
	code := sdk.CodeInternal
	if errdefs.IsInvalidArgument(err) {
		code = sdk.CodeInvalid
	}
	return sdk.Errorf(code, "%s: %s", fmt.Sprintf(doing, args...), engineText(err))
}

func isOutage(err error) bool {
	_, broken := errors.AsType[*net.OpError](err)
	return broken || errors.Is(err, errEngineFrozen) || client.IsErrConnectionFailed(err) || errdefs.IsUnavailable(err) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}

func engineText(err error) string {
	return strings.TrimPrefix(err.Error(), "Error response from daemon: ")
}

// says reports whether an error has one of the phrases. Podman, and at times
// Docker, tell some failures apart by nothing else.
func says(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if err != nil && strings.Contains(strings.ToLower(err.Error()), phrase) {
			return true
		}
	}
	return false
}

// containerGone reports whether a call failed for want of its container. Podman
// gives a server error for one that is removed during the call.
func containerGone(err error) bool {
	return errdefs.IsNotFound(err) || says(err, "no such container", "has already been removed")
}
