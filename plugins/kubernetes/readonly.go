package main

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// A container's mounts are fixed. So the main container's workspace is always writable,
// and under readonly commands run in a second container, the twin, whose workspace is
// read-only. The main container sees the twin's socket, so the roles cannot be swapped:
// the twin sees neither the other's socket nor its processes.

// active is the container where commands run.
func (x sandboxPod) active() string {
	if x.spec.readOnly() {
		return twinContainer
	}
	return mainContainer
}

func (x sandboxPod) hasTwin() bool {
	return slices.ContainsFunc(x.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool { return c.Name == twinContainer })
}

// startTwin returns once the pod's twin is running.
func (b *backend) startTwin(ctx context.Context, c *cluster, x sandboxPod) (_ sandboxPod, err error) {
	if !x.hasTwin() {
		twin := x.spec.guestContainer(x.ref(), twinContainer, "twin-run", sdk.Expiry{})
		accounts, err := c.twinAccountMounts(ctx, x)
		if err != nil {
			return x, err
		}
		twin.ImagePullPolicy, twin.VolumeMounts = corev1.PullIfNotPresent, append(twin.VolumeMounts, accounts...)
		if err := c.addContainer(ctx, x, twin, ""); err != nil {
			return x, err
		}
	}
	x, err = b.awaitStart(ctx, c, x, twinContainer, func(string) {})
	if err == nil && x.state(twinContainer).Running == nil {
		err = sdk.Errorf(sdk.CodeInvalid, "container %s of pod %s has ended, and cannot be started again; replace the sandbox", twinContainer, x.Name)
	}
	return x, err
}

// followTwin has the main container end with the twin, since the pod runs for as long as
// the main container does.
func (c *cluster) followTwin(ctx context.Context, x sandboxPod) error {
	_, err := c.runSubcommand(ctx, x, mainContainer, subcommand.FollowArgs(twinPath+socketName))
	return err
}

// handOver gives a new pod's lifetime to its twin. Nothing has run in the main
// container, so there is nothing to deactivate.
func (c *cluster) handOver(ctx context.Context, x sandboxPod, expiry sdk.Expiry) error {
	if err := c.followTwin(ctx, x); err != nil {
		return err
	}
	twin, err := c.relay(ctx, x, twinContainer)
	if err != nil {
		return err
	}
	defer twin.Close()
	return twin.SetExpiry(ctx, expiry)
}

// activate gives the lifetime to the guest that runs commands, and leaves the
// other, if there is one, with no secrets, no processes and no clients.
func (b *backend) activate(ctx context.Context, c *cluster, x sandboxPod) error {
	if x.hasTwin() {
		idle := twinContainer
		if x.active() == twinContainer {
			idle = mainContainer
		}
		if x.state(idle).Running != nil {
			if err := c.deactivate(ctx, x, idle); err != nil {
				return err
			}
		}
		if idle == mainContainer {
			if err := c.followTwin(ctx, x); err != nil {
				return err
			}
		}
	}
	client, err := b.guestOf(ctx, c, x)
	if err != nil {
		return err
	}
	return client.SetExpiry(ctx, x.spec.expiry())
}

func (c *cluster) deactivate(ctx context.Context, x sandboxPod, container string) error {
	client, err := c.relay(ctx, x, container)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := cmp.Or(client.SetSecrets(ctx, sdk.SetSecretsRequest{}), client.SetExpiry(ctx, sdk.Expiry{At: x.spec.expiry().At})); err != nil {
		return err
	}
	_, err = c.runSubcommand(ctx, x, container, subcommand.KillOthersArgs())
	return err
}
