package sdk

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// DialGuest returns the Runtime of the guest at the far end of conn, which can
// be any reliable byte stream. Closing the Runtime closes conn.
func DialGuest(conn net.Conn) (Runtime, error) {
	var used atomic.Bool
	client, err := grpc.NewClient("passthrough:///guest", append(dialOptions(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed
			}
			return conn, nil
		}),
	)...)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("connecting to the guest: %w", err), conn.Close())
	}
	return &runtimeClient{
		service: pb.NewRuntimeServiceClient(client),
		broken: func(transport error) error {
			return Errorf(CodeDied, "lost the connection to the sandbox (%w)", transport)
		},
		close: func() error {
			err := client.Close()
			if !used.Swap(true) {
				return conn.Close()
			}
			return err
		},
	}, nil
}

// ServeGuest is the far end of [DialGuest]. It serves runtime on the
// connections of l, until l is closed.
func ServeGuest(l net.Listener, runtime Runtime) error {
	server := grpc.NewServer(serverOptions(nil)...)
	pb.RegisterRuntimeServiceServer(server, &runtimeServer{
		connect: func(context.Context, *pb.Target, ...Capability) (Runtime, error) {
			return keptOpen{runtime}, nil
		},
	})
	defer server.Stop()
	if err := server.Serve(l); !errors.Is(err, net.ErrClosed) {
		return fmt.Errorf("serving the guest: %w", err)
	}
	return nil
}

// keptOpen is a Runtime that outlives each call.
type keptOpen struct{ Runtime }

func (keptOpen) Close() error { return nil }
