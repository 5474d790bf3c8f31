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
	"github.com/sbx-provisioner/sbx/internal/hostpath"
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
	if options.Stateless {
		return p, nil
	}
	if e.stateURL != "" {
		return p, p.identifyByName(ctx)
	}
	if ids := p.spellings(); len(ids) > 1 {
		p.aliases = ids
	}
	others, err := p.identifyByRecords(ctx)
	for _, id := range others {
		p.notice("The same files, given in another order, have sandboxes of their own in this instance. --project reaches those, as in:\n  %s",
			commandLine("destroy", "--project", id, "--instance", key))
	}
	return p, err
}

// spellings are the ids that the configuration's files have in any order, this order's first.
func (p *Project) spellings() (ids []string) {
	for _, place := range p.source.Places() {
		ids = append(ids, place.ID())
	}
	return ids
}

// names are all that the project's records can be under.
func (p *Project) names() []string {
	if p.aliases != nil {
		return p.aliases
	}
	return []string{p.instance.Project}
}

func (p *Project) owns(record model.Record) bool { return slices.Contains(p.names(), record.Project) }

// identifyByRecords takes, of a project's aliases, the first that has the instance,
// or else the first that has anything. It returns the others that have the instance.
// No one order could stand for all: each leaves its own root's files out of its id,
// so two projects that differ in one order can be the same in another.
func (p *Project) identifyByRecords(ctx context.Context) (others []string, _ error) {
	if p.aliases == nil {
		return nil, nil
	}
	records, err := p.projectRecords(ctx)
	if err != nil {
		return nil, err
	}
	snapshots, err := p.Snapshots(ctx, "")
	if err != nil {
		return nil, err
	}
	used := projectsOf(records)
	for _, snapshot := range snapshots {
		used = append(used, snapshot.Of.Project)
	}
	holders := projectsOf(slices.DeleteFunc(records, func(r model.Record) bool { return r.Key != p.instance.Key }))
	if id := slices.Concat(holders, used, []string{p.instance.Project})[0]; id != p.instance.Project {
		p.instance.Project = id
	}
	return holders[min(1, len(holders)):], nil
}

// folder is what a new record says of where its project is.
func (p *Project) folder() string {
	if p.aliases != nil {
		return p.instance.Project
	}
	return p.source.Project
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
	projects := projectsOf(slices.DeleteFunc(records, func(r model.Record) bool { return !slices.Contains(p.spellings(), r.Folder) }))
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
	store, err := p.engine.store(ctx)
	if err != nil {
		return err
	}
	projects, err := store.Projects(ctx)
	if err != nil {
		return err
	}
	id := p.options.ID
	if !slices.Contains(projects, id) && slices.Contains(projects, hostpath.Real(id)) {
		id = hostpath.Real(id)
	}
	p.instance.Project = id
	if !slices.Contains(projects, id) {
		p.notice("No sandbox is recorded for the project %s.%s", id, diag.DidYouMean(id, projects))
	}
	// Its configuration is of use only for secrets, so any that is in reach will do.
	p.sourceErr = diag.Errorf(sdk.CodeNotFound, "No configuration found", "The project was chosen by --project, and its files are not here.")
	for _, dir := range []string{id, p.options.Dir} {
		source, err := config.Discover(dir, p.options.Files)
		if err == nil && slices.ContainsFunc(records, func(r model.Record) bool {
			return r.Project == id && slices.ContainsFunc(source.Places(), func(place config.Place) bool { return place.ID() == r.Folder })
		}) {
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
		engine: p.engine, options: p.options, source: p.source, sourceErr: p.sourceErr, texts: p.texts, aliases: p.aliases,
		instance: model.Instance{Project: p.instance.Project, Key: key},
	}
}

// other is any instance that state knows. Only this project's has a configuration.
func (p *Project) other(in model.Instance) *Project {
	other := p.sibling(in.Key)
	if other.instance, other.aliases = in, nil; !slices.Contains(p.names(), in.Project) {
		other.source = config.Source{}
		other.sourceErr = fmt.Errorf("it belongs to the project %s; run sbx there", in.Project)
	}
	return other
}
