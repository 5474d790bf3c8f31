package sdk

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
)

// gatewayPort is below the ephemeral range, so no client is given it by chance.
const gatewayPort = 13128

// gatewayOrders may hold sensitive settings, so they only ever cross a pipe.
type gatewayOrders struct {
	Config ConfigureRequest
	Ref    Ref
}

// gatewayReport has no code once the gateway is serving.
type gatewayReport struct {
	Code    Code
	Message string
}

// ensureGateway returns once a gateway is serving the held folder's rules.
func (b *servedBackend) ensureGateway(ctx context.Context, held *gateway.Hold, ref Ref) error {
	if running, err := held.Running(); running || err != nil {
		return err
	}
	orders, err := json.Marshal(gatewayOrders{Config: b.config, Ref: ref})
	if err != nil {
		return fmt.Errorf("starting the sandbox's gateway: %w", err)
	}
	answer, err := held.Launch(ctx, orders)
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

// runGateway is the life of a gateway's process, which exits when the sandbox ends.
func runGateway(p Plugin) {
	var orders gatewayOrders
	child, err := gateway.Begin(&orders)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	err = serveGateway(context.Background(), p, orders, func() { child.Ready(gatewayReport{}.encode()) })
	child.Exit(gatewayReport{Code: CodeOf(err), Message: fmt.Sprintf("%.1000s", err)}.encode())
}

func serveGateway(ctx context.Context, p Plugin, orders gatewayOrders, ready func()) error {
	backend, err := p.Configure(ctx, orders.Config)
	if err != nil {
		return err
	}
	runtime, err := backend.Connect(ctx, orders.Ref)
	if err != nil {
		return err
	}
	// The runtime closes with the process, whose exit nothing may hold up.
	listener, err := runtime.Listen(ctx, ListenRequest{Port: gatewayPort})
	if err != nil {
		return err
	}
	serve, err := gateway.FolderOf(orders.Config.Home, orders.Ref.ID).Claim()
	if err != nil {
		return err
	}
	ready()
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		<-listener.Done()
		cancel()
	}()
	return serve(ctx, func() (duplex.Conn, error) { return listener.Accept() })
}
