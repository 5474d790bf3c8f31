package docker

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/relay"
)

// handshakeTimeout is how long a guest may be silent before the engine is asked
// whether it is paused.
const handshakeTimeout = 250 * time.Millisecond

// relayTimeout is how long a running guest has to answer a new relay, including the
// relay's start. After one such timeout, the next attempts give up sooner.
const relayTimeout = 20 * time.Second

func (b *backend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	guest, err := b.guest(ctx, ref)
	if err != nil {
		return nil, err
	}
	return withServices{GuestClient: guest, backend: b, ref: ref}, nil
}

// guest makes no call to the engine if the sandbox's socket answers.
func (b *backend) guest(ctx context.Context, ref sdk.Ref) (sdk.GuestClient, error) {
	if b.settings.Transport != transportEngine {
		if conn, err := b.hostDirOf(ref).dial(); err == nil {
			return b.overSocket(ctx, ref, conn)
		}
	}
	return b.relays.Get(ctx, ref, func() (relay.Relay, error) {
		e, x, err := b.findRunning(ctx, ref)
		if err != nil {
			return relay.Relay{}, err
		}
		details, err := e.details(ctx, x)
		if err != nil {
			return relay.Relay{}, notFoundAsDied(err)
		}
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		health := new(sdk.HealthCheck)
		stored, _ := b.health.LoadOrStore(startOf(details), health)
		if earlier, ok := stored.(*sdk.HealthCheck); ok {
			health = earlier
		}
		health.Watch(ctx, relayTimeout, cancel, sdk.ErrGuestFrozen)
		conn, err := e.relay(ctx, x.id, guestCommand(details))
		if err != nil {
			return relay.Relay{}, cmp.Or(context.Cause(ctx), err)
		}
		health.MarkAlive()
		guest, err := sdk.NewGuestClient(conn, sdk.GuestOptions{})
		return relay.Relay{Guest: guest, Ended: conn.ended, IdleTimeout: relayIdleTimeout}, err
	})
}

// overSocket waits for the guest's handshake, since the socket of a paused
// container accepts connections too.
func (b *backend) overSocket(ctx context.Context, ref sdk.Ref, conn net.Conn) (sdk.GuestClient, error) {
	if !speaksWithin(conn, handshakeTimeout) {
		if _, _, err := b.findRunning(ctx, ref); sdk.CodeOf(err) == sdk.CodeDied {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return sdk.NewGuestClient(conn, sdk.GuestOptions{})
}

// speaksWithin reads nothing, and a broken socket counts as speaking: it fails the first call.
func speaksWithin(conn net.Conn, timeout time.Duration) bool {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return true
	}
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	defer conn.SetReadDeadline(time.Time{}) //nolint:errcheck // as above
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Read(func(fd uintptr) bool {
			_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
			return !errors.Is(err, syscall.EAGAIN)
		})
	}
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func (b *backend) findRunning(ctx context.Context, ref sdk.Ref) (*engine, containerInfo, error) {
	e, x, err := b.find(ctx, ref)
	if err == nil && x.state != container.StateRunning {
		err = errNotRunning(x)
	}
	return e, x, notFoundAsDied(err)
}

func errNotRunning(x containerInfo) error {
	return sdk.Errorf(sdk.CodeDied, "the container of sandbox %s is %s", x.ref().ID, x.state)
}

func notFoundAsDied(err error) error {
	if sdk.CodeOf(err) == sdk.CodeNotFound {
		return sdk.Errorf(sdk.CodeDied, "%w", err)
	}
	return err
}
