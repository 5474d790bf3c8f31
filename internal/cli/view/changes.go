package view

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/quantity"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// DiffForm is how much detail a diff shows for each file.
type DiffForm int

// The forms of a diff.
const (
	DiffPatch DiffForm = iota
	DiffStat
	DiffNames
)

type fileChangeJSON struct {
	Type    changes.ChangeType `json:"type"`
	Path    string             `json:"path"`
	OldPath string             `json:"old_path,omitempty"`
	Outcome changes.Outcome    `json:"outcome,omitempty"`
	*statJSON
	Patch string `json:"patch,omitempty"`

	PathBase64    []byte `json:"path_base64,omitempty"`
	OldPathBase64 []byte `json:"old_path_base64,omitempty"`
}

type statJSON struct {
	Added      int  `json:"added"`
	Removed    int  `json:"removed"`
	Binary     bool `json:"binary"`
	Incomplete bool `json:"incomplete,omitempty"`
}

func newFileChange(c changes.Change, prefix string) fileChangeJSON {
	object := fileChangeJSON{Type: c.Type(), Path: prefix + c.Path()}
	if c.Type() == changes.Renamed {
		object.OldPath = prefix + c.OldPath()
	}
	object.PathBase64, object.OldPathBase64 = jsonout.Exact(object.Path), jsonout.Exact(object.OldPath)
	return object
}

// status is git's letter for the change and its paths, between tabs.
func (c fileChangeJSON) status() string {
	letters := map[changes.ChangeType]string{changes.Created: "A", changes.Modified: "M", changes.Deleted: "D", changes.Renamed: "R"}
	if c.OldPath != "" {
		return letters[c.Type] + "\t" + patch.Quote(c.OldPath) + "\t" + patch.Quote(c.Path)
	}
	return letters[c.Type] + "\t" + patch.Quote(c.Path)
}

func (c fileChangeJSON) statRow() []string {
	name, size := patch.Quote(c.Path), fmt.Sprintf("+%d -%d", c.Added, c.Removed)
	if c.OldPath != "" {
		name = patch.Quote(c.OldPath) + " => " + name
	}
	switch {
	case c.Incomplete:
		size = "unknown"
	case c.Binary:
		size = "binary"
	}
	return []string{name, size}
}

// Diff shows a sandbox's changes, a file at a time, and reports whether it
// could show them in full.
func (v *View) Diff(ctx context.Context, work *changes.Work, form DiffForm, problems diag.List) (complete bool, err error) {
	if form != DiffNames {
		if err := work.Fetch(ctx); err != nil {
			return false, err
		}
	}
	if v.JSON {
		fmt.Fprintf(v.Out, `{"format":%d,"changes":[`, jsonout.FormatVersion)
	}
	var rows [][]string
	var incomplete []string
	var added, removed int
	for i, c := range work.Changes {
		object, err := v.diffOne(ctx, work, c, form)
		if err != nil {
			problems = append(problems, diag.From(err)...)
			break
		}
		switch {
		case v.JSON:
			fmt.Fprint(v.Out, strings.Repeat(",", min(i, 1)), jsonout.Inline(object))
		case form == DiffNames:
			fmt.Fprintln(v.Out, object.status())
		case form == DiffStat:
			rows, added, removed = append(rows, object.statRow()), added+object.Added, removed+object.Removed
		}
		if form == DiffPatch && object.Incomplete {
			incomplete = append(incomplete, "  "+patch.Quote(object.Path))
		}
	}
	if len(rows) > 0 {
		termtext.WriteTable(v.Out, "", rows)
		fmt.Fprintf(v.Out, "%s changed, +%d -%d\n", quantity.Count(len(rows), "file"), added, removed)
	}
	if len(incomplete) > 0 {
		problems = append(problems, diag.Errorf(sdk.CodeNotFound, "The patch is incomplete",
			"The old content of these files is not on this machine, so it says only that they differ:\n%s\n`sbx cp` fetches the sandbox's version.", strings.Join(incomplete, "\n"))...)
	}
	if v.JSON {
		fmt.Fprintf(v.Out, "],\"diagnostics\":%s}\n", jsonout.Inline(jsonout.OrEmpty(problems)))
		v.annotate(problems)
	} else if v.Out.Failure() == nil {
		v.diagnostics(problems)
	}
	return !problems.HasErrors(), nil
}

// diffOne also prints the change's patch, if that is the output.
func (v *View) diffOne(ctx context.Context, work *changes.Work, c changes.Change, form DiffForm) (fileChangeJSON, error) {
	object := newFileChange(c, work.Prefix)
	var text strings.Builder
	to := io.Discard
	switch {
	case form == DiffNames:
		return object, nil
	case form == DiffPatch && !v.JSON:
		var flush func()
		to, flush = v.patchWriter()
		defer flush()
	case c.Large():
		object.statJSON = &statJSON{Binary: true}
		return object, nil
	case form == DiffPatch:
		to = &text
	}
	written, err := work.WritePatch(ctx, to, c, v.JSON)
	object.statJSON, object.Patch = &statJSON{written.Added, written.Removed, written.Binary, written.Incomplete}, text.String()
	return object, err
}

// patchWriter passes a patch on exactly, except to a terminal.
func (v *View) patchWriter() (to io.Writer, flush func()) {
	if !v.Out.IsTerminal() {
		return v.Out, func() {}
	}
	colors, inHunk, binary := v.palette(v.Out), false, false
	lines := termtext.NewLineWriter(v.Out, func(raw []byte) string {
		line := termtext.Escape(string(raw))
		inHunk = !binary && strings.HasPrefix(line, "@@") || inHunk && !strings.HasPrefix(line, "diff ")
		binary = line == "GIT binary patch" || binary && line != ""
		switch {
		case binary || strings.HasPrefix(line, "@@"):
			return colors.Paint(termtext.Faint, line)
		case !inHunk:
			return colors.Paint(termtext.Bold, line)
		case strings.HasPrefix(line, "+"):
			return colors.Paint(termtext.Green, line)
		case strings.HasPrefix(line, "-"):
			return colors.Paint(termtext.Red, line)
		default:
			return line
		}
	})
	return lines, lines.Flush
}

// Pulled reports what a pull did, or with dryRun would do.
func (v *View) Pulled(result work.PullResult, dryRun bool) {
	objects := make([]fileChangeJSON, len(result.Pulled))
	for i, pulled := range result.Pulled {
		objects[i] = newFileChange(pulled.Change, "")
		objects[i].Outcome = pulled.Outcome
	}
	if v.JSON {
		v.emitWith(result.Warnings, struct {
			Source      string           `json:"source"`
			DryRun      bool             `json:"dry_run"`
			Changes     []fileChangeJSON `json:"changes"`
			Branches    []history.Branch `json:"branches,omitempty"`
			Diagnostics diag.List        `json:"diagnostics"`
		}{result.Source, dryRun, objects, result.Branches, jsonout.OrEmpty(result.Warnings)})
		return
	}
	notes := map[changes.Outcome]string{changes.Merged: " (merged)", changes.Present: " (already there)"}
	for _, object := range objects {
		fmt.Fprintln(v.Out, object.status()+notes[object.Outcome])
	}
	for _, b := range result.Branches {
		verb := "Made"
		if dryRun {
			verb = "Would make"
		}
		v.say("%s the branch %s in %s, with %s.\n", verb, termtext.Escape(b.Name), termtext.Escape(result.Source), quantity.Count(b.Commits, "new commit"))
	}
	switch {
	case len(result.Branches) > 0:
	case len(objects) == 0:
		fmt.Fprintln(v.Out, "Nothing to pull.")
	case dryRun:
		v.say("Would pull %s into %s.\n", quantity.Count(len(objects), "file"), termtext.Escape(result.Source))
	default:
		v.say("Pulled %s into %s.\n", quantity.Count(len(objects), "file"), termtext.Escape(result.Source))
	}
	v.diagnostics(result.Warnings)
}
