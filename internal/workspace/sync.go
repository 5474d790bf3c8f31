package workspace

import (
	"context"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Sync brings a workspace that holds from up to to, which was scanned in dir.
// It removes only what from lists, sends only what differs, and makes no call
// if nothing does. Record [Interrupted] before it, and to once it succeeds.
// The baseline keeps what is sent, as far as it can.
func (b Baseline) Sync(ctx context.Context, rt sdk.Runtime, dir string, from, to Manifest) error {
	work, kept := planSync(from, to), &packWriter{dir: b.Dir}
	if err := upload(ctx, rt, dir, work.unlock, kept); err != nil {
		return err
	}
	if err := remove(ctx, rt, work.remove); err != nil {
		return fmt.Errorf("removing old files from the workspace: %w", err)
	}
	err := upload(ctx, rt, dir, work.send, kept)
	// A gap in the baseline costs only the old side of a diff.
	if kept.finish() == nil && err == nil {
		_ = b.compact(to)
	}
	return err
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
		e.unsure = after == nil || sent.find(e.path) != nil
		entries = append(entries, e)
	}
	return Manifest{entries}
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
		if after != nil && (before == nil || !before.sameAs(after)) {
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
