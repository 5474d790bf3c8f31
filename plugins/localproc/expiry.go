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

// expiredAt is when a sandbox whose guest is not running expired, or zero if it has not.
func (x box) expiredAt(spec boxSpec) time.Time {
	note, _ := os.ReadFile(x.path(lockFile)) // there is none before the first start
	if info, err := os.Stat(x.path(lockFile)); err == nil && string(note) == guest.ExpiredNote {
		return info.ModTime()
	}
	if at := spec.expiry().At; time.Now().After(at) {
		return at
	}
	return time.Time{}
}

func (x box) guest() (sdk.GuestClient, error) {
	conn, err := hostfs.Dial(x.path(socketFile))
	if err != nil {
		return nil, err
	}
	return sdk.NewGuestClient(conn, sdk.GuestOptions{})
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
