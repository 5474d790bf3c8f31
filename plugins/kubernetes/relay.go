package main

import (
	"bufio"
	"cmp"
	"context"
	"net"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// relay is a guest at the far end of an exec stream.
type relay struct {
	sdk.Guest
	ended   chan struct{}
	failure error // the stream's, once it has ended
}

// peekedConn is a connection whose first bytes have been looked at.
type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// handshakeTimeout is longer than a relay's own wait for a guest that is still starting.
const handshakeTimeout = 40 * time.Second

// relay returns once the guest has answered. The stream then outlives ctx.
func (c *cluster) relay(ctx context.Context, x sandboxPod, container string) (*relay, error) {
	near, far := net.Pipe()
	streaming, cancel := context.WithCancel(context.WithoutCancel(ctx))
	r := &relay{ended: make(chan struct{})}
	go func() {
		defer cancel()
		r.failure = c.exec(streaming, x, container, guestCommand(guest.RelayArgs(privatePath+socketName)), far, far)
		close(r.ended)
		_ = far.Close() // a pipe always closes
	}()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	new(sdk.Pulse).Watch(ctx, handshakeTimeout, giveUp, sdk.ErrGuestFrozen)
	defer context.AfterFunc(ctx, cancel)()
	conn := peekedConn{near, bufio.NewReader(near)}
	if _, err := conn.reader.Peek(1); err != nil {
		<-r.ended
		return nil, cmp.Or(context.Cause(ctx), r.failure, sdk.Errorf(sdk.CodeDied, "the guest of pod %s does not answer", x.Name))
	}
	var err error
	r.Guest, err = sdk.DialGuest(conn)
	return r, err
}

func (r *relay) alive() bool {
	select {
	case <-r.ended:
		return false
	default:
		return true
	}
}

// relayPool keeps one relay for each sandbox. Each call of a Runtime connects
// anew, and an exec costs a cluster about a tenth of a second.
type relayPool struct {
	slots sync.Map // a *relaySlot by id and owner
}

type relaySlot struct {
	turn  chan struct{} // held while relay is used or replaced
	relay *relay
}

func poolKey(ref sdk.Ref) sdk.Ref { return sdk.Ref{ID: ref.ID, Owner: ref.Owner} }

func (p *relayPool) get(ctx context.Context, ref sdk.Ref, open func() (*relay, error)) (*relay, error) {
	found, _ := p.slots.LoadOrStore(poolKey(ref), &relaySlot{turn: make(chan struct{}, 1)})
	slot := found.(*relaySlot)
	select {
	case slot.turn <- struct{}{}:
		defer func() { <-slot.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if slot.relay == nil || !slot.relay.alive() {
		opened, err := open()
		if err != nil {
			return nil, err
		}
		go func() {
			<-opened.ended
			_ = opened.Close() // nobody is left to tell
		}()
		slot.relay = opened
	}
	return slot.relay, nil
}

// adopt takes a relay, unless there is one already.
func (p *relayPool) adopt(ctx context.Context, ref sdk.Ref, r *relay) (taken bool) {
	_, _ = p.get(ctx, ref, func() (*relay, error) { // it fails only by not taking it
		taken = true
		return r, nil
	})
	return taken
}

// forget keeps later calls off a relay whose process has been ended.
func (p *relayPool) forget(ref sdk.Ref) { p.slots.Delete(poolKey(ref)) }
