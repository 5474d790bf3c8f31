package docker

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
	"github.com/sbx-provisioner/sbx/sdk/relay"
)

// relayConn reaches a guest through the engine's exec stream.
type relayConn struct {
	relay.Conn
	output    *io.PipeReader
	ended     chan struct{}
	markEnded func()
}

// relay returns once the guest has answered.
func (e *engine) relay(ctx context.Context, id string, command []string) (*relayConn, error) {
	return e.execGuest(ctx, id, "0:0", slices.Concat(command, subcommand.RelayArgs(relaySocket)))
}

// execGuest runs a program whose standard streams lead to a guest. An empty user is the container's.
func (e *engine) execGuest(ctx context.Context, id, user string, argv []string) (*relayConn, error) {
	refused := func(err error) error {
		if ctx.Err() != nil || dockerclient.IsOutage(err) {
			return cmp.Or(ctx.Err(), e.Endpoint.Unreachable(err))
		}
		return sdk.Errorf(sdk.CodeDied, "reaching the sandbox through the engine: %s", dockerclient.ErrorText(err))
	}
	created, err := e.ContainerExecCreate(ctx, id, container.ExecOptions{
		Cmd: argv, User: user, AttachStdin: true, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return nil, refused(err)
	}
	stream, err := e.ContainerExecAttach(ctx, created.ID, container.ExecAttachOptions{})
	if err != nil {
		return nil, refused(err)
	}
	return awaitHandshake(ctx, stream)
}

// awaitHandshake takes over the streams of a process that is or relays a guest.
func awaitHandshake(ctx context.Context, stream types.HijackedResponse) (*relayConn, error) {
	output, demultiplexed := io.Pipe()
	conn := &relayConn{Conn: relay.NewConn(stream.Conn, output), output: output, ended: make(chan struct{})}
	conn.markEnded = sync.OnceFunc(func() { close(conn.ended) })
	var stderr sdk.Excerpt
	go func() {
		_, err := stdcopy.StdCopy(demultiplexed, &stderr, stream.Reader)
		conn.markEnded()
		demultiplexed.CloseWithError(err)
	}()

	defer context.AfterFunc(ctx, stream.Close)()
	// The guest begins with an HTTP/2 frame, whose length has a zero first byte.
	// The engine reports a failure to start in the same stream, as text.
	if first, err := conn.Peek(); err == nil && first == 0 {
		return conn, nil
	}
	stream.Close()
	var stdout sdk.Excerpt
	_, _ = io.Copy(&stdout, conn) // ends when the copying above does
	return nil, cmp.Or(ctx.Err(), sdk.Errorf(sdk.CodeDied, "the sandbox does not answer through the engine: %s", cmp.Or(stdout.String(), stderr.String(), "its relay ended")))
}

func (c *relayConn) Close() error {
	c.markEnded()
	return cmp.Or(c.Conn.Close(), c.output.Close())
}

// relayIdleTimeout is how long an unused relay is kept. Starting one costs the
// engine tens of milliseconds.
const relayIdleTimeout = time.Second
