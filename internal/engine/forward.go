package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"strconv"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Forward carries connections from a port of this machine's loopback, or from a
// free one for zero, to a port of the sandbox's. It calls listening once, and
// returns when ctx or the sandbox ends.
func (s *Sandbox) Forward(ctx context.Context, local, remote uint16, listening func(address string)) error {
	host, err := s.backend.host(ctx)
	if err == nil {
		err = host.Require(sdk.CapDial)
	}
	if err != nil {
		return err
	}
	return s.Files(ctx, func(runtime sdk.Runtime) error {
		if _, err := runtime.Services(ctx); err != nil { // which asks the sandbox, but is no use of it
			return err
		}
		listener, err := net.Listen("tcp", net.JoinHostPort(model.Loopback, strconv.Itoa(int(local))))
		if err != nil {
			return sdk.Errorf(sdk.CodeInvalid, "%w; choose another port, as in 0:%d for a free one", err, remote)
		}
		serving, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		context.AfterFunc(serving, func() { _ = listener.Close() })
		go func() {
			_, err := s.backend.Wait(serving, s.ref)
			stop(sdk.Errorf(sdk.CodeDied, "%v", cmp.Or(err, errors.New("the sandbox has ended"))))
		}()
		listening(listener.Addr().String())
		// Where the two are one loopback, a tunnel to its own port would never end.
		slots := make(chan struct{}, maxForwarded)
		for {
			client, err := listener.Accept()
			switch {
			case ctx.Err() != nil:
				return nil
			case err != nil:
				return cmp.Or(context.Cause(serving), err)
			}
			select {
			case slots <- struct{}{}:
				go func() {
					s.carry(serving, runtime, client.(*net.TCPConn), remote)
					<-slots
				}()
			default:
				_ = client.Close()
			}
		}
	})
}

const maxForwarded = 1024

func (s *Sandbox) carry(ctx context.Context, runtime sdk.Runtime, client *net.TCPConn, port uint16) {
	defer client.Close()
	inside, err := runtime.Dial(ctx, sdk.DialRequest{Port: port})
	if err != nil {
		s.project.notice("A connection to port %d failed: %v.", port, err)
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
