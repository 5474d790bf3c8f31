package sdk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// ProtocolVersion is the version of the plugin protocol. It changes only when
// the protocol breaks, not when it grows.
const ProtocolVersion = 1

const (
	pluginKey = "backend"

	// envLogLevel passes the host's log level on to the plugin.
	envLogLevel = "SBX_LOG"

	// exitGrace is how long calls get to clean up once their host is gone.
	exitGrace = 3 * time.Second
)

var handshake = plugin.HandshakeConfig{
	ProtocolVersion:  ProtocolVersion,
	MagicCookieKey:   "SBX_PLUGIN",
	MagicCookieValue: "sandboxes-from-a-file",
}

// Serve runs p for the sbx that started this process, and exits the process
// when that sbx ends, however it ends. Standard output belongs to the
// handshake, so print nothing there; log with [hclog.Default], which
// SBX_LOG=debug shows.
//
// For [SupportedByGateway], the program is started again with the same
// arguments, and Serve then runs one sandbox's gateway instead.
func Serve(p Plugin) {
	if os.Getenv(gateway.Variable) != "" {
		runGateway(p)
	}
	if os.Getenv(handshake.MagicCookieKey) != handshake.MagicCookieValue {
		fmt.Fprintf(os.Stderr, "%s is a plugin for sbx, which starts it when needed.\nPut it on PATH as sbx-plugin-NAME and check with `sbx plugin ls`.\n", filepath.Base(os.Args[0]))
		os.Exit(1)
	}
	go warmCodec()
	wakeWithHost()
	level := hclog.LevelFromString(os.Getenv(envLogLevel))
	if level == hclog.NoLevel {
		level = hclog.Error
	}
	logger := hclog.New(&hclog.LoggerOptions{Level: level, Output: os.Stderr, JSONFormat: true})
	hclog.SetDefault(logger)

	// Writing to a host that has died must not skip the cleanup below.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	var calls sync.RWMutex // read-held by each call in progress
	exit := func() {
		time.AfterFunc(exitGrace, func() { os.Exit(1) })
		calls.Lock()
		if dir := os.Getenv(plugin.EnvUnixSocketDir); dir != "" {
			_ = os.RemoveAll(dir) // the host removes it too, if it lives that long
		}
		os.Exit(0)
	}
	go func() {
		// The host holds the other end of standard input, and never writes.
		_, _ = io.Copy(io.Discard, os.Stdin)
		exit()
	}()

	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         plugin.PluginSet{pluginKey: &grpcPlugin{served: p}},
		Logger:          logger,
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			// By default gRPC hangs up on a host that has been suspended for two hours.
			options = append(options, grpc.KeepaliveParams(keepalive.ServerParameters{Time: math.MaxInt64}))
			return grpc.NewServer(append(options, serverOptions(func(_ context.Context, method string, call func() error) error {
				if strings.HasPrefix(method, "/sbx.") {
					calls.RLock()
					defer calls.RUnlock()
				}
				return call()
			})...)...)
		},
	})
	exit()
}

// grpcPlugin joins the two services to go-plugin.
type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	served Plugin
}

func (p *grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	service := &pluginServer{plugin: p.served}
	pb.RegisterPluginServiceServer(server, service)
	pb.RegisterRuntimeServiceServer(server, &runtimeServer{connect: service.connect, prepare: service.prepare})
	return nil
}

func (*grpcPlugin) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.New("the host uses the connection directly")
}
