package provision

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// readContents works out what a sandbox's workspace and file blocks amount to.
func (r *resolver) readContents(ctx context.Context, d *desired, have *model.Observed) (err error) {
	var key string
	if have != nil {
		key = have.Manifest
	}
	if d.held, err = r.storedContents(ctx, key); err != nil {
		return err
	}
	if err := r.readHostContents(ctx, d); err != nil {
		return err
	}
	if err := d.readHomeFiles(); err != nil {
		return err
	}
	if len(d.declared.Files) > 0 {
		d.Spec.Files = make(map[string]model.File, len(d.declared.Files))
	}
	for path, file := range d.declared.Files {
		digest, mode, _ := d.files.Manifest.Lookup(path)
		if file.Content == model.Unknown {
			digest = model.Unknown
		}
		d.Spec.Files[path] = model.File{Digest: digest, Mode: mode.Perm()}
	}
	if have != nil && len(d.declared.Ignore) > 0 {
		d.files = engine.NewContents(d.files.Manifest.Keeping(d.held.Manifest, func(path string) bool {
			_, declared := d.Spec.Files[path]
			if _, recorded := have.Spec.Files[path]; declared || recorded {
				return plan.Ignores(d.declared.Ignore, model.FieldFile, path)
			}
			return plan.Ignores(d.declared.Ignore, model.FieldWorkspace, "")
		}))
	}
	d.Contents, err = r.diffs.Get([2]*engine.Contents{d.held, d.files}, func() (plan.Contents, error) { return compareContents(d.held, d.files), nil })
	return err
}

func compareContents(held, files *engine.Contents) plan.Contents {
	changes := workspace.Diff(held.Manifest, files.Manifest)
	return plan.Contents{
		Added: len(changes.Added), Changed: len(changes.Changed), Removed: len(changes.Removed),
		Differs: !held.Manifest.Equal(files.Manifest),
	}
}

func (r *resolver) storedContents(ctx context.Context, key string) (*engine.Contents, error) {
	return r.stored.Get(key, func() (*engine.Contents, error) { return r.project.Engine.LoadContents(ctx, key) })
}

// readHostContents sets source and files.
func (r *resolver) readHostContents(ctx context.Context, d *desired) (err error) {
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
	d.source, err = r.scans.Get(scanKey, func() (*engine.Contents, error) {
		manifest, err := r.scan(ctx, d, from)
		return engine.NewContents(manifest), err
	})
	if d.files = d.source; err != nil || len(overlays) == 0 {
		return err
	}
	d.files, err = r.overlaid.Get(fmt.Sprintf("%s%q", scanKey, overlays), func() (*engine.Contents, error) {
		manifest, err := d.source.Manifest.With(overlays)
		return engine.NewContents(manifest), err
	})
	return err
}

func (r *resolver) scan(ctx context.Context, d *desired, from model.Workspace) (workspace.Manifest, error) {
	if from.Source+d.checkout == "" {
		return workspace.Manifest{}, nil
	}
	options := workspace.ScanOptions{Exclude: from.Exclude, Include: from.Include, Previous: d.held.Manifest}
	if options.Previous.Empty() {
		options.Previous = r.lastScan(ctx, d)
	}
	if options.All = d.checkout != ""; options.All {
		return workspace.Scan(ctx, d.checkout, options)
	}
	options.Skip = append(r.project.Engine.OwnFolders(from.Source), r.omit)
	// A notice, since `run` shows no plan.
	options.Warn = func(warning string) { r.project.Notice("Warning: %s.", warning) }
	return workspace.Scan(ctx, from.Source, options)
}
