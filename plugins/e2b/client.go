package e2b

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	root = "root"

	// envd pings a quiet stream, so a long silence means a dead connection.
	pingInterval   = 20 * time.Second
	longestSilence = 3 * pingInterval

	largestMessage = 4 << 20
)

// client connects to one sandbox's ports.
type client struct {
	backend   *backend
	machine   machine
	processes process.ProcessClient
}

func (b *backend) client(m machine, options ...connect.ClientOption) *client {
	l := &client{backend: b, machine: m}
	options = append(options, connect.WithReadMaxBytes(largestMessage), connect.WithAcceptCompression("gzip", nil, nil))
	l.processes = process.NewProcessClient(port{l, envd.Port}, l.url(envd.Port), options...)
	return l
}

func (l *client) url(port int) string {
	return cmp.Or(l.backend.sandboxURL, "https://"+l.machine.host(port))
}

// port sends requests to one port of a sandbox.
type port struct {
	*client
	number int
}

func (p port) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set(envd.HeaderSandboxID, p.machine.ID)
	request.Header.Set(envd.HeaderSandboxPort, strconv.Itoa(p.number))
	request.Header.Set(envd.HeaderAccessToken, p.machine.AccessToken)
	// Connect sends a context's deadline, at which envd would kill the process.
	request.Header.Del("Connect-Timeout-Ms")
	return p.backend.http.Do(request)
}

func asUser[Message any](user string, message *Message) *connect.Request[Message] {
	request := connect.NewRequest(message)
	request.Header().Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
	request.Header().Set(envd.HeaderKeepalive, strconv.Itoa(int(pingInterval.Seconds())))
	return request
}

// A mark is a number that identifies one command's processes. Its first half identifies the sandbox.
func (l *client) newMark() string {
	return fmt.Sprintf("%s%09d", l.markPrefix(), rand.N(1_000_000_000))
}
func (l *client) anyMark() string { return l.markPrefix() + "[0-9]{9}" }

const markOfAnySandbox = "7[0-9]{17}"

func (l *client) markPrefix() string {
	return fmt.Sprintf("7%08d", crc32.ChecksumIEEE([]byte(l.machine.ID))%100_000_000)
}

// explain gives a connection error its code. The proxy answers the same for a sandbox that has
// ended and one that it cannot reach, so this asks the API.
func (l *client) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	switch sandbox, getErr := l.backend.api.Get(ctx, l.machine.ID); {
	case control.StatusOf(getErr) == http.StatusNotFound:
		return sdk.Errorf(sdk.CodeDied, "the sandbox is gone from E2B: it has expired or was removed")
	case getErr == nil && sandbox.Paused():
		return errPaused()
	}
	switch connect.CodeOf(err) {
	case connect.CodeUnauthenticated, connect.CodePermissionDenied:
		return sdk.Errorf(sdk.CodeDenied, "the sandbox's envd refused: %w", err)
	default:
		return sdk.Errorf(sdk.CodeUnavailable, "the connection to the sandbox failed: %w", err)
	}
}

func errPaused() error { return sdk.Errorf(sdk.CodeDied, "the sandbox is paused at E2B") }
