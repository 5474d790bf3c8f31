package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/docker/docker/api/types/container"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

// suspend stops a sandbox's processes. Resume fails if they ran meanwhile, since the saved
// files may then be inconsistent.
//
// The guest does it for a durable snapshot, since it resumes them by itself when ctx ends
// or the plugin is killed. The engine's pause would last until the next sbx command.
func (b *backend) suspend(ctx context.Context, e *engine, x containerInfo, durable bool) (resume func() error, err error) {
	if durable {
		if resume, err := b.freeze(ctx, x); sdk.CodeOf(err) != sdk.CodeUnsupported {
			return resume, err
		}
	}
	return func() error {
		return e.Wrap(e.ContainerUnpause(ctx, x.id), "resuming the container, which had to stay paused")
	}, e.Wrap(e.ContainerPause(ctx, x.id), "pausing the container")
}

func (b *backend) freeze(ctx context.Context, x containerInfo) (resume func() error, err error) {
	inside, err := b.guest(ctx, x.ref())
	if err != nil {
		return nil, err
	}
	frozen, thaw := context.WithCancel(ctx)
	context.AfterFunc(frozen, func() { _ = inside.Close() }) // there is no caller to report to
	if err := inside.Freeze(frozen); err != nil {
		thaw()
		return nil, err
	}
	return func() error {
		defer thaw()
		// A connection is never dialled again, so any answer shows that the freeze has held.
		if _, err := inside.Deadline(frozen); err != nil {
			return fmt.Errorf("keeping the sandbox's processes stopped: %w", err)
		}
		return nil
	}, nil
}

// snapshotHelpers lists the helpers of a sandbox's running or interrupted snapshots.
func (e *engine) snapshotHelpers(ctx context.Context, ref sdk.Ref) ([]containerInfo, error) {
	helpers, err := e.sandboxContainers(ctx, selector{labelID: ref.ID, labelOwner: ref.Owner, labelRole: roleHelper})
	return slices.DeleteFunc(helpers, func(x containerInfo) bool { return x.labels[labelSaving] == "" }), err
}

func (e *engine) abortSnapshots(ctx context.Context, ref sdk.Ref) error {
	helpers, err := e.snapshotHelpers(ctx, ref)
	return cmp.Or(err, e.removeSnapshotHelpers(ctx, helpers))
}

// removeSnapshotHelpers resumes each helper's sandbox, and then removes the helper.
func (e *engine) removeSnapshotHelpers(ctx context.Context, helpers []containerInfo) error {
	for _, saver := range helpers {
		containers, err := e.sandboxContainers(ctx, selector{labelID: saver.ref().ID, labelOwner: saver.ref().Owner, labelRole: roleSandbox})
		if len(containers) > 0 && containers[0].state == container.StatePaused {
			if err = e.ContainerUnpause(ctx, containers[0].id); dockerclient.IsContainerGone(err) || dockerclient.IsNotPaused(err) {
				err = nil
			}
		}
		if err != nil {
			return e.Wrap(err, "resuming the container")
		}
		if err := e.removeContainer(ctx, saver.id); err != nil {
			return err
		}
	}
	return nil
}

// resumeAfterSnapshot handles a container that a snapshot has paused. If the
// process that was saving it is gone, it resumes it. If not, it waits for that
// process until lockCtx ends.
func (b *backend) resumeAfterSnapshot(ctx, lockCtx context.Context, e *engine, x containerInfo) (containerInfo, error) {
	if x.state != container.StatePaused {
		return x, nil
	}
	helpers, err := e.snapshotHelpers(ctx, x.ref())
	if err != nil {
		return x, err
	}
	if len(helpers) > 0 {
		unlock, err := b.lockSandbox(lockCtx, x.ref())
		if errors.Is(err, context.Canceled) && ctx.Err() == nil {
			x.state = container.StateRunning // as it will be in a moment
			return x, nil
		}
		if err != nil {
			return x, err
		}
		defer unlock()
		if err := e.abortSnapshots(ctx, x.ref()); err != nil {
			return x, err
		}
	}
	_, x, err = b.locate(ctx, x.ref())
	return x, err
}
