package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (b *backend) Review(ctx context.Context, req sdk.ReviewRequest) (review sdk.Review, err error) {
	want, err := parseSpec(req.Spec)
	if err != nil {
		return review, err
	}
	if review.Settings, err = sdk.EncodeSettings(want.sandboxSettings); err != nil {
		return review, err
	}
	if review.Warnings, err = want.reviewServices(req.Services); err != nil {
		return review, err
	}
	review.Environment = sdk.Environment{
		System: "Linux, in a pod of the image " + want.Image, Shell: cmp.Or(strings.Join(want.Shell, " "), "/bin/sh -c"),
	}
	_, review.Environment.Workspace = want.workspace()
	if req.Current != nil {
		// The error is ignored: a spec that only an older version accepted can still be compared.
		have, _ := parseSpec(*req.Current)
		if review.Impact, review.Reason = impact(have, want); review.Impact != sdk.ImpactReplace {
			review.Warnings = append(review.Warnings, nameWarnings(want.Names, have.Names, true)...)
			return review, nil
		}
	}
	c, err := b.cluster()
	if err != nil {
		return review, err
	}
	// Run admission now, before an old pod is destroyed to be replaced by this one.
	want.KeepsFiles = true
	r, err := c.admit(ctx, sdk.Ref{ID: randomID("review"), Owner: "review"}, "", want)
	if review.Warnings = slices.Concat(review.Warnings, r.warnings, nameWarnings(want.Names, nil, false), want.portWarnings()); sdk.CodeOf(err) == sdk.CodeQuota {
		err = nil // the plan may also free some
	}
	return review, err
}

func randomID(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }

// impact tells what Update would do.
func impact(have, want spec) (sdk.Impact, string) {
	switch was, will := have.Lifetime.TTL, want.Lifetime.TTL; {
	case spec{sandboxSettings: have.sandboxSettings}.encode() != spec{sandboxSettings: want.sandboxSettings}.encode():
		return sdk.ImpactReplace, "a pod's settings are fixed"
	case have.Policy.Limits != want.Policy.Limits:
		return sdk.ImpactReplace, "a pod's limits are fixed"
	case !slices.Equal(have.Ports, want.Ports):
		return sdk.ImpactReplace, "the ports that a pod has on its node are fixed"
	case have.strict() != want.strict():
		return sdk.ImpactReplace, "a pod cannot move to or from level full, since its root filesystem cannot be carried over"
	case was > 0 && (will == 0 || will > was):
		return sdk.ImpactReplace, "a pod's deadline can only be brought forward"
	case have.readOnly() != want.readOnly():
		return sdk.ImpactRestart, "commands move to a container that mounts the workspace the other way"
	case want.closed() && !have.closed():
		return sdk.ImpactRestart, "a NetworkPolicy may spare connections that are open"
	default:
		return sdk.ImpactNone, ""
	}
}

// Update adds restrictions before it writes the new spec on the pod, and lifts them after.
// So a retry can tell from the pod what is left to do.
func (b *backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	want, err := parseSpec(req.Spec)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	c, x, err := b.find(ctx, req.Ref)
	if err == nil {
		err = cmp.Or(x.errIfEnded(), x.errUnlessRunning())
	}
	if err != nil {
		return sdk.Sandbox{}, err
	}
	want.Created, want.KeepsFiles = x.spec.Created, x.spec.KeepsFiles
	effect, reason := impact(x.spec, want)
	if effect == sdk.ImpactReplace {
		return sdk.Sandbox{}, sdk.Errorf(sdk.CodeUnsupported, "%s; replace the sandbox instead", reason)
	}
	if effect == sdk.ImpactRestart {
		if x, err = b.tighten(ctx, c, x, want); err != nil {
			return sdk.Sandbox{}, err
		}
	}
	if x, err = c.record(ctx, x, want); err != nil {
		return sdk.Sandbox{}, err
	}
	if effect == sdk.ImpactRestart {
		b.relays.Forget(req.Ref)
	}
	if err := b.activate(ctx, c, x); err != nil {
		return sdk.Sandbox{}, err
	}
	if !want.closed() && x.Annotations[annotationReached] != "" {
		if x, err = c.openNetwork(ctx, x); err != nil {
			return sdk.Sandbox{}, err
		}
	}
	return b.describe(ctx, c, x), nil
}

// tighten prepares a pod for a spec, and ends its processes.
func (b *backend) tighten(ctx context.Context, c *cluster, x sandboxPod, want spec) (sandboxPod, error) {
	client, err := b.guestOf(ctx, c, x)
	if err != nil {
		return x, err
	}
	held, release := context.WithCancel(ctx)
	defer release()
	if err := client.Hold(held); err != nil {
		return x, err
	}
	if want.readOnly() {
		if x, err = b.startTwin(ctx, c, x); err != nil {
			return x, err
		}
	}
	if want.closed() && !x.spec.closed() {
		if x, err = c.closeNetwork(ctx, x); err != nil {
			// The sandbox stays as it was.
			undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
			defer cancel()
			return x, cmp.Or(c.dropPolicy(undo, x), err)
		}
	}
	return x, withServices{GuestClient: client, backend: b, ref: x.ref()}.KillAll(ctx)
}
