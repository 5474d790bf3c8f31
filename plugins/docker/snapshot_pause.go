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

// holdStill stops a sandbox's processes. Resume fails if they have not stayed so,
// and the files may then disagree.
//
// The guest does it for a durable snapshot, since it lets go by itself when ctx
// ends or the plugin is killed. The engine's pause lasts until sbx comes by.
func (b *backend) holdStill(ctx context.Context, e *engine, x box, durable bool) (resume func() error, err error) {
	if durable {
		if resume, err := b.freeze(ctx, x); sdk.CodeOf(err) != sdk.CodeUnsupported {
			return resume, err
		}
	}
	return func() error {
		return e.Wrap(e.ContainerUnpause(ctx, x.id), "resuming the container, which had to stay paused")
	}, e.Wrap(e.ContainerPause(ctx, x.id), "pausing the container")
}

func (b *backend) freeze(ctx context.Context, x box) (resume func() error, err error) {
	inside, err := b.guest(ctx, x.ref())
	if err != nil {
		return nil, err
	}
	frozen, thaw := context.WithCancel(ctx)
	context.AfterFunc(frozen, func() { _ = inside.Close() }) // nobody is left to tell
	if err := inside.(sdk.Freezer).Freeze(frozen); err != nil {
		thaw()
		return nil, err
	}
	return func() error {
		defer thaw()
		// A connection is never dialled again, so any answer shows that it has lasted.
		if _, err := inside.Deadline(frozen); err != nil {
			return fmt.Errorf("holding the sandbox's processes: %w", err)
		}
		return nil
	}, nil
}

// savers lists the helpers that snapshots of a sandbox have at work, or have left.
func (e *engine) savers(ctx context.Context, ref sdk.Ref) ([]box, error) {
	helpers, err := e.boxes(ctx, selector{labelID: ref.ID, labelOwner: ref.Owner, labelRole: roleHelper})
	return slices.DeleteFunc(helpers, func(x box) bool { return x.labels[labelSaving] == "" }), err
}

func (e *engine) dismissSavers(ctx context.Context, ref sdk.Ref) error {
	savers, err := e.savers(ctx, ref)
	return cmp.Or(err, e.dismiss(ctx, savers))
}

// dismiss resumes the sandboxes of a snapshot's helpers, and then removes those.
func (e *engine) dismiss(ctx context.Context, savers []box) error {
	for _, saver := range savers {
		boxes, err := e.boxes(ctx, selector{labelID: saver.ref().ID, labelOwner: saver.ref().Owner, labelRole: roleSandbox})
		if len(boxes) > 0 && boxes[0].state == container.StatePaused {
			if err = e.ContainerUnpause(ctx, boxes[0].id); dockerclient.IsContainerGone(err) || dockerclient.IsNotPaused(err) {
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

// outlastSnapshot deals with a container that a snapshot has paused. If the
// process that was saving it is gone, it resumes it. If not, it waits for that
// process until patience ends.
func (b *backend) outlastSnapshot(ctx, patience context.Context, e *engine, x box) (box, error) {
	if x.state != container.StatePaused {
		return x, nil
	}
	savers, err := e.savers(ctx, x.ref())
	if err != nil {
		return x, err
	}
	if len(savers) > 0 {
		unlock, err := b.lockSandbox(patience, x.ref())
		if errors.Is(err, context.Canceled) && ctx.Err() == nil {
			x.state = container.StateRunning // as it will be in a moment
			return x, nil
		}
		if err != nil {
			return x, err
		}
		defer unlock()
		if err := e.dismissSavers(ctx, x.ref()); err != nil {
			return x, err
		}
	}
	_, x, err = b.locate(ctx, x.ref())
	return x, err
}
