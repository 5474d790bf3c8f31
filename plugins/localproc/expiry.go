package localproc

import (
	"context"
	"os"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

func (s boxSpec) expiry() sdk.Expiry { return s.Lifetime.From(s.CreatedAt) }

// expired reports whether a sandbox whose guest is not running has expired.
func (x box) expired(spec boxSpec) bool {
	if at := spec.expiry().At; !at.IsZero() && time.Now().After(at) {
		return true
	}
	note, _ := os.ReadFile(x.path(lockFile)) // there is none before the first start
	return string(note) == guest.ExpiredNote
}

func (x box) guest() (sdk.Guest, error) {
	conn, err := hostfs.Dial(x.path(socketFile))
	if err != nil {
		return nil, err
	}
	return sdk.DialGuest(conn)
}

func (x box) errExpired() error {
	return sdk.Errorf(sdk.CodeExpired, "sandbox %s has expired", x.id)
}

// sendExpiry passes the spec's lifetime to the guest, if it is running.
func (x box) sendExpiry(ctx context.Context, spec boxSpec) error {
	if _, running, err := x.lockHolder(); err != nil || !running {
		return err
	}
	inside, err := x.guest()
	if err != nil {
		return sdk.Errorf(sdk.CodeUnavailable, "connecting to sandbox %s: %w", x.id, err)
	}
	defer inside.Close()
	return inside.SetExpiry(ctx, spec.expiry())
}
