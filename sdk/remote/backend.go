package remote

import (
	"cmp"
	"context"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/relay"
	"github.com/sbx-provisioner/sbx/sdk/remote/internal/agent"
)

// Backend is an [sdk.Backend], and also an [sdk.Stopper], [sdk.Updater], [sdk.FileKeeper],
// [sdk.Collector] and [sdk.OwnerLister]. A plugin can return it as it is, or embed it and replace some methods.
type Backend struct {
	machine machine
	relays  relay.Pool
}

func newBackend(t transport, options Options) (*Backend, error) {
	root := cmp.Or(options.Root, ".local/state/sbx-remote")
	if strings.ContainsAny(root, "\x00\r\n") || len(root) > 512 {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the remote folder %.100q must be one line of at most 512 bytes", root)
	}
	if root == "~" || strings.HasPrefix(root, "~/") {
		root = "." + root[1:]
	}
	return &Backend{machine: machine{transport: t, root: root}}, nil
}

func request(op agent.Op, ref sdk.Ref) agent.Request {
	return agent.Request{Op: op, ID: ref.ID, Owner: ref.Owner}
}

// Create sends the guest if the machine lacks it, and starts one in a new folder.
func (b *Backend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	reserved, err := b.machine.call(ctx, request(agent.OpReserve, req.Ref))
	if err != nil {
		return sdk.Sandbox{}, err
	}
	create := request(agent.OpCreate, req.Ref)
	create.Ticket, create.Lifetime = reserved.Ticket, req.Spec.Lifetime
	return b.change(ctx, create)
}

// Inspect reports a sandbox as running for exactly as long as its guest lives.
func (b *Backend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	state, err := b.report(ctx, request(agent.OpInspect, ref))
	return describe(state), err
}

// List reports on the owner's sandboxes on the machine.
func (b *Backend) List(ctx context.Context, req sdk.ListRequest) (all []sdk.Sandbox, _ error) {
	reply, err := b.machine.call(ctx, request(agent.OpList, sdk.Ref{Owner: req.Owner}))
	for _, state := range reply.Sandboxes {
		all = append(all, describe(state))
	}
	return all, err
}

// Stop ends the sandbox's processes.
func (b *Backend) Stop(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.change(ctx, request(agent.OpStop, ref))
}

// Start starts a guest, unless the sandbox has one or has expired.
func (b *Backend) Start(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.change(ctx, request(agent.OpStart, ref))
}

// Update changes the sandbox's lifetime. A plugin that has sandbox settings must mark them with
// [sdk.Attribute.Replaces], or apply them in an Update of its own.
func (b *Backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	update := request(agent.OpUpdate, req.Ref)
	update.Lifetime = req.Spec.Lifetime
	return b.change(ctx, update)
}

// Destroy ends the sandbox's processes and removes its folder. A Create that is still on its
// way to the machine then fails.
func (b *Backend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	defer b.relays.Forget(req.Ref)
	if _, err := b.machine.call(ctx, request(agent.OpDestroy, req.Ref)); sdk.CodeOf(err) != sdk.CodeNotFound {
		return err
	}
	return nil
}

// Collect finds the sandboxes of other owners that have expired.
func (b *Backend) Collect(ctx context.Context, req sdk.CollectRequest) (garbage sdk.Garbage, _ error) {
	reply, err := b.machine.call(ctx, request(agent.OpList, sdk.Ref{}))
	for _, state := range reply.Sandboxes {
		if state.Expired && state.Owner != req.Owner {
			garbage.Sandboxes = append(garbage.Sandboxes, sdk.Ref{ID: state.ID, Owner: state.Owner})
		}
	}
	return garbage, err
}

// Owners lists those of the machine's sandboxes.
func (b *Backend) Owners(ctx context.Context, _ sdk.ListRequest) (owners []string, _ error) {
	reply, err := b.machine.call(ctx, request(agent.OpList, sdk.Ref{}))
	for _, state := range reply.Sandboxes {
		owners = append(owners, state.Owner)
	}
	return owners, err
}

// change is for a request after which the sandbox may have another guest.
func (b *Backend) change(ctx context.Context, req agent.Request) (sdk.Sandbox, error) {
	defer b.relays.Forget(refOf(req))
	state, err := b.report(ctx, req)
	return describe(state), err
}

func (b *Backend) report(ctx context.Context, req agent.Request) (agent.Sandbox, error) {
	reply, err := b.machine.call(ctx, req)
	if err != nil {
		return agent.Sandbox{}, err
	}
	if len(reply.Sandboxes) != 1 {
		return agent.Sandbox{}, sdk.Errorf(sdk.CodeInternal, "the remote machine reported on %d sandboxes in place of %s", len(reply.Sandboxes), req.ID)
	}
	return reply.Sandboxes[0], nil
}

func describe(state agent.Sandbox) sdk.Sandbox {
	sandbox := sdk.Sandbox{
		ID: state.ID, BackendID: state.ID, Status: sdk.StatusStopped,
		WorkspacePath: state.Workspace, CreatedAt: state.CreatedAt, ExpiresAt: state.ExpiresAt,
	}
	if state.Running {
		sandbox.Status = sdk.StatusRunning
	} else if state.Expired {
		sandbox.Cause = sdk.CauseExpired
	}
	return sandbox
}
