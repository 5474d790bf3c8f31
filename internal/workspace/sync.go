package workspace

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// SyncOptions adjust a [Baseline.Sync].
type SyncOptions struct {
	// Touch timestamps what is sent with the sandbox's clock, instead of keeping the
	// host's times. It is for a sandbox that may have built something.
	Touch bool

	// Exact fails on a file that is no longer as it was scanned.
	Exact bool

	// Keep lists older versions whose content the baseline must keep.
	Keep []Manifest
}

// Sync brings a workspace that holds from up to to, which was scanned in dir.
// It removes only what from lists, sends only what differs, and makes no call
// if nothing does. The baseline keeps what is sent, on a best-effort basis.
//
// A file that has changed since the scan is sent as it is now, and one that is
// gone is not sent. So Sync returns what the workspace then holds. Record
// [Interrupted] before the call, and the result after it.
func (b Baseline) Sync(ctx context.Context, rt sdk.Runtime, dir string, from, to Manifest, options SyncOptions) (Manifest, error) {
	work := planSync(from, to)
	files := &source{dir: dir, baseline: &packWriter{dir: b.Dir}, exact: options.Exact, changed: map[string]*Entry{}}
	defer files.close()
	if err := upload(ctx, rt, files, work.unlock, hostTimes()); err != nil {
		return Manifest{}, err
	}
	if err := remove(ctx, rt, work.remove); err != nil {
		return Manifest{}, fmt.Errorf("removing old files from the workspace: %w", err)
	}
	date := hostTimes()
	if options.Touch && len(work.send) > 0 {
		date = sandboxTimes(ctx, rt, work.send)
	}
	err := upload(ctx, rt, files, work.send, date)
	// A gap in the baseline costs only the old side of a diff.
	keptAll := files.baseline.finish() == nil
	if err != nil {
		return Manifest{}, err
	}
	held := withChanged(from, to, files.changed)
	if keptAll {
		_ = b.compact(append([]Manifest{held}, options.Keep...)...)
	}
	return held, nil
}

// withChanged is to, with each file that changed after the scan replaced by what was sent.
func withChanged(from, to Manifest, changed map[string]*Entry) Manifest {
	if len(changed) == 0 {
		return to
	}
	entries := make([]Entry, 0, len(to.Entries))
	for _, e := range to.Entries {
		switch sent, wasChanged := changed[e.Path]; {
		case !wasChanged:
			entries = append(entries, e)
		case sent != nil:
			entries = append(entries, *sent)
		default:
			// The old version is still there, for the next sync to remove.
			if old := from.Find(e.Path); old != nil && (old.Kind != KindFolder || old.Unsure) {
				entries = append(entries, *old)
			}
		}
	}
	return Manifest{Entries: entries}
}

// Interrupted describes a workspace at any moment of a sync. A later sync from
// it sends or removes every path that this one may have touched.
func Interrupted(from, to Manifest) Manifest {
	sent := planSync(from, to).send
	entries := make([]Entry, 0, max(len(from.Entries), len(to.Entries)))
	for before, after := range Pairs(from, to) {
		var e Entry
		switch {
		case after == nil:
			e = *before
		case before == nil || before.Kind != KindFolder:
			e = *after
		default:
			// Whatever may be a folder, or a read-only one, is recorded as such.
			e = *before
			if after.Kind == KindFolder {
				e.Mode &= after.Mode
			}
		}
		if e.Unsure = after == nil || after.Unsure; len(sent) > 0 && sent[0] == after {
			e.Unsure, sent = true, sent[1:]
		}
		entries = append(entries, e)
	}
	return Manifest{entries}
}

// Touches reports whether a sync sends or removes a path. It leaves alone one that
// is to stay unsure, since it has no content for that.
func Touches(before, after *Entry) (at string, touched bool) {
	if after == nil {
		return cmp.Or(before, &Entry{}).Path, before != nil
	}
	return after.Path, !after.Unsure && (before == nil || !before.sameAs(after))
}

// SyncCost estimates the work of a sync, as the bytes that take as long to send.
func SyncCost(from, to Manifest) (cost int64) {
	const ofEntry = 32 << 10
	for before, after := range Pairs(from, to) {
		if _, touched := Touches(before, after); touched {
			cost += ofEntry
			if after != nil {
				cost += after.Size
			}
		}
	}
	return cost
}

// syncPlan is the work of a sync, in order.
type syncPlan struct {
	unlock []*Entry // read-only folders to remove from, made writable
	remove []*Entry // contents before their folder
	send   []*Entry
}

func planSync(from, to Manifest) syncPlan {
	var work syncPlan
	unlock, send := map[string]bool{}, map[string]bool{} // folders
	includeParents := func(set map[string]bool, name string) {
		// Naming the parents lets an archive into those that are read-only.
		for parent := range Parents(name) {
			if set[parent] {
				break
			}
			set[parent] = true
		}
	}
	for before, after := range Pairs(from, to) {
		if _, touched := Touches(before, after); !touched {
			continue
		}
		if after != nil {
			includeParents(send, after.Path)
		}
		// An archive replaces files and links by itself, but not folders.
		if before == nil || after != nil && (before.Kind != KindFolder || after.Kind == KindFolder) {
			continue
		}
		work.remove = append(work.remove, before)
		for parent := range Parents(before.Path) {
			if e := from.Find(parent); e != nil && e.Mode&0o700 != 0o700 {
				includeParents(unlock, parent+"/")
				includeParents(send, parent+"/")
			}
		}
	}
	slices.Reverse(work.remove)
	for before, after := range Pairs(from, to) {
		if before != nil && before.Kind == KindFolder && unlock[before.Path] {
			writable := *before
			writable.Mode |= 0o700
			work.unlock = append(work.unlock, &writable)
		}
		if _, touched := Touches(before, after); after != nil && (touched || send[after.Path]) {
			work.send = append(work.send, after)
		}
	}
	return work
}

func remove(ctx context.Context, rt sdk.Runtime, entries []*Entry) error {
	var paths []string
	for _, e := range entries {
		replaced, err := folderReplaced(ctx, rt, e)
		if err != nil {
			return err
		}
		if !replaced {
			paths = append(paths, e.Path)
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
// in place of a folder that was copied in.
func folderReplaced(ctx context.Context, rt sdk.Runtime, e *Entry) (bool, error) {
	if e.Kind != KindFolder || e.Unsure {
		return false, nil
	}
	info, err := rt.Stat(ctx, sdk.StatRequest{Path: e.Path})
	switch sdk.CodeOf(err) {
	case "":
		return !info.Mode.IsDir(), nil
	case sdk.CodeNotFound, sdk.CodeInvalid, sdk.CodeDenied:
		return false, nil
	default:
		return false, err
	}
}

// upload streams entries into the workspace as one archive.
func upload(ctx context.Context, rt sdk.Runtime, files *source, entries []*Entry, date timestamper) error {
	if len(entries) == 0 {
		return nil
	}
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(ctx, writer, files, entries, date)
		writer.CloseWithError(err)
		packed <- err
	}()
	err := rt.Upload(ctx, sdk.UploadRequest{Dir: ".", Archive: reader})
	_ = reader.Close()

	// An error on this side reaches the sandbox only as a truncated archive.
	if packErr := <-packed; packErr != nil && (err == nil || !errors.Is(packErr, io.ErrClosedPipe)) {
		err = packErr
	}
	if err != nil {
		return fmt.Errorf("copying files into the workspace: %w", err)
	}
	return nil
}

func pack(ctx context.Context, w io.Writer, files *source, entries []*Entry, date timestamper) error {
	buffered := bufio.NewWriterSize(w, 2*bufferSize)
	archive := tar.NewWriter(buffered)
	begin := func(e *Entry) (io.Writer, error) { return archive, archive.WriteHeader(headerOf(e, date(e))) }
	for _, e := range entries {
		var err error
		if e.Kind == KindFile {
			err = files.copy(ctx, begin, e)
		} else {
			_, err = begin(e)
		}
		if err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func headerOf(e *Entry, modTime time.Time) *tar.Header {
	header := &tar.Header{Name: e.Path, Mode: int64(e.Mode), ModTime: modTime, Format: tar.FormatPAX}
	switch e.Kind {
	case KindFile:
		header.Typeflag, header.Size = tar.TypeReg, e.Size
	case KindLink:
		header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, e.Target, 0o777
	case KindFolder:
		header.Typeflag, header.Name = tar.TypeDir, e.Path+"/"
	case KindAbsent: // no scan gives it
	}
	return header
}

// Survey lists folders and hashes files in a sandbox, in one call.
func Survey(ctx context.Context, rt sdk.Runtime, req sdk.SurveyRequest) (sdk.Survey, error) {
	surveyor, ok := rt.(sdk.Surveyor)
	if !ok {
		return sdk.Survey{}, sdk.Errorf(sdk.CodeUnsupported, "this runtime cannot list a workspace")
	}
	return surveyor.Survey(ctx, req)
}
