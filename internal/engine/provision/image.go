package provision

import (
	"context"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// startsWithImage reports whether a new sandbox's workspace may have files of its image.
func (d *desired) startsWithImage() bool {
	return d.Spec.Workspace.Path != "" && !d.Spec.Workspace.Mount && d.from == nil
}

// removeImageRepository makes room for the host's history, which would be mixed with the image's.
func (t *task) removeImageRepository(ctx context.Context, want *desired) error {
	if !want.startsWithImage() || !want.Contents.History {
		return nil
	}
	err := t.box.WithRuntime(ctx, func(runtime engine.Runtime) error {
		return runtime.Remove(ctx, sdk.RemoveRequest{Paths: []string{hostgit.Dir}, Mode: sdk.RemoveTree})
	})
	if err != nil && sdk.CodeOf(err) != sdk.CodeNotFound {
		return fmt.Errorf("removing the image's %s from the workspace: %w", hostgit.Dir, err)
	}
	return nil
}

// noteSynced returns the notes of a new sandbox that has just had its first sync.
func (t *task) noteSynced(ctx context.Context, want *desired) (changes.Notes, error) {
	switch {
	case want.from != nil:
		return want.held.Notes, nil // a copy of a snapshot has its original's
	case want.startsWithImage() && (!t.box.Record.Throwaway || want.keys != nil):
		return work.NoteImage(ctx, t.box, want.files.Manifest)
	default:
		return work.NoteInitial(ctx, t.box, engine.NewContents(want.files.Manifest), changes.Copy.NoteSent), nil
	}
}
