package project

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
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const maxInstanceKey = 200

// CheckInstanceKey refuses a key that is too long or not printable.
func CheckInstanceKey(key string) error {
	if len(key) > maxInstanceKey || strings.ContainsFunc(key, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return diag.Errorf(sdk.CodeInvalid, "Invalid instance", "An instance's key is at most %d bytes of printable text, such as pr-42.", maxInstanceKey)
	}
	return nil
}

// Open finds a configuration and works out the project's id. It reads the
// configuration only in shared state, for the project's name.
func Open(ctx context.Context, e *engine.Engine, options Options) (*Project, error) {
	key := cmp.Or(options.Instance, model.DefaultInstance)
	if err := CheckInstanceKey(key); err != nil {
		return nil, err
	}
	p := &Project{Engine: e, Options: options, Instance: model.Instance{Key: key}, shared: &shared{}}
	if options.ID != "" {
		return p, identifyByID(ctx, p)
	}
	if p.Source, p.SourceErr = config.Discover(options.Dir, options.Files); p.SourceErr != nil {
		if len(options.Files) > 0 {
			return nil, p.SourceErr
		}
		// The files may have been deleted since the apply, which knew the
		// project by this folder.
		folder, err := filepath.EvalSymlinks(options.Dir)
		if err != nil {
			return nil, fmt.Errorf("finding the project's folder: %w", err)
		}
		p.Source = config.Source{Root: folder, Project: folder}
	}
	p.Instance.Project = p.Source.Project
	if options.Stateless {
		return p, nil
	}
	if e.Shared() {
		return p, identifyByName(ctx, p)
	}
	if ids := FoldersOf(p.Source); len(ids) > 1 {
		p.aliases = ids
	}
	others, err := identifyByRecords(ctx, p)
	for _, id := range others {
		p.Notice("The same files, given in another order, have sandboxes of their own in this instance. --project reaches those, as in:\n  %s",
			diag.CommandLine("destroy", "--project", id, "--instance", key))
	}
	return p, err
}

// FoldersOf lists what a record's Folder can be for a configuration: one value
// for each order of its files, starting with the given order.
func FoldersOf(source config.Source) (folders []string) {
	for _, place := range source.Places() {
		folders = append(folders, place.ID())
	}
	return folders
}

// IDs are all the project ids that the project's records can have.
func (p *Project) IDs() []string {
	if p.aliases != nil {
		return p.aliases
	}
	return []string{p.Instance.Project}
}

// Folder is what a new record says of where its project is.
func (p *Project) Folder() string {
	if p.aliases != nil {
		return p.Instance.Project
	}
	return p.Source.Project
}

// identifyByRecords picks, of a project's aliases, the first that has the instance,
// or else the first that has anything. It returns the others that have the instance.
//
// Sorting the files would not give one id: an id leaves out the files in its own
// root, so two different projects can have the same id in some order.
func identifyByRecords(ctx context.Context, p *Project) (others []string, _ error) {
	if p.aliases == nil {
		return nil, nil
	}
	records, err := p.AllRecords(ctx)
	if err != nil {
		return nil, err
	}
	snapshots, err := p.Snapshots(ctx)
	if err != nil {
		return nil, err
	}
	used := projectsOf(records)
	for _, snapshot := range snapshots {
		used = append(used, snapshot.Of.Project)
	}
	holders := projectsOf(slices.DeleteFunc(records, func(r model.Record) bool { return r.Key != p.Instance.Key }))
	// Written only if it changes, since a session reads it from other goroutines.
	if id := slices.Concat(holders, used, []string{p.Instance.Project})[0]; id != p.Instance.Project {
		p.Instance.Project = id
	}
	return holders[min(1, len(holders)):], nil
}

// identifyByName gives the project the id that it has on every machine. If the
// configuration does not give a name, the records made from this folder do.
func identifyByName(ctx context.Context, p *Project) error {
	problem := p.CheckSource()
	if problem == nil {
		name, problems := config.ProjectName(ctx, p.Source, p.Inputs())
		if name != "" {
			p.Instance.Project = name
			return nil
		}
		problem = problems.Err()
	}
	records, err := p.Engine.AllRecords(ctx)
	if err != nil {
		return err
	}
	projects := projectsOf(slices.DeleteFunc(records, func(r model.Record) bool { return !slices.Contains(FoldersOf(p.Source), r.Folder) }))
	if problem == nil {
		problem = diag.Errorf(sdk.CodeInvalid, "The project needs a name",
			"State is shared, so a folder cannot identify it. Add this to the configuration:\n  project { name = %q }", cmp.Or(append(projects, filepath.Base(p.Source.Root))...))
	}
	// Commands that need no configuration still work, if the records agree on a name.
	if p.SourceErr = problem; len(projects) == 1 {
		p.Instance.Project = projects[0]
		return nil
	}
	if len(p.Source.Files) == 0 && len(projects) == 0 {
		return nil
	}
	return problem
}

// identifyByID takes a project as `sbx ls --all` shows it, whose folder may be gone.
func identifyByID(ctx context.Context, p *Project) error {
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return err
	}
	projects, err := store.Projects(ctx)
	if err != nil {
		return err
	}
	id := p.Options.ID
	if !slices.Contains(projects, id) && slices.Contains(projects, hostpath.Real(id)) {
		id = hostpath.Real(id)
	}
	p.Instance.Project = id
	if !slices.Contains(projects, id) {
		p.Notice("No sandbox is recorded for the project %s.%s", id, diag.DidYouMean(id, projects))
	}
	records, err := store.Project(ctx, id)
	// The configuration is needed only for secrets, so use it if it is at hand.
	p.SourceErr = diag.Errorf(sdk.CodeNotFound, "No configuration found", "The project was chosen by --project, and its files are not here.")
	for _, dir := range []string{id, p.Options.Dir} {
		source, err := config.Discover(dir, p.Options.Files)
		if err == nil && slices.ContainsFunc(records, func(r model.Record) bool { return slices.Contains(FoldersOf(source), r.Folder) }) {
			p.Source, p.SourceErr = source, nil
		}
	}
	return err
}

func projectsOf(sorted []model.Record) []string {
	projects := make([]string, len(sorted))
	for i, record := range sorted {
		projects[i] = record.Project
	}
	return slices.Compact(projects)
}
