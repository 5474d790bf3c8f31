package main

import (
	"cmp"
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
	"github.com/sbx-provisioner/sbx/sdk/relay"
)

// relayClient is a guest at the far end of an exec stream.
type relayClient struct {
	sdk.GuestClient
	ended   chan struct{}
	failure error // the stream's, once it has ended

	// reconnect opens another relay to the sandbox. It is set once this one is pooled.
	reconnect atomic.Pointer[func(context.Context) error]
	id        string
}

// explainLoss tells a broken stream from the sandbox's death, which look alike to a
// guest's client, by trying to open another.
func (c *relayClient) explainLoss(ctx context.Context, lost error) error {
	select {
	case <-c.ended:
	default:
		return lost
	}
	reconnect := c.reconnect.Load()
	if reconnect == nil {
		return lost
	}
	switch again := (*reconnect)(ctx); {
	case again == nil:
		return sdk.Errorf(sdk.CodeUnavailable, "the stream to the pod of %s broke, but the sandbox is still running", c.id)
	case sdk.CodeOf(c.failure) == sdk.CodeDied:
		return lost // the cluster saw the relay end
	default:
		return again
	}
}

// handshakeTimeout is longer than a relay's own wait for a guest that is still starting.
// After one such timeout, the next attempts give up sooner.
const handshakeTimeout = 40 * time.Second

// relay returns once the guest has answered. The stream then outlives ctx.
func (c *cluster) relay(ctx context.Context, x sandboxPod, container string) (*relayClient, error) {
	return c.execGuest(ctx, x, container, subcommand.RelayArgs(privatePath+socketName))
}

// execGuest runs the guest's executable, with arguments that make its standard streams lead to a guest.
func (c *cluster) execGuest(ctx context.Context, x sandboxPod, container string, args []string) (*relayClient, error) {
	near, far := net.Pipe()
	streaming, cancel := context.WithCancel(context.WithoutCancel(ctx))
	conn := relay.NewConn(near, near)
	r := &relayClient{ended: make(chan struct{}), id: x.ref().ID}
	go func() {
		defer cancel()
		r.failure = c.exec(streaming, x, container, guestCommand(args), far, far)
		close(r.ended)
		_ = far.Close() // a pipe always closes
	}()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	health := new(sdk.HealthCheck)
	stored, _ := c.health.LoadOrStore(string(x.UID)+"/"+container, health)
	if earlier, ok := stored.(*sdk.HealthCheck); ok {
		health = earlier
	}
	health.Watch(ctx, handshakeTimeout, abort, sdk.ErrGuestFrozen)
	defer context.AfterFunc(ctx, cancel)()
	if _, err := conn.Peek(); err != nil {
		<-r.ended
		failure := c.explainRefusal(ctx, x, container, r.failure)
		return nil, cmp.Or(context.Cause(ctx), failure, sdk.Errorf(sdk.CodeDied, "the guest of pod %s does not answer", x.Name))
	}
	health.MarkAlive()
	var err error
	r.GuestClient, err = sdk.NewGuestClient(conn, sdk.GuestOptions{ExplainLoss: r.explainLoss})
	return r, err
}

// statusLag is how long a pod's status gets to show that a container has exited.
const statusLag = 5 * time.Second

// explainRefusal tells an outage from an exec in a container that has just exited,
// which a node can refuse without a reason.
func (c *cluster) explainRefusal(ctx context.Context, x sandboxPod, container string, refusal error) error {
	ctx, cancel := context.WithTimeout(ctx, statusLag)
	defer cancel()
	if sdk.CodeOf(refusal) == sdk.CodeUnavailable && c.awaitExit(ctx, x, container) == nil {
		return sdk.Errorf(sdk.CodeDied, "container %s of pod %s is not running", container, x.Name)
	}
	return refusal
}
