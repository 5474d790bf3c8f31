package engine

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const maxInstanceKey = 200

func checkInstanceKey(key string) error {
	if len(key) > maxInstanceKey || strings.ContainsFunc(key, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return diag.Errorf(sdk.CodeInvalid, "Invalid instance", "An instance's key is at most %d bytes of printable text, such as pr-42.", maxInstanceKey)
	}
	return nil
}

// Project finds a configuration. It reads it only for its name, in shared state.
func (e *Engine) Project(ctx context.Context, options ProjectOptions) (*Project, error) {
	key := cmp.Or(options.Instance, model.DefaultInstance)
	if err := checkInstanceKey(key); err != nil {
		return nil, err
	}
	p := &Project{engine: e, options: options, instance: model.Instance{Key: key}, texts: &config.Texts{}}
	if options.ID != "" {
		return p, p.identifyByID(ctx)
	}
	if p.source, p.sourceErr = config.Discover(options.Dir, options.Files); p.sourceErr != nil {
		if len(options.Files) > 0 {
			return nil, p.sourceErr
		}
		// The files may have been deleted since the apply, which knew the
		// project by this folder.
		folder, err := filepath.EvalSymlinks(options.Dir)
		if err != nil {
			return nil, fmt.Errorf("finding the project's folder: %w", err)
		}
		p.source = config.Source{Root: folder, Project: folder}
	}
	p.instance.Project = p.source.Project
	if e.stateURL != "" && !options.Stateless {
		return p, p.identifyByName(ctx)
	}
	return p, nil
}

// identifyByName gives the project the identity that it has on every machine.
// If the configuration cannot tell, the records that were made from here can.
func (p *Project) identifyByName(ctx context.Context) error {
	problem := cmp.Or(p.sourceErr, p.checkTrust())
	if problem == nil {
		name, problems := config.ProjectName(ctx, p.source, p.inputs())
		if name != "" {
			p.instance.Project = name
			return nil
		}
		problem = problems.Err()
	}
	records, err := p.engine.allRecords(ctx)
	if err != nil {
		return err
	}
	projects := projectsOf(slices.DeleteFunc(records, func(r model.Record) bool { return r.Folder != p.source.Project }))
	if problem == nil {
		// Only now, so that what needs no configuration goes on without the name.
		problem = diag.Errorf(sdk.CodeInvalid, "The project needs a name",
			"State is shared, so a folder cannot identify it. Add this to the configuration:\n  project { name = %q }", cmp.Or(append(projects, filepath.Base(p.source.Root))...))
	}
	if p.sourceErr = problem; len(projects) == 1 {
		p.instance.Project = projects[0]
		return nil
	}
	if len(p.source.Files) == 0 && len(projects) == 0 {
		return nil
	}
	return problem
}

// identifyByID takes a project as `sbx ls --all` shows it, whose folder may be gone.
func (p *Project) identifyByID(ctx context.Context) error {
	records, err := p.engine.allRecords(ctx)
	if err != nil {
		return err
	}
	id, projects := p.options.ID, projectsOf(records)
	if !slices.Contains(projects, id) && slices.Contains(projects, realPath(id)) {
		id = realPath(id)
	}
	p.instance.Project = id
	if !slices.Contains(projects, id) {
		p.notice("No sandbox is recorded for the project %s.%s", id, diag.DidYouMean(id, projects))
	}
	// Its configuration is of use only for secrets, so any that is in reach will do.
	p.sourceErr = diag.Errorf(sdk.CodeNotFound, "No configuration found", "The project was chosen by --project, and its files are not here.")
	for _, dir := range []string{id, p.options.Dir} {
		source, err := config.Discover(dir, p.options.Files)
		if err == nil && slices.ContainsFunc(records, func(r model.Record) bool { return r.Project == id && r.Folder == source.Project }) {
			p.source, p.sourceErr = source, nil
		}
	}
	return nil
}

func projectsOf(sorted []model.Record) []string {
	projects := make([]string, len(sorted))
	for i, record := range sorted {
		projects[i] = record.Project
	}
	return slices.Compact(projects)
}

// sibling is the same configuration under another instance's key.
func (p *Project) sibling(key string) *Project {
	return &Project{
		engine: p.engine, options: p.options, source: p.source, sourceErr: p.sourceErr, texts: p.texts,
		instance: model.Instance{Project: p.instance.Project, Key: key},
	}
}

// other is any instance that state knows. Only this project's has a configuration.
func (p *Project) other(in model.Instance) *Project {
	other := p.sibling(in.Key)
	if in.Project != p.instance.Project {
		other.instance, other.source = in, config.Source{}
		other.sourceErr = fmt.Errorf("it belongs to the project %s; run sbx there", in.Project)
	}
	return other
}
