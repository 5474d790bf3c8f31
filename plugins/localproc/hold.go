package localproc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// hold waits for the right to change the sandbox, among all processes.
func (x box) hold(ctx context.Context) (hostfs.Hold, error) {
	return x.held(hostfs.HoldFolder(ctx, x.private()))
}

// share only keeps changes off.
func (x box) share(ctx context.Context) (hostfs.Hold, error) {
	return x.held(hostfs.ShareFolder(ctx, x.private()))
}

func (x box) held(hold hostfs.Hold, err error) (hostfs.Hold, error) {
	if errors.Is(err, fs.ErrNotExist) {
		return hold, x.errMissing()
	}
	if _, unopened := errors.AsType[*fs.PathError](err); unopened {
		return hold, x.errUnreadable(err)
	}
	return hold, err
}

func (x box) makeAndHold(ctx context.Context) (hostfs.Hold, error) {
	hold, err := hostfs.MakeAndHold(ctx, x.private())
	if _, unmade := errors.AsType[*fs.PathError](err); unmade {
		err = fmt.Errorf("making the sandbox's folder: %w; check localproc's root", err)
	}
	return hold, err
}
