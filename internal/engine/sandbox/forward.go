package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Forward relays connections from a port of this machine's loopback, or from a
// free one for zero, to a port of the sandbox's. It calls listening once, and
// returns when ctx or the sandbox ends.
func (s *Sandbox) Forward(ctx context.Context, local, remote uint16, listening func(address string)) error {
	if err := s.Backend.Require(ctx, sdk.CapDial); err != nil {
		return err
	}
	return s.Use(ctx, func(runtime engine.Runtime) error {
		// This checks that the sandbox runs, and does not reset keep_alive.
		if _, err := runtime.Services(ctx); err != nil {
			return err
		}
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(model.Loopback), Port: int(local)})
		if err != nil {
			return sdk.Errorf(sdk.CodeInvalid, "%w; choose another port, as in 0:%d for a free one", err, remote)
		}
		serving, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		context.AfterFunc(serving, func() { _ = listener.Close() })
		go func() {
			_, err := s.Backend.Wait(serving, s.Ref())
			stop(sdk.Errorf(sdk.CodeDied, "%v", cmp.Or(err, errors.New("the sandbox has ended"))))
		}()
		listening(listener.Addr().String())
		// If the sandbox shares the host's loopback, a port forwarded to itself would open
		// connections without end.
		slots := make(chan struct{}, maxForwarded)
		for {
			client, err := listener.AcceptTCP()
			switch {
			case ctx.Err() != nil:
				return nil
			case err != nil:
				return cmp.Or(context.Cause(serving), err)
			}
			select {
			case slots <- struct{}{}:
				go func() {
					s.relay(serving, runtime, client, remote)
					<-slots
				}()
			default:
				_ = client.Close()
			}
		}
	})
}

const maxForwarded = 1024

func (s *Sandbox) relay(ctx context.Context, runtime sdk.Runtime, client *net.TCPConn, port uint16) {
	defer client.Close()
	inside, err := runtime.Dial(ctx, sdk.DialRequest{Port: port})
	if err != nil {
		s.Project.Notice("A connection to port %d failed: %v.", port, err)
		return
	}
	defer inside.Close()
	// Each side may go on reading after it has finished writing.
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if _, err := io.Copy(inside, client); err != nil || inside.CloseWrite() != nil {
			_ = inside.Close()
		}
	}()
	if _, err := io.Copy(client, inside); err == nil && client.CloseWrite() == nil {
		<-sent
	}
}
