package sdk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

const (
	startTimeout = 30 * time.Second

	// crashGrace is how long a broken call waits to learn whether the plugin died.
	crashGrace = time.Second

	// frozenTimeout is how long a signal may keep a plugin stopped before it is killed.
	frozenTimeout = 5 * time.Second

	// maxTempDir keeps a socket's path within the 104 bytes that macOS allows.
	maxTempDir = 60
)

// LaunchOptions say how to start a plugin.
type LaunchOptions struct {
	// Name is what errors call the plugin.
	Name string

	// Command returns the program, not yet started and with no streams set.
	Command func() *exec.Cmd

	// Start, if set, is called instead of [exec.Cmd.Start].
	Start func(*exec.Cmd) error

	// SocketDir holds the plugin's socket until it is connected. The default, also
	// for a path that is too long for sockets, is the temporary folder.
	SocketDir string

	// Logger, if set, gets the plugin's log and a line for each call.
	Logger hclog.Logger
}

// Client is a running plugin, as sbx or a plugin's tests see it. It does not validate
// requests, so that tests can send invalid ones.
type Client struct {
	name    string
	process *pluginProcess
	host    *plugin.Client
	plugin  pb.PluginServiceClient
	runtime pb.RuntimeServiceClient
	broken  transportError
}

var _ Plugin = (*Client)(nil)

// Launch starts a plugin. It ends at [Client.Close], or with this process.
func Launch(ctx context.Context, options LaunchOptions) (*Client, error) {
	logger := options.Logger
	if logger == nil {
		logger = hclog.NewNullLogger()
	}
	process, err := newPluginProcess(options.Command(), options.Start)
	if err != nil {
		return nil, fmt.Errorf("starting plugin %q: %w", options.Name, err)
	}
	places := []string{options.SocketDir, os.TempDir(), "/tmp"}
	tempDir := places[slices.IndexFunc(places, func(dir string) bool { return dir != "" && len(dir) <= maxTempDir })]
	var socketDir string
	c := &Client{name: options.Name, process: process}
	c.broken = c.explain
	c.host = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{pluginKey: &grpcPlugin{}},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Logger:           logger,
		StartTimeout:     startTimeout,
		SkipHostEnv:      true,
		Stderr:           &process.stderrTail,
		SyncStderr:       &process.stderrTail,
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: tempDir},
		GRPCDialOptions:  append(dialOptions(), grpc.WithUnaryInterceptor(logCalls(logger))),
		RunnerFunc: func(_ hclog.Logger, handshake *exec.Cmd, dir string) (runner.Runner, error) {
			socketDir = dir
			process.cmd.Env = append(slices.DeleteFunc(process.cmd.Environ(), changesHandshake), handshake.Env...)
			return process, nil
		},
	})

	go warmCodec()
	abandon := context.AfterFunc(ctx, process.kill)
	protocol, err := c.host.Client()
	abandon()
	// The connection no longer needs its socket. Removing it now means that a kill cannot
	// leave it behind.
	_ = os.RemoveAll(socketDir)
	if err != nil {
		c.Close()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, c.startError(err)
	}
	connected, ok := protocol.(*plugin.GRPCClient)
	if !ok {
		c.Close()
		return nil, Errorf(CodeUnsupported, "plugin %q does not speak gRPC", c.name)
	}
	c.plugin, c.runtime = pb.NewPluginServiceClient(connected.Conn), pb.NewRuntimeServiceClient(connected.Conn)
	return c, nil
}

// changesHandshake picks out the variables that this process inherits when it
// runs below another user of go-plugin, such as a Terraform provider.
func changesHandshake(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return name == "PLUGIN_CLIENT_CERT" || name == "PLUGIN_MULTIPLEX_GRPC" || name == plugin.EnvUnixSocketGroup
}

// Pid is the plugin's process id.
func (c *Client) Pid() int { return c.process.cmd.Process.Pid }

// Exited reports whether the plugin's process has ended.
func (c *Client) Exited() bool {
	select {
	case <-c.process.exited:
		return true
	default:
		return false
	}
}

// Close ends the plugin and waits for it to exit. Its sandboxes keep running.
func (c *Client) Close() {
	_ = c.process.lifeline.Close() // faster than go-plugin's Shutdown call, which not every plugin serves
	if c.process.stopped() {
		c.process.kill()
	}
	// go-plugin would wait for ever for the answer to Shutdown.
	defer time.AfterFunc(exitGrace+crashGrace, c.process.kill).Stop()
	c.host.Kill()
	c.process.release()
}

func (c *Client) startError(err error) error {
	if c.process.frozen.Load() {
		return c.errFrozen()
	}
	problem := err.Error()
	var theirs int
	if _, err := fmt.Sscanf(problem, "incompatible API version with plugin. Plugin version: %d", &theirs); err == nil {
		fix := "upgrade sbx, or install an older release of the plugin"
		if theirs < ProtocolVersion {
			fix = "upgrade the plugin, or build it again with this sbx's SDK"
		}
		return Errorf(CodeUnsupported, "plugin %q (%s) speaks version %d of the plugin protocol, and this sbx speaks version %d; %s",
			c.name, c.process.cmd.Path, theirs, ProtocolVersion, fix)
	}
	if rest, ok := strings.CutPrefix(problem, "Unrecognized remote plugin message: "); ok {
		problem = "it exited before the handshake"
		if line, _, _ := strings.Cut(rest, "\n"); line != "" {
			problem = fmt.Sprintf("it printed %q instead of the handshake; a plugin must keep its standard output for that", line)
		}
	}
	return Errorf(CodeUnavailable, "plugin %q (%s) did not start: %s%s", c.name, c.process.cmd.Path, problem, c.process.lastOutput())
}

// explain says why the connection to the plugin broke.
func (c *Client) explain(_ context.Context, transport error) error {
	select {
	case <-c.process.exited:
		if c.process.frozen.Load() {
			return c.errFrozen()
		}
		return Errorf(CodeUnavailable, "plugin %q crashed (%s)%s", c.name, c.process.cmd.ProcessState, c.process.lastOutput())
	case <-time.After(crashGrace):
		return Errorf(CodeUnavailable, "plugin %q gave no proper answer: %w", c.name, transport)
	}
}

func (c *Client) errFrozen() error {
	return Errorf(CodeUnavailable, "plugin %q was frozen: a signal had stopped its process for %s, so sbx ended it", c.name, frozenTimeout)
}

// logCalls logs no arguments, since some are secrets.
func logCalls(logger hclog.Logger) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		start := time.Now()
		err := invoke(ctx, method, req, reply, conn, options...)
		if logger.IsDebug() && !errors.Is(err, context.Canceled) {
			logger.Debug("call", "method", path.Base(method), "took", time.Since(start), "error", err)
		}
		return err
	}
}
