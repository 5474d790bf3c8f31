package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
)

// gatewayPort is below the ephemeral range, so no client is given it by chance.
const gatewayPort = 13128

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
	runtime, err := backend.Connect(ctx, input.Ref)
	if err != nil {
		return err
	}
	// The runtime is never closed: that could block the process's exit.
	folder := gateway.FolderOf(input.Config.Home, input.Ref.ID)
	jobs, err := gatewayJobs(ctx, runtime, folder)
	if err != nil {
		return err
	}
	if err := folder.MarkRunning(); err != nil {
		return err
	}
	ready()
	ended := make(chan error, len(jobs))
	for _, job := range jobs {
		go func() { ended <- job() }()
	}
	return <-ended
}

// gatewayJobs opens every port of a folder's record, and returns what serves
// them. The gateway ends as soon as one job does.
func gatewayJobs(ctx context.Context, runtime Runtime, folder gateway.Folder) (jobs []func() error, err error) {
	record, err := folder.InForce()
	if err != nil {
		return nil, err
	}
	listen := func(port uint16) (gateway.Accept, error) {
		listener, err := runtime.Listen(ctx, ListenRequest{Port: port})
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, func() error {
			<-listener.Done()
			return Errorf(CodeDied, "the sandbox has ended")
		})
		return func() (duplex.Conn, error) { return listener.Accept() }, nil
	}
	if record.Allowlist {
		proxy, err := folder.Proxy(record)
		if err != nil {
			return nil, err
		}
		accept, err := listen(gatewayPort)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, func() error { return proxy.Serve(ctx, accept) })
	}
	for _, link := range record.Links {
		accept, err := listen(link.Port)
		if err != nil {
			return nil, fmt.Errorf("link %q: %w", link.Name, err)
		}
		jobs = append(jobs, func() error {
			return gateway.Forward(accept, func() (duplex.Conn, error) { return folder.Follow(record, link) })
		})
	}
	if len(jobs) == 0 {
		// A listener is the only way to learn that the sandbox has ended.
		if _, err := listen(0); err != nil {
			return nil, err
		}
	}
	inbound, err := folder.OpenPorts(record)
	if _, taken := errors.AsType[*gateway.BindError](err); taken {
		return nil, Errorf(CodeInvalid, "%w", err)
	}
	for _, in := range inbound {
		jobs = append(jobs, func() error {
			return gateway.Forward(in.Accept, func() (duplex.Conn, error) { return runtime.Dial(ctx, DialRequest{Port: in.Port}) })
		})
	}
	return jobs, err
}
