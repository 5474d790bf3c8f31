package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/internal/quantity"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

// Call these at the last moment before the change, with the instance's lock. After
// an error the change must not go on.

// SaveAll saves a sandbox's work before it is removed, and reports whether there was any.
func SaveAll(ctx context.Context, box *sandbox.Sandbox, reason recovery.Reason) (saved bool, _ error) {
	s, err := save(ctx, box, reason, nil)
	return s.saved, err
}

// SaveOverwritten saves the work that a sync would overwrite or remove. It returns the
// notes that the sandbox has from then on.
func SaveOverwritten(ctx context.Context, box *sandbox.Sandbox, pending Sync) (changes.Notes, error) {
	s, err := save(ctx, box, recovery.Sync, &pending)
	if s.syncNotes == nil {
		return pending.From.Notes.Discarding(pending.From.Manifest, pending.To.Manifest), err
	}
	return *s.syncNotes, err
}

// saver is one attempt at saving a sandbox's work.
type saver struct {
	box    *sandbox.Sandbox
	reason recovery.Reason

	saved     bool
	syncNotes *changes.Notes
	tried     []string // what it was saving, if that failed
	unsaved   []string // what it had to leave out, and why
}

// save is the one place that decides what is saved, and whether a failure stops the change.
func save(ctx context.Context, box *sandbox.Sandbox, reason recovery.Reason, pending *Sync) (s saver, _ error) {
	if box.Project.Options.Discard || !Possible(box.Record) {
		return s, nil
	}
	attempt := func() error {
		s = saver{box: box, reason: reason}
		return box.Peek(ctx, sandbox.StartLocked, func(runtime sdk.Runtime) error { return s.findAndSave(ctx, runtime, pending) })
	}
	err := attempt()
	if sdk.CodeOf(err) == sdk.CodeUnavailable {
		// A destroy goes on after a failure, so one crash of the plugin or of git must not be final.
		err = attempt()
	}
	if sdk.CodeOf(err) == sdk.CodeUnavailable && reason == recovery.Destroy && stopForReading(ctx, box) {
		err = attempt()
	}
	switch {
	case ctx.Err() != nil:
		return s, ctx.Err()
	case err == nil && len(s.unsaved) == 0:
		return s, nil
	case sdk.CodeOf(err) == sdk.CodeDied: // its backend no longer has the files
		return s, nil
	case reason == recovery.Destroy:
		// A destroy must not leave a sandbox behind in CI.
		box.Project.Notice("%s: could not save %s.", nameOf(box), s.explain(err))
		return saver{}, nil
	default:
		remedy := "Fetch or remove those with `sbx pull`, `sbx cp` or `sbx fs rm`"
		if sdk.CodeOf(err) == sdk.CodeUnavailable {
			remedy = "Try again once it answers"
		}
		problems := diag.Errorf(diag.CodeConflict, "The work in "+nameOf(box)+" cannot be saved",
			"sbx could not save %s, so the sandbox keeps its files. %s, or give them up with --discard.", s.explain(err), remedy)
		problems[0].Address = addressOf(box)
		return s, problems
	}
}

// stopForReading stops a sandbox whose guest does not answer, if the files can be read without it.
func stopForReading(ctx context.Context, box *sandbox.Sandbox) bool {
	return box.Backend.Require(ctx, sdk.CapStop, sdk.CapStoppedFiles) == nil && box.Stop(pluginhost.WithoutRetries(ctx)) == nil
}

func (s *saver) findAndSave(ctx context.Context, runtime sdk.Runtime, pending *Sync) error {
	w, err := find(ctx, s.box, runtime, pending)
	if err != nil {
		return err
	}
	defer w.close() //nolint:errcheck // they are only temporary files
	if pending != nil {
		s.syncNotes = new(w.files.SyncNotes())
	}
	return s.store(ctx, runtime, w)
}

func (s *saver) explain(err error) string {
	parts := s.unsaved
	if err != nil && !errors.Is(err, errIncomplete) {
		parts = append(parts, fmt.Sprintf("%s (%v)", cmp.Or(diag.SomeOf(s.tried), "its work"), err))
	}
	return strings.Join(parts, ", or ")
}

var errIncomplete = errors.New("some of the work cannot be saved")

// leaveOut notes what cannot be saved. That is an error, except for a destroy, which
// goes on and so must save the rest.
func (s *saver) leaveOut(what []string, why string) error {
	if len(what) == 0 {
		return nil
	}
	if s.unsaved = append(s.unsaved, diag.SomeOf(what)+why); s.reason != recovery.Destroy {
		return errIncomplete
	}
	return nil
}

func (s *saver) store(ctx context.Context, runtime sdk.Runtime, w *found) error {
	summary := w.summary()
	if err := s.leaveOut(w.unreadable, ""); err != nil {
		return err
	}
	if err := s.leaveOut(w.files.Unread, cannotRead); err != nil || len(summary.Files)+summary.Commits == 0 {
		return err
	}
	s.tried, w.files.Unread = slices.Concat(summary.Files, commitsOn(summary.Refs)), nil
	if err := track(ctx, s.box, w.files, w.repositories[0]); err != nil {
		return err
	}
	if err := s.leaveOut(w.files.Fit(recovery.MaxWorkSize), overLimit()); err != nil {
		return err
	}
	store := s.box.Project.Engine.SavedWork()
	entry, repeated := store.Touch(w.id(s.box.Record.ID))
	if !repeated && len(w.files.Changes)+summary.Commits > 0 {
		var evicted []recovery.Entry
		var err error
		entry, evicted, err = store.Add(ctx, func(to recovery.Writer) (recovery.Entry, error) { return s.write(ctx, runtime, w, to) })
		for _, e := range evicted {
			s.box.Project.Notice("Removed the saved work %s of %s to make room.", e.ID, e.Sandbox())
		}
		if err != nil {
			return err
		}
	}
	if s.saved = entry.ID != ""; s.saved {
		s.box.Project.NoticeOnce(entry.ID, "%s: saved %s. To bring that back: %s", nameOf(s.box), amount(entry.Files, entry.Commits()), recoverCommand(ctx, entry))
	}
	return nil
}

func commitsOn(refs []string) []string {
	if len(refs) == 0 {
		return nil
	}
	return []string{"the commits on " + diag.SomeOf(refs)}
}

const cannotRead = " (unreadable, or changing)"

func overLimit() string {
	return " (the work is over " + units.BytesSize(recovery.MaxWorkSize) + ")"
}

func (s *saver) write(ctx context.Context, runtime sdk.Runtime, w *found, to recovery.Writer) (recovery.Entry, error) {
	if err := w.files.Save(ctx, to); err != nil {
		return recovery.Entry{}, err
	}
	if err := s.leaveOut(w.files.Unread, cannotRead); err != nil {
		return recovery.Entry{}, err
	}
	inside := w.files.Copy()
	entry := recovery.Entry{
		Reason: s.reason, SandboxID: s.box.Record.ID, Address: addressOf(s.box), Instance: s.box.Record.Key, Folder: s.box.Record.Folder,
		Source: inside.Source, Prefix: w.files.Prefix, Exclude: inside.Exclude, Skip: inside.Skip, Origin: originOf(s.box, inside.Notes).Dir,
		Files: len(w.files.Changes),
	}
	left := recovery.MaxWorkSize - w.files.Size()
	for i, commits := range w.repositories {
		if commits.Count > 0 {
			pack, err := to.Create(packName(len(entry.Repositories)))
			if err != nil {
				return entry, err
			}
			limited := &bounded.Writer{To: pack, Left: left}
			err = commits.Save(ctx, runtime, limited)
			if left = limited.Left; left < 0 || errors.Is(err, history.ErrTooLarge) {
				err, commits.Tips, commits.Count, commits.LFS = s.leaveOut(commitsOn(commits.Names()), overLimit()), nil, 0, nil
			}
			if err != nil {
				return entry, cmp.Or(limited.Err, err)
			}
		} else if i > 0 {
			continue
		}
		entry.Repositories = append(entry.Repositories, commits.Summary)
	}
	entry.ID = w.id(s.box.Record.ID) // of what was read, which may be newer than what was found
	return entry, nil
}

func packName(repository int) string { return "commits/" + strconv.Itoa(repository) + ".pack" }

// recoverCommand is the command that brings all of an entry back.
func recoverCommand(ctx context.Context, entry recovery.Entry) string {
	command, name := "sbx recover pull "+entry.ID, "recovered-"+entry.ID
	hasCommits := entry.Commits() > 0
	if entry.Source == "" || hasCommits && history.CheckBranch(ctx, entry.Source, name) != nil {
		command += " --to " + name
	}
	if hasCommits {
		command += " --branch " + name
	}
	return command
}

// amount says how much work there is.
func amount(files, commits int) string {
	switch {
	case commits == 0:
		return quantity.Count(files, "file")
	case files == 0:
		return quantity.Count(commits, "commit")
	default:
		return quantity.Count(files, "file") + " and " + quantity.Count(commits, "commit")
	}
}
