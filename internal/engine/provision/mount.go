package provision

import (
	"context"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace/mount"
	"github.com/sbx-provisioner/sbx/sdk"
)

func scanMount(ctx context.Context, e *engine.Engine, source string, exclude []string) (mount.Protected, error) {
	if hostpath.AtOrIn(hostpath.Real(e.Home), source) {
		return mount.Protected{}, fmt.Errorf("%s is in sbx's home, which no sandbox may see; choose another source", source)
	}
	return mount.Scan(ctx, source, exclude, e.OwnFolders(source), config.Obeyed)
}

// guardMount works out what a mounted workspace must protect.
func (r *resolver) guardMount(ctx context.Context, d *desired, have *model.Observed) error {
	w := &d.Spec.Workspace
	w.Source = hostpath.Real(w.Source)
	scan, err := r.mounts.Get(fmt.Sprintf("%q%q", w.Source, w.Exclude), func() (mount.Protected, error) {
		return scanMount(ctx, r.project.Engine, w.Source, w.Exclude)
	})
	if err != nil {
		return err
	}
	hidden, readOnly := scan.Excluded, slices.Concat(scan.Git, scan.Named)

	// What a sandbox made for itself, such as an excluded build folder or a
	// clone, must not be taken from it by the next apply.
	if have != nil && have.Spec.Workspace.Mount && have.Spec.Workspace.Source == w.Source && slices.Equal(have.Spec.Workspace.Exclude, w.Exclude) {
		hidden, readOnly = have.Spec.Workspace.Guarded(sdk.GuardHidden), have.Spec.Workspace.Guarded(sdk.GuardReadOnly)
		d.exposed = slices.DeleteFunc(slices.Clone(scan.Excluded), func(path string) bool { return slices.Contains(hidden, path) })
	}
	for _, path := range r.project.OwnFiles(r.cfg.ModuleFiles()...) {
		if relative, inside := hostpath.Within(w.Source, path); inside {
			readOnly = append(readOnly, relative)
		}
	}
	w.Guards, err = mount.Guards(w.Source, hidden, readOnly)
	return err
}
