package localproc

import (
	"context"
	"fmt"
	"io"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

// connection adds to the guest's runtime what needs knowledge of the host.
type connection struct {
	sdk.GuestClient
	backend *backend
	box     box
}

// Exec adds a hint when a command seems to have failed on something that the sandbox hides.
func (c *connection) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	messages, newline := req.Stderr, "\n"
	if req.Terminal != nil {
		messages, newline = req.Stdout, "\r\n"
	}
	// Test runners report on either stream.
	stdout, stderr := &bounded.Tail{Limit: hintWindow}, &bounded.Tail{Limit: hintWindow}
	req.Stdout, req.Stderr = io.MultiWriter(stdout, req.Stdout), io.MultiWriter(stderr, req.Stderr)

	result, err := c.GuestClient.Exec(ctx, req)
	if err == nil && result.ExitCode != 0 {
		if hint := c.hint(ctx, result.ExitCode, stdout.String()+"\n"+stderr.String()); hint != "" {
			fmt.Fprint(messages, "sbx: "+hint+newline)
		}
	}
	return result, err
}

func (c *connection) Listen(ctx context.Context, req sdk.ListenRequest) (sdk.Listener, error) {
	if _, err := c.checkLoopback(); err != nil {
		return nil, err
	}
	return c.GuestClient.Listen(ctx, req)
}

func (c *connection) Dial(ctx context.Context, req sdk.DialRequest) (sdk.Conn, error) {
	spec, err := c.checkLoopback()
	if err != nil {
		return nil, err
	}
	conn, err := c.GuestClient.Dial(ctx, req)
	if err == nil && req.OnlyOwn && spec.onHostNetwork() && c.box.hasForeignListener(req.Port, spec) {
		_ = conn.Close() // nothing was sent
		return nil, sdk.Errorf(sdk.CodeDenied, "a process outside the sandbox has port %d of the loopback that they share", req.Port)
	}
	return conn, err
}

// checkLoopback fails if the guest's loopback is not its commands'.
func (c *connection) checkLoopback() (boxSpec, error) {
	spec, err := c.box.readSpec()
	if err == nil && spec.Isolation.Landlock && !spec.openNetwork() {
		err = sdk.Errorf(sdk.CodeUnsupported, "the sandbox was made without user namespaces, so only its commands reach its loopback; replace it on a host that allows them")
	}
	return spec, err
}
