package workspace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
)

// SyncOptions adjust a [Baseline.Sync].
type SyncOptions struct {
	// Renew dates what is sent by the sandbox's clock, instead of keeping the
	// host's times. It is for a sandbox that may have built something.
	Renew bool

	// Exact fails on a file that is no longer as it was scanned.
	Exact bool

	// Notes list older versions whose content the baseline must keep.
	Notes Notes
}

// Sync brings a workspace that holds from up to to, which was scanned in dir.
// It removes only what from lists, sends only what differs, and makes no call
// if nothing does. The baseline keeps what is sent, as far as it can.
//
// A file that has changed since the scan is sent as it is now, and one that is
// gone is not sent. So Sync returns what the workspace then holds. Record
// [Interrupted] before it, and that once it succeeds.
func (b Baseline) Sync(ctx context.Context, rt sdk.Runtime, dir string, from, to Manifest, options SyncOptions) (Manifest, error) {
	work := planSync(from, to)
	files := &source{dir: dir, kept: &packWriter{dir: b.Dir}, exact: options.Exact, drift: map[string]*entry{}}
	defer files.close()
	if err := upload(ctx, rt, files, work.unlock, asOnHost()); err != nil {
		return Manifest{}, err
	}
	if err := remove(ctx, rt, work.remove); err != nil {
		return Manifest{}, fmt.Errorf("removing old files from the workspace: %w", err)
	}
	date := asOnHost()
	if options.Renew && len(work.send) > 0 {
		date = asNew(ctx, rt, work.send)
	}
	err := upload(ctx, rt, files, work.send, date)
	// A gap in the baseline costs only the old side of a diff.
	keptAll := files.kept.finish() == nil
	if err != nil {
		return Manifest{}, err
	}
	held := afterDrift(from, to, files.drift)
	if keptAll {
		_ = b.compact(slices.Concat([]Manifest{held, options.Notes.beforeSync, options.Notes.pulled}, options.Notes.beforePull)...)
	}
	return held, nil
}

// afterDrift is to, with what was sent in the place of the files that had changed.
func afterDrift(from, to Manifest, drift map[string]*entry) Manifest {
	if len(drift) == 0 {
		return to
	}
	entries := make([]entry, 0, len(to.entries))
	for _, e := range to.entries {
		switch sent, drifted := drift[e.path]; {
		case !drifted:
			entries = append(entries, e)
		case sent != nil:
			entries = append(entries, *sent)
		default:
			// The old version is still there, for the next sync to remove.
			if old := from.find(e.path); old != nil && (old.kind != kindFolder || old.unsure) {
				entries = append(entries, *old)
			}
		}
	}
	return Manifest{entries: entries}
}

// Interrupted describes a workspace at any moment of a sync. A later sync from
// it sends or removes every path that this one may have touched.
func Interrupted(from, to Manifest) Manifest {
	sent := Manifest{planSync(from, to).send}
	var entries []entry
	for before, after := range pairs(from, to) {
		var e entry
		switch {
		case after == nil:
			e = *before
		case before == nil || before.kind != kindFolder:
			e = *after
		default:
			// Whatever may be a folder, or a read-only one, is recorded as such.
			e = *before
			if after.kind == kindFolder {
				e.mode &= after.mode
			}
		}
		e.unsure = after == nil || after.unsure || sent.find(e.path) != nil
		entries = append(entries, e)
	}
	return Manifest{entries}
}

// touches reports whether a sync sends or removes a path. It leaves alone one that
// is to stay unsure, since it has no content for that.
func touches(before, after *entry) (at string, touched bool) {
	if after == nil {
		return cmp.Or(before, &entry{}).path, before != nil
	}
	return after.path, !after.unsure && (before == nil || !before.sameAs(after))
}

// syncPlan is the work of a sync, in order.
type syncPlan struct {
	unlock []entry  // read-only folders to remove from, made writable
	remove []*entry // contents before their folder
	send   []entry
}

func planSync(from, to Manifest) syncPlan {
	var work syncPlan
	unlock, send := map[string]bool{}, map[string]bool{}
	include := func(set map[string]bool, name string) {
		// Naming the parents lets an archive into those that are read-only.
		set[name] = true
		for parent := range parents(name) {
			if set[parent] {
				break
			}
			set[parent] = true
		}
	}
	for before, after := range pairs(from, to) {
		if _, touched := touches(before, after); !touched {
			continue
		}
		if after != nil {
			include(send, after.path)
		}
		// An archive replaces files and links by itself, but not folders.
		if before == nil || after != nil && (before.kind != kindFolder || after.kind == kindFolder) {
			continue
		}
		work.remove = append(work.remove, before)
		for parent := range parents(before.path) {
			if e := from.find(parent); e != nil && e.mode&0o700 != 0o700 {
				include(unlock, parent)
				include(send, parent)
			}
		}
	}
	slices.Reverse(work.remove)
	for _, e := range from.entries {
		if unlock[e.path] && e.kind == kindFolder {
			e.mode |= 0o700
			work.unlock = append(work.unlock, e)
		}
	}
	work.send = make([]entry, 0, len(send))
	for _, e := range to.entries {
		if send[e.path] {
			work.send = append(work.send, e)
		}
	}
	return work
}

func remove(ctx context.Context, rt sdk.Runtime, entries []*entry) error {
	var paths []string
	for _, e := range entries {
		replaced, err := folderReplaced(ctx, rt, e)
		if err != nil {
			return err
		}
		if !replaced {
			paths = append(paths, e.path)
		}
	}
	// Even of the longest paths, this many stay well within one message.
	const batchSize = 256
	for batch := range slices.Chunk(paths, batchSize) {
		if err := rt.Remove(ctx, sdk.RemoveRequest{Paths: batch, Mode: sdk.RemovePrune}); err != nil {
			return err
		}
	}
	return nil
}

// folderReplaced reports whether the sandbox has put a file or link of its own
// in the place of a folder that was copied in.
func folderReplaced(ctx context.Context, rt sdk.Runtime, e *entry) (bool, error) {
	if e.kind != kindFolder || e.unsure {
		return false, nil
	}
	info, err := rt.Stat(ctx, sdk.StatRequest{Path: e.path})
	switch sdk.CodeOf(err) {
	case "":
		return !info.Mode.IsDir(), nil
	case sdk.CodeNotFound, sdk.CodeInvalid, sdk.CodeDenied:
		return false, nil
	default:
		return false, err
	}
}
