package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Nothing is written into a project's folder, so sbx cannot know where one has
// gone. It can only say what is left of one, and the user says whether this is it.

// maxMoveHints keeps a runner that deletes its checkouts from listing them all.
const maxMoveHints = 3

// unknownFolder is for the user to fill in.
const unknownFolder = "NEW_FOLDER"

// commandLine spells a command of sbx's so that a shell takes each word as it is.
func commandLine(words ...string) string {
	line := []string{"sbx"}
	for _, word := range words {
		quoted, err := syntax.Quote(word, syntax.LangBash)
		if err != nil { // for a NUL, which no path has
			quoted = strconv.Quote(word)
		}
		line = append(line, quoted)
	}
	return strings.Join(line, " ")
}

func relocateCommand(from, to string) string { return commandLine("state", "relocate", from, to) }

// vacated is a project whose configuration has left its folder.
type vacated struct {
	config.Place
	held      []string // for people
	blocks    []string
	snapshots []string
}

// vacatedProjects finds those that still have something to lose. Shared state
// has none: it knows projects by name, and its folders may be another machine's.
func (e *Engine) vacatedProjects(ctx context.Context, near string) ([]vacated, error) {
	store, err := e.store(ctx)
	if err != nil || e.stateURL != "" {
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

func (p *Project) vacatedWarnings(ctx context.Context) (warnings diag.List) {
	projects, _ := p.engine.vacatedProjects(ctx, p.source.Root) // state has been checked
	for _, v := range projects {
		remove := commandLine("destroy", "--project", v.ID(), "--all-instances")
		if len(v.snapshots) > 0 {
			remove += "\n  " + commandLine(slices.Concat([]string{"snapshot", "rm", "--project", v.ID()}, v.snapshots)...)
		}
		warnings = append(warnings, diag.Diagnostic{
			Severity: diag.Warning, Code: sdk.CodeNotFound, Summary: "A project is no longer in " + v.Root,
			Detail: fmt.Sprintf("It still has %s. If it was moved, say where to:\n  %s\nIf it is gone for good:\n  %s", someOf(v.held), relocateCommand(v.Root, unknownFolder), remove),
		})
	}
	return warnings
}

// counterpart is the folder of a configuration that takes the part of an old root.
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

// moveHints tells of the vacated projects that this one could be. It is for an
// instance that has no records, and a failure only leaves it empty.
func (p *Project) moveHints(ctx context.Context) string {
	if p.options.ID != "" || len(p.source.Files) == 0 {
		return ""
	}
	candidates, _ := p.engine.vacatedProjects(ctx, p.source.Root)
	// A folder that is moved often keeps its name, and one that is renamed its parent.
	remoteness := func(v vacated) int {
		if filepath.Base(v.Root) == filepath.Base(p.source.Root) {
			return 0
		}
		relative, _ := filepath.Rel(p.source.Root, v.Root)
		return strings.Count(relative, "/") + 1
	}
	slices.SortStableFunc(candidates, func(a, b vacated) int { return remoteness(a) - remoteness(b) })
	var hints []string
	for _, v := range candidates {
		root, ok := counterpart(p.source, v.Place)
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
			v.Root, someOf(v.held), relocateCommand(v.Root, root)))
	}
	return strings.Join(hints, "\n")
}

// NoteMoves tells the user if the instance's records suggest that its folder was moved.
func (p *Project) NoteMoves(ctx context.Context) {
	if records, err := p.Records(ctx); err == nil {
		p.noteMoves(ctx, records)
	}
}

func (p *Project) noteMoves(ctx context.Context, records []model.Record) {
	var hint string
	if len(records) == 0 {
		hint = p.moveHints(ctx)
	} else if p.engine.stateURL != "" {
		folders := slices.CompactFunc(slices.Clone(records), func(a, b model.Record) bool {
			return a.Folder == b.Folder && a.Spec.Workspace.Source == b.Spec.Workspace.Source
		})
		for i := 0; hint == "" && i < len(folders); i++ {
			hint = p.leftBehind(folders[i])
		}
	}
	if hint != "" {
		p.notice("%s", hint)
	}
}

// leftBehind says what to do if a sandbox's source went when its project did.
func (p *Project) leftBehind(record model.Record) string {
	source, place := record.Spec.Workspace.Source, config.ParsePlace(record.Folder, p.source.Root)
	if source == "" || record.Folder == p.source.Project || !place.Vacant() {
		return ""
	}
	here := p.source
	if p.options.ID != "" {
		here, _ = config.Discover(p.options.Dir, p.options.Files) // there may be none
	}
	root, found := counterpart(here, place)
	// What remains of a folder that was moved, such as an editor's files, is not the source.
	if !isMissing(source) && (!found || p.options.ID != "" || !atOrIn(place.Root, hostpath.Real(source))) {
		return ""
	}
	if !found {
		root = unknownFolder
	}
	return fmt.Sprintf("%s was made from %s, and its project is no longer in %s. If that was moved, say where to:\n  %s",
		record.Address, source, place.Root, relocateCommand(place.Root, root))
}

// checkSource refuses to pull into where a project used to be.
func (p *Project) checkSource(record model.Record) error {
	if hint := p.leftBehind(record); hint != "" {
		return problemWith(record.Address, sdk.CodeNotFound, "The folder of "+record.Address.String()+" is gone", "%s", hint)
	}
	return nil
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func atOrIn(folder, path string) bool {
	_, inside := hostpath.Within(folder, path)
	return inside || path == folder
}
