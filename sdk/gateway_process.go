package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
)

// gatewayInput may hold sensitive settings, so it is only ever sent through a pipe.
type gatewayInput struct {
	Config ConfigureRequest
	Ref    Ref
}

// gatewayReport has no code once the gateway is serving.
type gatewayReport struct {
	Code    Code
	Message string
}

// ensureGateway returns once a gateway is serving the locked folder's rules.
func (b *servedBackend) ensureGateway(ctx context.Context, lock *gateway.Lock, ref Ref) error {
	if running, err := lock.Running(); running || err != nil {
		return err
	}
	input, err := json.Marshal(gatewayInput{Config: b.config, Ref: ref})
	if err != nil {
		return fmt.Errorf("starting the sandbox's gateway: %w", err)
	}
	answer, err := lock.Launch(ctx, input)
	if err != nil {
		return fmt.Errorf("starting the sandbox's gateway: %w", err)
	}
	var report gatewayReport
	if json.Unmarshal(answer, &report) != nil {
		return Errorf(CodeUnavailable, "the sandbox's gateway ended before it was ready; try again, or stop the sandbox and start it")
	}
	if report.Code != "" {
		return Errorf(report.Code, "starting the sandbox's gateway: %s", report.Message)
	}
	return nil
}

func (r gatewayReport) encode() []byte {
	encoded, _ := json.Marshal(r) // strings always encode
	return encoded
}

// runGateway is the main function of a gateway's process. It exits when the sandbox ends.
func runGateway(p Plugin) {
	var input gatewayInput
	child, err := gateway.Begin(&input)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	err = serveGateway(context.Background(), p, input, func() { child.Ready(gatewayReport{}.encode()) })
	child.Exit(gatewayReport{Code: CodeOf(err), Message: fmt.Sprintf("%.1000s", err)}.encode())
}

func serveGateway(ctx context.Context, p Plugin, input gatewayInput, ready func()) error {
	backend, err := p.Configure(ctx, input.Config)
	if err != nil {
		return err
	}
	sandbox, err := newGatedSandbox(ctx, backend, input.Ref)
	if err != nil {
		return err
	}
	server, err := gateway.FolderOf(input.Config.Home, input.Ref.ID).Start(ctx, sandbox)
	if _, taken := errors.AsType[*gateway.BindError](err); taken {
		return Errorf(CodeInvalid, "%w", err)
	}
	if err != nil {
		return err
	}
	ready()
	return server.Wait()
}
