package localproc

import (
	"context"

	"github.com/sbx-provisioner/sbx/sdk"
)

// loopback says whose loopback a sandbox has while its network is open. Empty is the host's.
type loopback string

const (
	ownLoopback  loopback = "own"
	hostLoopback loopback = "host"
)

var _ sdk.LoopbackOwner = (*backend)(nil)

func (s boxSpec) onHostNetwork() bool { return s.openNetwork() && s.Loopback != ownLoopback }

func (*backend) HasOwnLoopback(from sdk.Spec) bool {
	spec, err := decodeSpec(from)
	return err == nil && !spec.onHostNetwork()
}

// chooseLoopback fills in the default. sbx records it, and so a sandbox keeps what it was made with.
func chooseLoopback(ctx context.Context, spec boxSpec, req sdk.ReviewRequest) (loopback, error) {
	var current sandboxSettings
	if req.Current != nil {
		_ = req.Current.Settings.Decode(&current) // Review reports it
	}
	switch {
	case !spec.namespaced() || !spec.openNetwork() || spec.Loopback == hostLoopback:
		return spec.Loopback, nil
	case current.Loopback == ownLoopback:
		return ownLoopback, nil
	case spec.Loopback == "" && !req.NeedsOwnLoopback:
		return "", nil
	}
	switch err := probeNAT(ctx); {
	case err == nil:
		return ownLoopback, nil
	case spec.Loopback == ownLoopback:
		return "", sdk.Errorf(sdk.CodeUnsupported, `loopback = "own" is not available on this host (%w); remove it, or use the Docker backend`, err)
	default:
		return "", ctx.Err()
	}
}
