package sdk

import (
	"context"
	"errors"
	"net/netip"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

// GatewayAddress is where a sandbox reaches its gateway under [CapNetworkTransparent]. It should
// be the name server in the sandbox's resolv.conf. It is also the address of [HostName].
const GatewayAddress = intercept.GatewayAddress

// HostName is what a sandbox calls the loopback of sbx's machine.
const HostName = hostrule.HostName

// Interceptor is a Backend that helps its gateway to provide [CapNetworkTransparent]. The gateway
// needs no help if it reaches the guest over a Unix socket, and is root or owns the sandbox's user
// namespace.
type Interceptor interface {
	// SetUpInterception runs the guest's executable with guest.InterceptArgs, in the running
	// sandbox's network namespace and with CAP_NET_ADMIN over it. Commands must not gain that.
	SetUpInterception(ctx context.Context, ref Ref) error
}

// LoopbackOwner is a Backend with [Host.OpenSharesLoopback] whose settings can choose otherwise.
// It then gives the sandbox a network namespace with only loopback, as under [NetworkNone], and
// the gateway carries all TCP and UDP. That gateway must need no [Interceptor].
type LoopbackOwner interface {
	HasOwnLoopback(spec Spec) bool
}

// gatedSandbox is a [gateway.Sandbox]. Where the guest can lend it sockets, the gateway accepts
// connections itself, and no traffic passes through the guest.
type gatedSandbox struct {
	backend Backend
	ref     Ref
	runtime Runtime
	guest   *runtimeClient // nil unless runtime leads to a guest
}

func newGatedSandbox(ctx context.Context, backend Backend, ref Ref) (gatedSandbox, error) {
	// The runtime is never closed: that could block the process's exit.
	runtime, err := backend.Connect(ctx, ref)
	if err != nil {
		return gatedSandbox{}, err
	}
	g := gatedSandbox{backend: backend, ref: ref, runtime: runtime}
	// A backend wraps its guest's Runtime, but not the listeners.
	listener, err := runtime.Listen(ctx, ListenRequest{})
	if err != nil {
		return g, err
	}
	if remote, ok := listener.(*remoteListener); ok && remote.client.network != nil {
		g.guest = remote.client
	}
	return g, listener.Close()
}

func (g gatedSandbox) sockets(ctx context.Context) intercept.Sockets {
	return func(family, kind, protocol int) (int, error) {
		if g.guest == nil {
			return -1, errors.ErrUnsupported
		}
		return g.guest.borrowSocket(ctx, family, kind, protocol)
	}
}

func (g gatedSandbox) Listen(ctx context.Context, port uint16) (gateway.Accept, <-chan struct{}, error) {
	if port != 0 {
		if accept, err := g.sockets(ctx).ListenTCP(ctx, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)); err == nil {
			return accept, ctx.Done(), nil
		}
	}
	listener, err := g.runtime.Listen(ctx, ListenRequest{Port: port})
	if err != nil {
		return nil, nil, err
	}
	return func() (duplex.Conn, error) { return listener.Accept() }, listener.Done(), nil
}

func (g gatedSandbox) Dial(ctx context.Context, port uint16) (duplex.Conn, error) {
	return g.runtime.Dial(ctx, DialRequest{Port: port})
}

func (g gatedSandbox) Intercept(ctx context.Context) (gateway.Accept, error) {
	if g.guest == nil {
		return nil, Errorf(CodeUnsupported, "the backend's Runtime does not lead to a guest")
	}
	open, scope := g.sockets(ctx), intercept.Scope{IPv6: true}
	if local, err := intercept.Listen(ctx, open); err == nil {
		local.AcceptLookups()
		if !intercept.IsSetUp(open) {
			if err = intercept.SetUpOther(open, scope); err != nil {
				err = g.askBackend(ctx, err)
			}
		}
		return local.Accept, err
	}
	remote, isSetUp, err := g.guest.intercept(ctx)
	if err == nil && !isSetUp {
		err = g.askBackend(ctx, Errorf(CodeUnsupported, "the backend cannot set up the sandbox's network"))
	}
	return func() (duplex.Conn, error) { return remote.Accept() }, err
}

// askBackend returns otherwise if the backend is no [Interceptor].
func (g gatedSandbox) askBackend(ctx context.Context, otherwise error) error {
	if interceptor, ok := g.backend.(Interceptor); ok {
		return interceptor.SetUpInterception(ctx, g.ref)
	}
	return otherwise
}

func (g gatedSandbox) InterceptAll(ctx context.Context, scope intercept.Scope) (*intercept.Listener, error) {
	listener, err := intercept.Listen(ctx, g.sockets(ctx))
	if err != nil {
		return nil, err
	}
	return listener, intercept.SetUpOther(g.sockets(ctx), scope)
}
