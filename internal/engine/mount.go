package engine

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace/mount"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (e *Engine) survey(ctx context.Context, source string, exclude []string) (mount.Protected, error) {
	home := hostpath.Real(e.home)
	if _, inside := hostpath.Within(home, source); inside || home == source {
		return mount.Protected{}, fmt.Errorf("%s is sbx's own, and no sandbox may see it; choose another source", source)
	}
	return mount.Scan(ctx, source, exclude, []string{home}, config.Discoverable)
}

// realName is hostpath.Real, but a file that is itself a link keeps its name.
func realName(file string) string {
	return filepath.Join(hostpath.Real(filepath.Dir(file)), filepath.Base(file))
}

// ownFiles are the configuration and variable files, and what they lead to if they are links.
func (p *Project) ownFiles() (paths []string) {
	for _, file := range slices.Concat(p.source.Files, p.options.VarFiles) {
		paths = append(paths, realName(file), hostpath.Real(file))
	}
	return paths
}

// guardMount works out what a mounted workspace must protect.
func (r *resolver) guardMount(ctx context.Context, d *desire, have *model.Observed) error {
	w := &d.Spec.Workspace
	w.Source = hostpath.Real(w.Source)
	survey, err := r.surveys.Get(fmt.Sprintf("%q%q", w.Source, w.Exclude), func() (mount.Protected, error) {
		return r.project.engine.survey(ctx, w.Source, w.Exclude)
	})
	if err != nil {
		return err
	}
	hidden, readOnly := survey.Excluded, slices.Concat(survey.Git, survey.Named)

	// What a sandbox made for itself, such as an excluded build folder or a
	// clone, must not be taken from it by the next apply.
	if have != nil && have.Spec.Workspace.Mount && have.Spec.Workspace.Source == w.Source && slices.Equal(have.Spec.Workspace.Exclude, w.Exclude) {
		hidden, readOnly = have.Spec.Workspace.Guarded(sdk.GuardHidden), have.Spec.Workspace.Guarded(sdk.GuardReadOnly)
		d.exposed = slices.DeleteFunc(slices.Clone(survey.Excluded), func(path string) bool { return slices.Contains(hidden, path) })
	}
	for _, path := range r.project.ownFiles() {
		if relative, inside := hostpath.Within(w.Source, path); inside {
			readOnly = append(readOnly, relative)
		}
	}
	w.Guards, err = mount.Guards(w.Source, hidden, readOnly)
	return err
}
