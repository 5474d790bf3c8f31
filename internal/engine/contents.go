package engine

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
)

// contents is a manifest, shared by the sandboxes that have the same one. Only one
// that a sandbox holds has notes.
type contents struct {
	manifest workspace.Manifest
	notes    changes.Notes
	encoded  func() storedManifest
}

// storedManifest is a manifest as state takes it. An empty one has no key.
type storedManifest struct {
	key  string
	data []byte
}

func newContents(manifest workspace.Manifest) *contents { return noted(manifest, changes.Notes{}) }

func noted(manifest workspace.Manifest, notes changes.Notes) *contents {
	return &contents{manifest: manifest, notes: notes, encoded: sync.OnceValue(func() storedManifest {
		if manifest.Empty() && notes.Empty() {
			return storedManifest{}
		}
		data := changes.Encode(manifest, notes)
		return storedManifest{key: state.ManifestKey(data), data: data}
	})}
}

func (c *contents) with(notes changes.Notes) *contents {
	if notes.Empty() && c.notes.Empty() {
		return c
	}
	return noted(c.manifest, notes)
}

// baseline holds the content that was copied into a sandbox.
func (e *Engine) baseline(id string) workspace.Baseline {
	return workspace.Baseline{Dir: filepath.Join(e.home, "baselines", id)}
}

// readContents works out what a sandbox's workspace and file blocks come to.
func (r *resolver) readContents(ctx context.Context, d *desire, have *model.Observed) (err error) {
	var key string
	if have != nil {
		key = have.Manifest
	}
	if d.held, err = r.storedContents(ctx, key); err != nil {
		return err
	}
	if d.files, err = r.hostContents(ctx, d); err != nil {
		return err
	}
	if len(d.declared.Files) > 0 {
		d.Spec.Files = make(map[string]model.File, len(d.declared.Files))
	}
	for path, file := range d.declared.Files {
		digest, mode, _ := d.files.manifest.Lookup(path)
		if file.Content == model.Unknown {
			digest = model.Unknown
		}
		d.Spec.Files[path] = model.File{Digest: digest, Mode: mode.Perm()}
	}
	if have != nil && len(d.declared.Ignore) > 0 {
		d.files = newContents(d.files.manifest.Keeping(d.held.manifest, func(path string) bool {
			_, declared := d.Spec.Files[path]
			if _, recorded := have.Spec.Files[path]; declared || recorded {
				return plan.Ignores(d.declared.Ignore, model.FieldFile, path)
			}
			return plan.Ignores(d.declared.Ignore, model.FieldWorkspace, "")
		}))
	}
	d.Contents, err = r.diffs.Get([2]*contents{d.held, d.files}, func() (plan.Contents, error) { return compareContents(d.held, d.files), nil })
	return err
}

func compareContents(held, files *contents) plan.Contents {
	changes := workspace.Diff(held.manifest, files.manifest)
	return plan.Contents{
		Added: len(changes.Added), Changed: len(changes.Changed), Removed: len(changes.Removed),
		Differs: !held.manifest.Equal(files.manifest),
	}
}

func (r *resolver) storedContents(ctx context.Context, key string) (*contents, error) {
	return r.stored.Get(key, func() (*contents, error) { return loadContents(ctx, r.store, key) })
}

func loadContents(ctx context.Context, store *state.Store, key string) (*contents, error) {
	if key == "" {
		return newContents(workspace.Manifest{}), nil
	}
	data, err := store.Manifest(ctx, key)
	if err != nil {
		return nil, err
	}
	manifest, notes, err := changes.Decode(data)
	return noted(manifest, notes), err
}

func (r *resolver) hostContents(ctx context.Context, d *desire) (*contents, error) {
	var overlays []workspace.Overlay
	for _, path := range slices.Sorted(maps.Keys(d.declared.Files)) {
		file := d.declared.Files[path]
		overlays = append(overlays, workspace.Overlay{Path: path, Content: file.Content, Source: file.Source, Mode: fs.FileMode(file.Mode)})
	}
	from := d.Spec.Workspace
	if from.Mount {
		from = model.Workspace{} // nothing is copied
	}
	scanKey := fmt.Sprintf("%q%q%q%q", from.Source, d.checkout, from.Exclude, from.Include)
	return r.overlaid.Get(fmt.Sprintf("%s%q", scanKey, overlays), func() (*contents, error) {
		manifest, err := r.scans.Get(scanKey, func() (workspace.Manifest, error) {
			options := workspace.ScanOptions{Exclude: from.Exclude, Include: from.Include, Previous: d.held.manifest}
			if options.All = d.checkout != ""; options.All {
				return workspace.Scan(ctx, d.checkout, options)
			}
			if from.Source == "" {
				return workspace.Manifest{}, nil
			}
			options.Skip = []string{r.project.engine.home, r.omit}
			// A notice, since `run` shows no plan.
			options.Warn = func(warning string) { r.project.notice("Warning: %s.", warning) }
			return workspace.Scan(ctx, from.Source, options)
		})
		if err == nil {
			manifest, err = manifest.With(overlays)
		}
		return newContents(manifest), err
	})
}
