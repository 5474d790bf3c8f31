package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

var (
	_ sdk.Interceptor = (*backend)(nil)
	_ sdk.Redirector  = (*backend)(nil)
)

func (b *backend) SetUpInterception(ctx context.Context, ref sdk.Ref) error {
	return b.runInNetwork(ctx, ref, guest.InterceptArgs(), "setting up the sandbox's network")
}

func (b *backend) SetUpRedirects(ctx context.Context, ref sdk.Ref, redirects []sdk.Redirect) error {
	return b.runInNetwork(ctx, ref, guest.RedirectArgs(redirects), "setting up the sandbox's network")
}

// runInNetwork uses a helper, so that the sandbox's own container never has NET_ADMIN. The
// helper can also write to their /etc/hosts, at any level.
func (b *backend) runInNetwork(ctx context.Context, ref sdk.Ref, args []string, doing string) error {
	e, x, err := b.findRunning(ctx, ref)
	if err != nil {
		return err
	}
	details, err := e.details(ctx, x)
	if err != nil {
		return err
	}
	o, err := x.origin()
	if err != nil {
		return err
	}
	program, err := e.guest(ctx)
	if err != nil {
		return err
	}
	h := helper{reservation: x.reservation(details.Image), networkOf: x.id, mounts: e.sharedHosts(details, false)}
	if err := b.provideGuest(ctx, e, h.reservation, program); err != nil {
		return err
	}
	return b.runSubcommand(ctx, e, h.withSubcommand(program, o, args), doing)
}

// copyResolvConf is for Podman, which sets no name server for a container that has no network.
// If it fails, only programs that ignore the proxy are affected, and only by name.
func (e *engine) copyResolvConf(ctx context.Context, id string, mounts []mount.Mount) {
	const content = "nameserver " + sdk.GatewayAddress + "\n"
	if slices.ContainsFunc(mounts, func(m mount.Mount) bool { return within("/etc/resolv.conf", m.Target) }) {
		return
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	_ = w.WriteHeader(&tar.Header{Name: "resolv.conf", Mode: 0o644, Size: int64(len(content))}) // a buffer takes all
	_, _ = w.Write([]byte(content))
	_ = w.Close()
	_ = e.CopyToContainer(ctx, id, "/etc", &archive, container.CopyToContainerOptions{})
}
