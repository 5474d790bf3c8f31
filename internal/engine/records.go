package engine

import (
	"context"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
)

// AllRecords returns the records of every project and instance.
func (e *Engine) AllRecords(ctx context.Context) ([]model.Record, error) {
	store, err := e.Store(ctx)
	if err != nil {
		return nil, err
	}
	return store.All(ctx)
}

// Save is the only writer of a sandbox's record. Unless holds is nil, it also
// records what the workspace holds. It ignores cancellation, because what has
// happened must be recorded even if the user has given up.
func (e *Engine) Save(ctx context.Context, record *model.Record, holds *Contents) error {
	ctx = context.WithoutCancel(ctx)
	store, err := e.Store(ctx)
	if err != nil {
		return err
	}
	var manifest []byte
	if holds != nil {
		record.Manifest, manifest = holds.Encoded()
	}
	return store.Put(ctx, *record, manifest)
}

// Contents is a manifest with its notes. It never changes, so sandboxes that
// have the same files share one, and it is encoded once.
type Contents struct {
	Manifest workspace.Manifest
	Notes    changes.Notes

	// Encoded returns the form that state stores, and its key. Empty contents have neither.
	Encoded func() (key string, data []byte)
}

// NewContents returns contents with no notes.
func NewContents(manifest workspace.Manifest) *Contents {
	return NotedContents(manifest, changes.Notes{})
}

// NotedContents returns contents with notes, as a sandbox holds them.
func NotedContents(manifest workspace.Manifest, notes changes.Notes) *Contents {
	return &Contents{Manifest: manifest, Notes: notes, Encoded: sync.OnceValues(func() (string, []byte) {
		if manifest.Empty() && notes.Empty() {
			return "", nil
		}
		data := changes.Encode(manifest, notes)
		return state.ManifestKey(data), data
	})}
}

// With returns the same manifest with other notes.
func (c *Contents) With(notes changes.Notes) *Contents {
	if notes.Empty() && c.Notes.Empty() {
		return c
	}
	return NotedContents(c.Manifest, notes)
}

// LoadContents reads the contents that a record's Manifest names.
func (e *Engine) LoadContents(ctx context.Context, key string) (*Contents, error) {
	if key == "" {
		return NewContents(workspace.Manifest{}), nil
	}
	store, err := e.Store(ctx)
	if err != nil {
		return nil, err
	}
	data, err := store.Manifest(ctx, key)
	if err != nil {
		return nil, err
	}
	manifest, notes, err := changes.Decode(data)
	return NotedContents(manifest, notes), err
}
