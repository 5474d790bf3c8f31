package engine

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (e *Engine) survey(ctx context.Context, source string, exclude []string) (workspace.Survey, error) {
	home := realPath(e.home)
	if _, inside := workspace.Within(home, source); inside || home == source {
		return workspace.Survey{}, fmt.Errorf("%s is sbx's own, and no sandbox may see it; choose another source", source)
	}
	return workspace.SurveyFolder(ctx, source, exclude, []string{home}, config.Discoverable)
}

// realPath resolves what links it can.
func realPath(path string) string {
	path, _ = filepath.Abs(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// realName is realPath, but a file that is itself a link keeps its name.
func realName(file string) string {
	return filepath.Join(realPath(filepath.Dir(file)), filepath.Base(file))
}

// ownFiles are the configuration and variable files, and what they lead to if they are links.
func (p *Project) ownFiles() (paths []string) {
	for _, file := range slices.Concat(p.source.Files, p.options.VarFiles) {
		paths = append(paths, realName(file), realPath(file))
	}
	return paths
}

// guardMount works out what a mounted workspace must protect.
func (r *resolver) guardMount(ctx context.Context, d *desire, have *model.Observed) error {
	w := &d.Spec.Workspace
	w.Source = realPath(w.Source)
	survey, err := r.surveys.Get(fmt.Sprintf("%q%q", w.Source, w.Exclude), func() (workspace.Survey, error) {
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
		if relative, inside := workspace.Within(w.Source, path); inside {
			readOnly = append(readOnly, relative)
		}
	}
	w.Guards, err = workspace.Guards(w.Source, hidden, readOnly)
	return err
}
