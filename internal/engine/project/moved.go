package project

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Nothing is written into a project's folder, so sbx cannot follow one that was
// moved. It can only point out records whose folder has no configuration any more,
// and leave it to the user to run `state relocate`.

// maxMoveHints keeps a runner that deletes its checkouts from listing them all.
const maxMoveHints = 3

// unknownFolder is for the user to fill in.
const unknownFolder = "NEW_FOLDER"

func relocateCommand(from, to string) string { return diag.CommandLine("state", "relocate", from, to) }

// vacated is a project whose configuration has left its folder.
type vacated struct {
	config.Place
	held      []string // its sandboxes and named snapshots, for messages
	blocks    []string
	snapshots []string
}

// vacatedProjects finds those that still have something to lose. Shared state
// has none: it knows projects by name, and its folders may be another machine's.
func vacatedProjects(ctx context.Context, e *engine.Engine, near string) ([]vacated, error) {
	store, err := e.Store(ctx)
	if err != nil || e.Shared() {
		return nil, err
	}
	projects, err := store.Projects(ctx)
	if err != nil {
		return nil, err
	}
	var found []vacated
	for _, id := range projects {
		v := vacated{Place: config.ParsePlace(id, near)}
		if !v.Vacant() {
			continue
		}
		records, recordsErr := store.Project(ctx, id)
		snapshots, snapshotsErr := store.Snapshots(ctx, id)
		if err := errors.Join(recordsErr, snapshotsErr); err != nil {
			return nil, err
		}
		for _, record := range records {
			if !record.DestroyAfterRun {
				v.held, v.blocks = append(v.held, record.Address.String()), append(v.blocks, record.Address.Block)
			}
		}
		v.held = slices.Compact(slices.Sorted(slices.Values(v.held)))
		for _, snapshot := range snapshots {
			if snapshot.Name != "" {
				v.held, v.blocks = append(v.held, "the snapshot "+snapshot.Name), append(v.blocks, snapshot.Of.Address.Block)
				v.snapshots = append(v.snapshots, snapshot.Name)
			}
		}
		if len(v.held) > 0 {
			found = append(found, v)
		}
	}
	return found, nil
}

// MovedWarnings has a warning for each project that is no longer in its folder.
func MovedWarnings(ctx context.Context, p *Project) (warnings diag.List) {
	projects, _ := vacatedProjects(ctx, p.Engine, p.Source.Root) // the caller has checked state
	for _, v := range projects {
		remove := diag.CommandLine("destroy", "--project", v.ID(), "--all-instances")
		if len(v.snapshots) > 0 {
			remove += "\n  " + diag.CommandLine(slices.Concat([]string{"snapshot", "rm", "--project", v.ID()}, v.snapshots)...)
		}
		warnings = append(warnings, diag.Diagnostic{
			Severity: diag.Warning, Code: sdk.CodeNotFound, Summary: "A project is no longer in " + v.Root,
			Detail: fmt.Sprintf("It still has %s. If it was moved, say where to:\n  %s\nIf it is gone for good:\n  %s", diag.SomeOf(v.held), relocateCommand(v.Root, unknownFolder), remove),
		})
	}
	return warnings
}

// counterpart finds the folder of a configuration that corresponds to an old root.
func counterpart(source config.Source, old config.Place) (root string, ok bool) {
	names := func(p config.Place) (names []string) {
		for _, file := range p.Others {
			names = append(names, filepath.Base(file))
		}
		return slices.Sorted(slices.Values(names))
	}
	for _, place := range source.Places() {
		if len(source.Files) > 0 && place.Root != old.Root && slices.Equal(names(place), names(old)) {
			return place.Root, true
		}
	}
	return "", false
}

// moveHints names the vacated projects that this one could be. It is for an
// instance that has no records. After a failure it is empty.
func moveHints(ctx context.Context, p *Project) string {
	if p.Options.ID != "" || len(p.Source.Files) == 0 {
		return ""
	}
	candidates, _ := vacatedProjects(ctx, p.Engine, p.Source.Root)
	// A folder that is moved often keeps its name, and one that is renamed its parent.
	distance := func(v vacated) int {
		if filepath.Base(v.Root) == filepath.Base(p.Source.Root) {
			return 0
		}
		relative, _ := filepath.Rel(p.Source.Root, v.Root)
		return strings.Count(relative, "/") + 1
	}
	slices.SortStableFunc(candidates, func(a, b vacated) int { return distance(a) - distance(b) })
	var hints []string
	for _, v := range candidates {
		root, ok := counterpart(p.Source, v.Place)
		if !ok {
			continue
		}
		declared := p.Declared(ctx) // none if the configuration does not load
		if len(declared) > 0 && !slices.ContainsFunc(v.blocks, func(block string) bool { return slices.Contains(declared, block) }) {
			continue
		}
		if len(hints) == maxMoveHints {
			hints = append(hints, "`sbx doctor` names the other projects that are no longer in their folders.")
			break
		}
		hints = append(hints, fmt.Sprintf("The project that was in %s is no longer there, and still has %s. If it was moved here, take that along with:\n  %s",
			v.Root, diag.SomeOf(v.held), relocateCommand(v.Root, root)))
	}
	return strings.Join(hints, "\n")
}

// NoticeMove tells the user if the instance's records suggest that its folder was moved.
func NoticeMove(ctx context.Context, p *Project, records []model.Record) {
	var hint string
	if len(records) == 0 {
		hint = moveHints(ctx, p)
	} else if p.Engine.Shared() {
		folders := slices.CompactFunc(slices.Clone(records), func(a, b model.Record) bool {
			return a.Folder == b.Folder && a.Spec.Workspace.Source == b.Spec.Workspace.Source
		})
		for i := 0; hint == "" && i < len(folders); i++ {
			hint = staleSourceHint(p, folders[i])
		}
	}
	if hint != "" {
		p.Notice("%s", hint)
	}
}

// staleSourceHint says what to do if a sandbox's source was moved along with its project.
func staleSourceHint(p *Project, record model.Record) string {
	source, place := record.Spec.Workspace.Source, config.ParsePlace(record.Folder, p.Source.Root)
	if source == "" || record.Folder == p.Source.Project || !place.Vacant() {
		return ""
	}
	here := p.Source
	if p.Options.ID != "" {
		here, _ = config.Discover(p.Options.Dir, p.Options.Files) // there may be none
	}
	root, found := counterpart(here, place)
	// What remains of a folder that was moved, such as an editor's files, is not the source.
	if !hostpath.NothingAt(source) && (!found || p.Options.ID != "" || !hostpath.AtOrIn(place.Root, hostpath.Real(source))) {
		return ""
	}
	if !found {
		root = unknownFolder
	}
	return fmt.Sprintf("%s was made from %s, and its project is no longer in %s. If that was moved, say where to:\n  %s",
		record.Address, source, place.Root, relocateCommand(place.Root, root))
}

// CheckNotMoved refuses to pull into where a project used to be.
func CheckNotMoved(p *Project, record model.Record) error {
	if hint := staleSourceHint(p, record); hint != "" {
		return diag.About(record.Address, sdk.CodeNotFound, "The folder of "+record.Address.String()+" is gone", "%s", hint)
	}
	return nil
}
