package e2b

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// runtime is a sandbox that was running when it was last asked about.
type runtime struct {
	*client
	files
	ref   sdk.Ref
	lease lease
}

func (b *backend) newRuntime(ref sdk.Ref, m machine) *runtime {
	r := &runtime{client: b.client(m), ref: ref}
	r.files = files{sandbox: r}
	return r
}

func (b *backend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	r, err := b.connect(ctx, ref)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (b *backend) connect(ctx context.Context, ref sdk.Ref) (*runtime, error) {
	known, _ := b.runtimes.Load(ref)
	if r, ok := known.(*runtime); ok && !b.journal.readSession(ref.ID).isActive() {
		return r, nil
	}
	m, err := b.findRunning(ctx, ref)
	if err != nil {
		return nil, err
	}
	r := b.newRuntime(ref, m)
	r.lease = lease{api: b.api, machine: m}
	if m.ID == ref.BackendID { // any other ref could later resolve to a different sandbox
		b.runtimes.Store(ref, r)
	}
	return r, nil
}

// use renews the lease during one call. done reads the call's error from err.
func (r *runtime) use(ctx context.Context, err *error) (done func()) {
	release := r.lease.heartbeat(ctx)
	return func() {
		release()
		r.forgetIfDead(err)
	}
}

func (r *runtime) forgetIfDead(err *error) {
	if sdk.CodeOf(*err) == sdk.CodeDied {
		r.backend.runtimes.Delete(r.ref)
	}
}

// do runs a subcommand, and resets keep_alive.
func (r *runtime) do(ctx context.Context, e subcommand) (err error) {
	defer r.use(ctx, &err)()
	return r.run(ctx, e)
}

func (r *runtime) SetSecrets(ctx context.Context, req sdk.SetSecretsRequest) error {
	content := strings.NewReader(terminated(assignments(req.Secrets)))
	return r.do(ctx, subcommand{name: "set_secrets", args: slices.Collect(maps.Keys(req.Secrets)), input: content})
}

func (r *runtime) KillAll(ctx context.Context) (err error) {
	defer r.use(ctx, &err)()
	return r.kill(ctx, r.anyMark())
}

func (*runtime) Listen(context.Context, sdk.ListenRequest) (sdk.Listener, error) {
	return nil, sdk.Errorf(sdk.CodeUnsupported, "E2B cannot carry connections from a sandbox to this machine")
}

func (*runtime) Close() error { return nil }
