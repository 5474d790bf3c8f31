package dockerclient

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// BuildKit's own client is larger than sbx, and a build takes only these few
// fields of its messages.
const (
	authService = "moby.filesync.v1.Auth"
	traceID     = "moby.buildkit.trace"

	loginUser, loginSecret = 1, 2 // of CredentialsResponse
	traceSteps, traceLogs  = 1, 3 // of StatusResponse
	stepName, stepStarted  = 3, 5 // of Vertex
	logText                = 4    // of VertexLog
)

// OpenSession serves a build's files and the user's logins to BuildKit.
func (c *Client) OpenSession(ctx context.Context, config UserConfig, files BuildFiles) (id string, end func(), err error) {
	id = rand.Text()
	conn, err := c.DialHijack(ctx, "/session", "h2c", map[string][]string{
		"X-Docker-Expose-Session-Uuid":        {id},
		"X-Docker-Expose-Session-Sharedkey":   {files.Digest},
		"X-Docker-Expose-Session-Grpc-Method": {"/" + authService + "/Credentials", "/" + filesService + "/DiffCopy", grpc_health_v1.Health_Check_FullMethodName},
	})
	if err != nil {
		return "", nil, c.Wrap(err, "opening a session with BuildKit")
	}
	credentials := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var host wrapperspb.StringValue // laid out as CredentialsRequest is
		if err := decode(&host); err != nil {
			return nil, err
		}
		// The image may be public, so an unreadable login falls back to anonymous.
		login, _ := config.login(serverOf(strings.Replace(host.GetValue(), "registry-1."+hubDomain, hubDomain, 1)))
		if login.IdentityToken != "" {
			login.Username = ""
		}
		return messageOf(withBytes(withBytes(nil, loginUser, []byte(login.Username)), loginSecret, []byte(cmp.Or(login.IdentityToken, login.Password)))), nil
	}
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	server.RegisterService(&grpc.ServiceDesc{ServiceName: authService, Methods: []grpc.MethodDesc{{MethodName: "Credentials", Handler: credentials}}}, nil)
	server.RegisterService(&grpc.ServiceDesc{ServiceName: filesService, Streams: []grpc.StreamDesc{{StreamName: "DiffCopy", Handler: files.serve, ServerStreams: true, ClientStreams: true}}}, nil)
	listener := oneConnection{make(chan net.Conn, 1), conn.LocalAddr()}
	listener.waiting <- conn
	go func() { _ = server.Serve(listener) }() // if it fails, so does the build
	return id, func() { _ = conn.Close(); server.Stop() }, nil
}

// oneConnection is a listener for a connection that is already made.
type oneConnection struct {
	waiting chan net.Conn
	address net.Addr
}

func (l oneConnection) Accept() (net.Conn, error) {
	if conn, open := <-l.waiting; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l oneConnection) Close() error { close(l.waiting); return nil }

func (l oneConnection) Addr() net.Addr { return l.address }

// BuildKitText formats a message of BuildKit's as the classic builder's output. It records
// in begun the steps that it has already printed.
func (p Progress) BuildKitText(begun map[string]bool) string {
	var (
		trace []byte
		text  strings.Builder
	)
	if p.ID != traceID || json.Unmarshal(p.Aux, &trace) != nil {
		return ""
	}
	for _, step := range fieldsOf(trace, traceSteps) {
		for _, name := range fieldsOf(step, stepName) {
			if len(fieldsOf(step, stepStarted)) > 0 && !begun[string(name)] {
				begun[string(name)] = true
				fmt.Fprintf(&text, "Step %s\n", name)
			}
		}
	}
	for _, log := range fieldsOf(trace, traceLogs) {
		text.Write(slices.Concat(fieldsOf(log, logText)...))
	}
	return text.String()
}

// fieldsOf returns a message's strings or messages with that number.
func fieldsOf(message []byte, wanted protowire.Number) (values [][]byte) {
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return values
		}
		if number == wanted && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			values = append(values, value)
		}
		message = message[size:]
	}
}
