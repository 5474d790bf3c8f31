package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/internal/quantity"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

func (e *Engine) savedWork() recovery.Store {
	return recovery.Store{Dir: filepath.Join(e.home, "saved"), Limit: recovery.MaxTotalSize}
}

// saveWork is the one place that decides what is saved before a sandbox is removed,
// or if there is a sync, overwritten. Call it at the last moment, with the instance's
// lock. After an error the change must not go on. It reports whether there was work.
func (s *Sandbox) saveWork(ctx context.Context, reason recovery.Reason, sync *overwrite) (found bool, _ error) {
	if s.project.options.Discard || !hasWork(s.record) {
		return false, nil
	}
	r, err := s.rescue(ctx, reason, sync)
	if sdk.CodeOf(err) == sdk.CodeUnavailable {
		// A destroy goes on regardless, and must not lose work to a plugin that crashed once.
		r, err = s.rescue(ctx, reason, sync)
	}
	if sdk.CodeOf(err) == sdk.CodeUnavailable && reason == recovery.Destroy && s.stopForReading(ctx) {
		r, err = s.rescue(ctx, reason, sync)
	}
	switch name := s.name(); {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case sdk.CodeOf(err) == sdk.CodeDied: // its backend no longer has the files
		return false, nil
	case err == nil && len(r.unsaved) == 0:
		return r.saved, nil
	case reason == recovery.Destroy:
		// A destroy must not leave a sandbox behind in CI.
		s.project.notice("%s: could not save %s.", name, r.explain(err))
		return false, nil
	default:
		remedy := "Fetch or remove those with `sbx pull`, `sbx cp` or `sbx fs rm`"
		if sdk.CodeOf(err) == sdk.CodeUnavailable {
			remedy = "Try again once it answers"
		}
		problems := diag.Errorf(codeConflict, "The work in "+name+" cannot be saved",
			"sbx could not save %s, so the sandbox keeps its files. %s, or give them up with --discard.", r.explain(err), remedy)
		problems[0].Address = s.address()
		return true, problems
	}
}

func (s *Sandbox) rescue(ctx context.Context, reason recovery.Reason, sync *overwrite) (*rescue, error) {
	r := &rescue{Sandbox: s, reason: reason}
	return r, s.readLocked(ctx, func(runtime sdk.Runtime) error {
		w, err := s.findWork(ctx, runtime, sync)
		if err != nil {
			return err
		}
		defer w.close() //nolint:errcheck // they are only temporary files
		if sync != nil {
			sync.notes = w.files.SyncNotes()
		}
		return r.save(ctx, w)
	})
}

// stopForReading ends a guest that does not answer, if the files can be read without it.
func (s *Sandbox) stopForReading(ctx context.Context) bool {
	host, err := s.backend.host(ctx)
	if err == nil && host.Require(sdk.CapStop, sdk.CapStoppedFiles) == nil {
		_, err = s.backend.Stop(pluginhost.WithoutRetries(ctx), s.ref)
		return err == nil
	}
	return false
}

// name is what messages call the sandbox, which may have had no record.
func (s *Sandbox) name() string { return cmp.Or(s.address(), "sandbox "+s.record.ID) }

func (s *Sandbox) address() string {
	if s.record.Address.Block == "" {
		return ""
	}
	return s.record.Address.String()
}

// rescue saves one sandbox's work.
type rescue struct {
	*Sandbox
	reason recovery.Reason

	saved   bool
	tried   []string // what it was saving, if that failed
	unsaved []string // what it had to leave out, and why
}

func (r *rescue) explain(err error) string {
	parts := r.unsaved
	if err != nil && !errors.Is(err, errIncomplete) {
		parts = append(parts, fmt.Sprintf("%s (%v)", cmp.Or(someOf(r.tried), "its work"), err))
	}
	return strings.Join(parts, ", or ")
}

var errIncomplete = errors.New("some of the work cannot be saved")

// leaveOut notes what cannot be saved, after which only a destroy saves the rest.
func (r *rescue) leaveOut(what []string, why string) error {
	if len(what) == 0 {
		return nil
	}
	if r.unsaved = append(r.unsaved, someOf(what)+why); r.reason != recovery.Destroy {
		return errIncomplete
	}
	return nil
}

func (r *rescue) save(ctx context.Context, w *work) error {
	summary := w.summary()
	if err := r.leaveOut(w.unreadable, ""); err != nil {
		return err
	}
	if err := r.leaveOut(w.files.Unread, cannotRead); err != nil || len(summary.Files)+summary.Commits == 0 {
		return err
	}
	r.tried, w.files.Unread = slices.Concat(summary.Files, commitsOn(summary.Refs)), nil
	if err := r.track(ctx, w.files, w.repositories[0]); err != nil {
		return err
	}
	if err := r.leaveOut(w.files.Fit(recovery.MaxWorkSize), overLimit()); err != nil {
		return err
	}
	store := r.project.engine.savedWork()
	entry, repeated := store.Touch(w.id(r.record.ID))
	if !repeated && len(w.files.Changes)+summary.Commits > 0 {
		var evicted []recovery.Entry
		var err error
		entry, evicted, err = store.Add(ctx, func(to recovery.Writer) (recovery.Entry, error) { return r.write(ctx, w, to) })
		for _, e := range evicted {
			r.project.notice("Removed the saved work %s of %s to make room.", e.ID, e.Sandbox())
		}
		if err != nil {
			return err
		}
	}
	r.saved = entry.ID != ""
	if _, told := r.project.engine.announced.LoadOrStore(entry.ID, true); r.saved && !told {
		r.project.notice("%s: saved %s. To bring that back: %s", r.name(), amount(entry.Files, entry.Commits()), wayBack(ctx, entry))
	}
	return nil
}

func commitsOn(refs []string) []string {
	if len(refs) == 0 {
		return nil
	}
	return []string{"the commits on " + someOf(refs)}
}

const cannotRead = " (unreadable, or changing)"

func overLimit() string {
	return " (the work is over " + units.BytesSize(recovery.MaxWorkSize) + ")"
}

func (r *rescue) write(ctx context.Context, w *work, to recovery.Writer) (recovery.Entry, error) {
	if err := w.files.Save(ctx, to); err != nil {
		return recovery.Entry{}, err
	}
	if err := r.leaveOut(w.files.Unread, cannotRead); err != nil {
		return recovery.Entry{}, err
	}
	inside := w.files.Copy()
	entry := recovery.Entry{
		Reason: r.reason, SandboxID: r.record.ID, Address: r.address(), Instance: r.record.Key, Folder: r.record.Folder,
		Source: inside.Source, Prefix: w.files.Prefix, Exclude: inside.Exclude, Skip: inside.Skip, Origin: r.origin(inside.Notes).Dir,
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
			err = commits.Save(ctx, limited)
			if left = limited.Left; left < 0 {
				err, commits.Tips, commits.Count = r.leaveOut(commitsOn(commits.Names()), overLimit()), nil, 0
			}
			if err != nil {
				return entry, cmp.Or(limited.Err, err)
			}
		} else if i > 0 {
			continue
		}
		entry.Repositories = append(entry.Repositories, commits.Summary)
	}
	entry.ID = w.id(r.record.ID) // of what was read, which may be newer than what was found
	return entry, nil
}

func packName(repository int) string { return "commits/" + strconv.Itoa(repository) + ".pack" }

// wayBack is the command that brings all of an entry back.
func wayBack(ctx context.Context, entry recovery.Entry) string {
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
