package localproc

import (
	"context"

	"github.com/sbx-provisioner/sbx/sdk"
)

// isolation is how a sandbox is confined. It is fixed at creation, and a host that can no longer
// provide it refuses to start the sandbox.
type isolation struct {
	// Landlock says that Landlock and seccomp are used instead of namespaces.
	Landlock bool `json:"landlock,omitempty"`

	// Scoped says that Landlock can confine signals and abstract sockets.
	Scoped bool `json:"scoped,omitempty"`

	// UID, under Landlock, is who commands run as. Zero is sbx's own user.
	UID int `json:"uid,omitempty"`
}

// fingerprints make the plan replace a Landlock sandbox once the host allows namespaces.
func (s boxSpec) fingerprints() map[string]string {
	const setting = "confinement"
	switch {
	case !s.confined():
		return nil
	case s.Isolation.Landlock:
		return map[string]string{setting: "landlock"}
	default:
		return map[string]string{setting: "namespaces"}
	}
}

// confinement is what this host offers a new sandbox.
type confinement struct {
	isolation

	// namespaces says whether user namespaces work, and levels whether any confinement does.
	namespaces, levels sdk.Support
}

// confinement returns the last probe's findings, and probes if there was none.
func (b *backend) confinement(ctx context.Context) (confinement, error) {
	if found := b.probed.Load(); found != nil {
		return *found, nil
	}
	return b.probeAgain(ctx)
}

func (b *backend) probeAgain(ctx context.Context) (confinement, error) {
	found := probeConfinement(ctx, b.root)
	if err := ctx.Err(); err != nil {
		return confinement{}, err
	}
	b.probed.Store(&found)
	return found, nil
}

// checkNotWeaker refuses to start a sandbox with weaker confinement than it was created with.
func (c confinement) checkNotWeaker(spec boxSpec) error {
	made := spec.Isolation
	switch {
	case !made.Landlock && !c.namespaces.Available:
		return sdk.Errorf(sdk.CodeUnsupported, "the sandbox was made with namespaces, and now %s; %s, or replace the sandbox", c.namespaces.Detail, c.namespaces.Fix)
	case made.Scoped && !c.Scoped && (made.Landlock || spec.onHostNetwork()):
		return sdk.Errorf(sdk.CodeUnsupported, "the sandbox was made with Landlock confining signals and abstract sockets, which it no longer can; use Linux 6.12 or later, or replace the sandbox")
	default:
		return nil
	}
}
