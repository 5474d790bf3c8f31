package e2b

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
	"github.com/sbx-provisioner/sbx/sdk"
)

// reviewPorts returns warnings. E2B routes every port, so there is nothing to set up.
func reviewPorts(ports []sdk.Port, public bool) (warnings []string, err error) {
	for _, p := range ports {
		if p.HostPort != 0 {
			return nil, sdk.Errorf(sdk.CodeUnsupported, "on E2B, port %q is a URL and cannot have a host_port; leave that out, or use `sbx forward`", p.Name)
		}
	}
	if len(ports) > 0 && !public {
		warnings = append(warnings, fmt.Sprintf(
			"the ports' URLs are private: a request needs E2B's traffic token in the %s header, which sbx does not keep; use `sbx forward`, or set public_ports = true", envd.HeaderTrafficToken))
	}
	return warnings, nil
}

func (m machine) host(port int) string {
	return fmt.Sprintf("%d-%s.%s", port, m.ID, cmp.Or(m.Domain, m.defaultDomain))
}

func (m machine) endpoints() map[string]sdk.Endpoint {
	if len(m.notes.Ports) == 0 {
		return nil
	}
	endpoints := map[string]sdk.Endpoint{}
	for _, p := range m.notes.Ports {
		host := m.host(int(p.Port))
		endpoints[p.Name] = sdk.Endpoint{URL: "https://" + host, Address: host + ":443"}
	}
	return endpoints
}

// dialled is a connection relayed by the dial subcommand. It closes in both directions once the
// peer stops writing, since envd does not report a closed output.
type dialled struct {
	io.Reader
	input   *io.PipeWriter
	written atomic.Bool // CloseWrite was called
	abort   context.CancelFunc
	ended   chan struct{}
}

func (r *runtime) Dial(ctx context.Context, req sdk.DialRequest) (sdk.Conn, error) {
	ctx, abort := context.WithCancel(ctx)
	fromCaller, input := io.Pipe()
	output, toCaller := io.Pipe()
	c := &dialled{Reader: output, input: input, abort: abort, ended: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { toCaller.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer close(c.ended)
		err := r.run(ctx, subcommand{name: "dial", args: []string{strconv.Itoa(int(req.Port))}, input: fromCaller, output: toCaller})
		stop()
		r.forgetIfDead(&err)
		toCaller.CloseWithError(err)
		fromCaller.CloseWithError(err)
	}()
	if _, err := io.ReadFull(output, make([]byte, 1)); err != nil {
		abort()
		return nil, err
	}
	return c, nil
}

func (c *dialled) Write(p []byte) (int, error) { return c.input.Write(p) }

func (c *dialled) CloseWrite() error {
	c.written.Store(true)
	return c.input.Close()
}

func (c *dialled) Close() error {
	if c.written.Load() {
		// Only the peer's EOF shows that it has received everything.
		defer time.AfterFunc(cleanupTimeout, c.abort).Stop()
		_, _ = io.Copy(io.Discard, c.Reader)
	}
	c.abort()
	<-c.ended
	return nil
}
