package work

import (
	"context"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// NoteImage is [NoteInitial] just after the first sync, for a workspace that may have files of
// its image. Without these notes a pull would bring those to the host, so a failure is an error.
func NoteImage(ctx context.Context, box *sandbox.Sandbox, sent workspace.Manifest) (notes changes.Notes, err error) {
	err = box.WithRuntime(ctx, func(runtime engine.Runtime) (err error) {
		inside := Copy(box, runtime, engine.NewContents(sent))
		if notes, err = noteWithRefs(ctx, inside, changes.Copy.NoteImage); err != nil || box.Record.Spec.Workspace.HasOrigin() {
			return err
		}
		inside.Notes = notes
		return inside.KeepImage(ctx)
	})
	if err != nil {
		return notes, fmt.Errorf("listing the image's files in the workspace: %w", err)
	}
	return notes, nil
}

// compared is Copy for finding changes, and not for a sync.
func compared(box *sandbox.Sandbox, runtime sdk.Runtime, held *engine.Contents) changes.Copy {
	inside := Copy(box, runtime, held)
	if box.Record.Spec.Workspace.HasOrigin() {
		return inside
	}
	return inside.AgainstImage()
}
