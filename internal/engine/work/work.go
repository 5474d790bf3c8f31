// Package work deals with what only a sandbox has, its changes and commits: it
// shows them, pulls them to the host, saves them before they would be lost, and
// brings saved work back.
package work

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Copy describes a sandbox's workspace for comparing it with what it was sent.
func Copy(box *sandbox.Sandbox, runtime sdk.Runtime, held *engine.Contents) changes.Copy {
	e, record := box.Project.Engine, box.Record
	from := record.Spec.Workspace
	inside := changes.Copy{
		Runtime: runtime, Held: held.Manifest, Notes: held.Notes, Baseline: e.Baseline(record.ID), Journals: e.PullJournals(),
		Source: from.Source, Exclude: from.Exclude, Include: from.Include, Managed: slices.Collect(maps.Keys(record.Spec.Files)),
	}
	for _, cache := range record.Spec.Caches {
		at := path.Clean(cache.Path)
		if at = strings.TrimPrefix(at, record.WorkspacePath+"/"); !path.IsAbs(at) && !strings.HasPrefix(at, "~/") {
			inside.Skip = append(inside.Skip, at)
		}
	}
	for _, folder := range e.OwnFolders(from.Source) {
		if own, within := hostpath.Within(hostpath.Real(from.Source), folder); within && from.Source != "" {
			inside.Skip = append(inside.Skip, own)
		}
	}
	return inside
}

// recordedCopy is Copy with the contents that the sandbox's record names.
func recordedCopy(ctx context.Context, box *sandbox.Sandbox, runtime sdk.Runtime) (changes.Copy, error) {
	held, err := box.Project.Engine.LoadContents(ctx, box.Record.Manifest)
	if err != nil {
		return changes.Copy{}, err
	}
	return compared(box, runtime, held), nil
}

// RepairSource undoes or finishes a pull into a source folder that was interrupted.
func RepairSource(ctx context.Context, p *project.Project, source string) error {
	if source == "" {
		return nil
	}
	notes, err := changes.RecoverFolder(ctx, source, p.Engine.PullJournals())
	for _, note := range notes {
		p.Notice("%s", note)
	}
	return err
}

// addressOf is "" for a sandbox that has no record.
func addressOf(box *sandbox.Sandbox) string {
	if box.Record.Address.Block == "" {
		return ""
	}
	return box.Record.Address.String()
}

// nameOf is what messages call a sandbox.
func nameOf(box *sandbox.Sandbox) string { return cmp.Or(addressOf(box), "sandbox "+box.Record.ID) }

// warning is about some of a sandbox's paths, and is empty if there are none.
func warning(address string, code sdk.Code, summary, detail string, paths []string) diag.List {
	if len(paths) == 0 {
		return nil
	}
	return diag.List{{Severity: diag.Warning, Code: code, Address: address, Summary: summary, Detail: fmt.Sprintf(detail, diag.SomeOf(paths))}}
}
