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
	*link
	ref   sdk.Ref
	lease lease
}

func (b *backend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	if known, ok := b.runtimes.Load(ref); ok && !b.journal.reading(ref.ID).isOn() {
		return known.(*runtime), nil
	}
	m, err := b.findRunning(ctx, ref)
	if err != nil {
		return nil, err
	}
	r := &runtime{link: b.link(m), ref: ref, lease: lease{api: b.api, machine: m}}
	if m.ID == ref.BackendID { // any other ref may come to mean a new sandbox
		b.runtimes.Store(ref, r)
	}
	return r, nil
}

// use spans one call, whose error is at err when done is called.
func (r *runtime) use(ctx context.Context, err *error) (done func()) {
	release := r.lease.hold(ctx)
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

// do runs an errand as one call.
func (r *runtime) do(ctx context.Context, e errand) (err error) {
	defer r.use(ctx, &err)()
	return r.run(ctx, e)
}

func (r *runtime) SetSecrets(ctx context.Context, req sdk.SetSecretsRequest) error {
	content := strings.NewReader(terminated(assignments(req.Secrets)))
	return r.do(ctx, errand{name: "set_secrets", args: slices.Collect(maps.Keys(req.Secrets)), input: content})
}

func (r *runtime) KillAll(ctx context.Context) (err error) {
	defer r.use(ctx, &err)()
	return r.kill(ctx, r.anyMark())
}

func (*runtime) Listen(context.Context, sdk.ListenRequest) (sdk.Listener, error) {
	return nil, sdk.Errorf(sdk.CodeUnsupported, "E2B cannot carry connections from a sandbox to this machine")
}

func (*runtime) Close() error { return nil }
