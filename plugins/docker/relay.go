package docker

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// relayConn reaches a guest through the engine's exec stream.
type relayConn struct {
	peekedConn
	output *io.PipeReader
	ended  atomic.Bool
}

// relay returns once the guest has answered.
func (e *engine) relay(ctx context.Context, id string, command []string) (*relayConn, error) {
	refused := func(err error) error {
		if ctx.Err() != nil || dockerclient.IsOutage(err) {
			return cmp.Or(ctx.Err(), e.Endpoint.Unreachable(err))
		}
		return sdk.Errorf(sdk.CodeDied, "reaching the sandbox through the engine: %s", dockerclient.ErrorText(err))
	}
	created, err := e.ContainerExecCreate(ctx, id, container.ExecOptions{
		Cmd: slices.Concat(command, guest.RelayArgs(relaySocket)), User: "0:0", AttachStdin: true, AttachStdout: true, AttachStderr: true,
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
	conn := &relayConn{peekedConn: peekedConn{Conn: stream.Conn, reader: bufio.NewReader(output)}, output: output}
	var stderr sdk.Excerpt
	go func() {
		_, err := stdcopy.StdCopy(demultiplexed, &stderr, stream.Reader)
		conn.ended.Store(true)
		demultiplexed.CloseWithError(err)
	}()

	defer context.AfterFunc(ctx, stream.Close)()
	// The guest begins with an HTTP/2 frame, whose length has a zero first byte.
	// The engine reports a failure to start in the same stream, as text.
	if first, err := conn.reader.Peek(1); err == nil && first[0] == 0 {
		return conn, nil
	}
	stream.Close()
	var words sdk.Excerpt
	_, _ = io.Copy(&words, conn.reader) // ends when the copying above does
	return nil, cmp.Or(ctx.Err(), sdk.Errorf(sdk.CodeDied, "the sandbox does not answer through the engine: %s", cmp.Or(words.String(), stderr.String(), "its relay ended")))
}

func (c *relayConn) Close() error {
	c.ended.Store(true)
	return cmp.Or(c.Conn.Close(), c.output.Close())
}

// relayLinger is how long an idle relay is kept. Each call of a Runtime
// connects anew, and an exec costs the engine tens of milliseconds.
const relayLinger = time.Second

// relayPool shares one relay among the calls to a sandbox.
type relayPool struct {
	mu     sync.Mutex
	relays map[sdk.Ref]*pooledRelay
}

type pooledRelay struct {
	runtime sdk.Guest
	conn    *relayConn
	users   int
}

// lease is one call's use of a pooled relay.
type lease struct {
	sdk.Guest
	release func()
}

func (l lease) Freeze(ctx context.Context) error { return l.Guest.(sdk.Freezer).Freeze(ctx) }

func (l lease) Close() error {
	l.release()
	return nil
}

func (p *relayPool) get(ref sdk.Ref, open func() (*relayConn, error)) (sdk.Guest, error) {
	ref.BackendID = ""
	p.mu.Lock()
	r := p.relays[ref]
	if r != nil && !r.conn.ended.Load() {
		defer p.mu.Unlock()
		return p.lend(ref, r), nil
	}
	p.mu.Unlock()

	conn, err := open()
	if err != nil {
		return nil, err
	}
	r = &pooledRelay{conn: conn}
	if r.runtime, err = sdk.DialGuest(conn); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.relays == nil {
		p.relays = map[sdk.Ref]*pooledRelay{}
	}
	p.relays[ref] = r
	return p.lend(ref, r), nil
}

// lend is called with the lock held. A lease lasts until it has lingered.
func (p *relayPool) lend(ref sdk.Ref, r *pooledRelay) lease {
	r.users++
	expire := func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if r.users--; r.users > 0 {
			return
		}
		if p.relays[ref] == r {
			delete(p.relays, ref)
		}
		_ = r.runtime.Close() // nobody is left to tell
	}
	return lease{Guest: r.runtime, release: sync.OnceFunc(func() { time.AfterFunc(relayLinger, expire) })}
}

// forget keeps later calls off the relay of a container that has ended.
func (p *relayPool) forget(ref sdk.Ref) {
	ref.BackendID = ""
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.relays, ref)
}
