package localproc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// hold is the right to change one sandbox, among all processes: a flock on its
// private folder, so that no lock file outlasts the sandbox.
type hold struct {
	dir *os.File
}

func (h hold) release() {
	// Closing is not enough while a child has a copy of the descriptor.
	_ = unix.Flock(int(h.dir.Fd()), unix.LOCK_UN)
	_ = h.dir.Close()
}

func (x box) makeAndHold(ctx context.Context) (hold, error) {
	for {
		if err := os.MkdirAll(x.private(), 0o700); err != nil {
			return hold{}, fmt.Errorf("making the sandbox's folder: %w; check localproc's root", err)
		}
		// It is missing if a destroy came between.
		if held, err := x.hold(ctx); sdk.CodeOf(err) != sdk.CodeNotFound {
			return held, err
		}
	}
}

func (x box) hold(ctx context.Context) (hold, error) { return x.holdAs(ctx, unix.LOCK_EX) }

// holdAs takes LOCK_SH for a hold that only keeps changes off.
func (x box) holdAs(ctx context.Context, kind int) (hold, error) {
	for {
		dir, err := os.OpenFile(x.private(), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if errors.Is(err, fs.ErrNotExist) {
			return hold{}, x.errMissing()
		}
		if err != nil {
			return hold{}, x.errUnreadable(err)
		}
		if err := lock(ctx, dir, kind); err != nil {
			return hold{}, fmt.Errorf("waiting for another change to sandbox %s: %w", x.id, err)
		}
		// The last holder may have removed the folder.
		locked, _ := dir.Stat()
		if current, err := os.Lstat(x.private()); err == nil && os.SameFile(locked, current) {
			return hold{dir: dir}, nil
		}
		_ = dir.Close()
	}
}

// lock closes the file if it fails.
func lock(ctx context.Context, file *os.File, kind int) error {
	locked := make(chan error)
	go func() {
		err := error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			err = unix.Flock(int(file.Fd()), kind)
		}
		if err != nil {
			_ = file.Close()
		}
		select {
		case locked <- err:
		case <-ctx.Done():
			_ = file.Close()
		}
	}()
	select {
	case err := <-locked:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
