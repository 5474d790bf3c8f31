package sdk

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

func TestIdleConnectionIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(1<<16), grpc.NewServer()
		pb.RegisterPluginServiceServer(server, &sparse{})
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		conn, err := grpc.NewClient("passthrough:///plugin", append(dialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
				defer func() { _ = listener.Close() }() // as a plugin's socket is removed
				return listener.DialContext(ctx)
			}))...)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		for _, when := range []string{"at first", "an hour later"} {
			if _, err := pb.NewPluginServiceClient(conn).Inspect(t.Context(), &pb.Target{}); err != nil {
				t.Errorf("%s: %v", when, err)
			}
			time.Sleep(time.Hour)
		}
	})
}
