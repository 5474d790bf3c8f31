package dockerclient

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// pingTimeout is how long an engine may leave even a ping unanswered. Over SSH
// that may need a login first.
const pingTimeout, sshPingTimeout = 10 * time.Second, 45 * time.Second

var errEngineFrozen = errors.New("it takes connections but does not answer, so it is frozen or overloaded")

// watchedTransport fails the requests to a frozen engine. A request has no time limit as
// long as the engine answers pings.
type watchedTransport struct {
	next    http.RoundTripper
	health  sdk.HealthCheck
	timeout time.Duration
	frozen  error
}

func watchEngine(next http.RoundTripper, pingURL string, timeout time.Duration, frozen error) *watchedTransport {
	t := &watchedTransport{next: next, timeout: timeout, frozen: frozen}
	t.health.Ping = func(ctx context.Context) {
		if ping, err := http.NewRequestWithContext(ctx, http.MethodGet, pingURL, nil); err == nil {
			if answer, err := next.RoundTrip(ping); err == nil {
				_, _ = io.CopyN(io.Discard, answer.Body, 2<<10) // so that its connection is used again
				_ = answer.Body.Close()
			}
		}
	}
	return t
}

func (t *watchedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	t.health.Watch(ctx, t.timeout, cancel, t.frozen)
	answer, err := t.next.RoundTrip(req.WithContext(ctx)) // which fails with the cause
	if err != nil {
		cancel(nil)
		return nil, err
	}
	t.health.MarkAlive()
	answer.Body = watchedBody{answer.Body, &t.health, cancel}
	return answer, nil
}

type watchedBody struct {
	io.ReadCloser
	health *sdk.HealthCheck
	cancel context.CancelCauseFunc
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		b.health.MarkAlive()
	}
	return n, err
}

func (b watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
