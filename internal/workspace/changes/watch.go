package changes

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Event is a change between two scans of a workspace.
type Event struct {
	Change
	Time  time.Time
	Patch string // empty unless asked for, and if the file is large or gone again
}

// WatchOptions say what a watch reports, and to whom.
type WatchOptions struct {
	Patches bool
	UTF8    bool // patches must be valid UTF-8

	Begun  func()               // every change from now on is reported
	Unread func(paths []string) // these have become unreadable
	Event  func(Event) error
}

// A watch pauses for several times as long as a scan took, so that it costs a
// sandbox little whatever the size of its workspace.
const (
	minPause    = 200 * time.Millisecond
	pauseFactor = 4
)

// Watch reports changes until ctx ends, or there is an error.
func (c Copy) Watch(ctx context.Context, options WatchOptions) error {
	w := watcher{WatchOptions: options}
	var err error
	if w.contents, err = c.openContents(ctx); err != nil {
		return err
	}
	defer w.contents.close() //nolint:errcheck // they are only temporary files
	var unread []string
	for known, first := c.Held, true; ; first = false {
		began := time.Now()
		s := scanner{Copy: c, known: known, polling: true}
		found, err := s.scan(ctx)
		if err != nil {
			return err
		}
		w.prefix = s.prefix
		pause := max(minPause, pauseFactor*time.Since(began))
		// What fails only once was most likely being removed.
		if paths := w.newlyUnreadable(s.unread, unread); len(paths) > 0 {
			w.Unread(paths)
		}
		if first {
			err = w.begin(ctx, known, found)
		} else {
			err = w.report(ctx, known, found)
		}
		if err != nil {
			return err
		}
		known, unread = found, s.unread
		if err := sdk.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

type watcher struct {
	WatchOptions
	prefix   string
	contents *contentStore
	warned   []string
}

func (w *watcher) newlyUnreadable(now, before []string) (paths []string) {
	for _, at := range now {
		if _, again := slices.BinarySearch(before, at); again && !slices.Contains(w.warned, at) {
			paths = append(paths, at)
		}
	}
	w.warned = append(w.warned, paths...)
	return paths
}

// begin keeps the contents that only the sandbox has, for the first patches.
func (w *watcher) begin(ctx context.Context, held, found workspace.Manifest) error {
	for i := range found.Entries {
		found.Entries[i].Unsure = false
	}
	changes := changesBetween(held, found)
	for _, at := range w.contents.Managed { // no baseline has these
		changes = append(changes, Change{after: found.Find(at)})
	}
	for _, c := range changes {
		if w.Patches && !c.Large() {
			if err := w.contents.fetch(ctx, c.after); err != nil && !isUnreadable(err) {
				return err
			}
		}
	}
	w.Begun()
	return nil
}

func (w *watcher) report(ctx context.Context, known, found workspace.Manifest) error {
	changes := changesBetween(known, found)
	for _, c := range changes {
		event := Event{Change: c, Time: time.Now()}
		if w.Patches && !c.Large() {
			var text strings.Builder
			if _, err := w.contents.writePatch(ctx, &text, c, w.prefix, w.UTF8); err != nil && !isUnreadable(err) {
				return err
			}
			event.Patch = text.String()
		}
		if err := w.Event(event); err != nil {
			return err
		}
	}
	if w.Patches && len(changes) > 0 {
		return w.contents.keepOnly(found)
	}
	return nil
}
