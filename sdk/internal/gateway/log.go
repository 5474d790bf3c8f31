package gateway

import (
	"cmp"
	"container/list"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/proxy"
)

const (
	// maxEntries bounds allowed and refused entries separately, so that a flood of one
	// does not push out the other.
	maxEntries = 1000

	// savePause bounds how often a sandbox can make this side write to its disk.
	savePause = time.Second
)

// Log is what a sandbox has asked its gateways for, under any rules.
type Log struct {
	Entries []Entry `json:"entries"` // newest last
	Dropped int     `json:"dropped"` // how many entries the bound has pushed out
}

// Entry is the requests for one target that had the same outcome.
type Entry struct {
	Kind   proxy.Kind `json:"kind"`
	Target string     `json:"target"`
	Addr   netip.Addr `json:"addr,omitzero"` // the last that is known

	// These are as in [hostrule.Refusal]. Reason is empty if it was allowed.
	Reason string   `json:"reason,omitempty"`
	Add    []string `json:"add,omitempty"`
	ByRule bool     `json:"by_rule,omitempty"`

	Time  time.Time `json:"time"` // of the last
	Count int       `json:"count"`

	// Most lookups are two queries, for IPv4 and for IPv6. The latter are counted apart, and
	// [Folder.Log] gives the greater number as Count.
	IPv6Count int `json:"ipv6_count,omitempty"`
}

// Refused reports the outcome at the time.
func (e Entry) Refused() bool { return e.Reason != "" }

// Verdict is what some rules make of an entry.
type Verdict struct {
	// Outdated says that they would decide otherwise than it was decided.
	Outdated bool

	// Reason and Add are for an entry that was refused. Add is empty if it is outdated.
	Reason string
	Add    []string

	// Cover is the allow rules that let it through, if any do.
	Cover []string
}

// Judge decides an entry again, so that advice is never that of earlier rules.
func (e Entry) Judge(rules hostrule.List) Verdict {
	verdict := Verdict{Reason: e.Reason}
	if e.Refused() && !e.ByRule {
		return Verdict{Reason: e.Reason, Add: e.Add, Cover: e.Add}
	}
	var now *hostrule.Refusal
	if e.Kind == proxy.Lookup {
		name, err := hostrule.ParseName(e.Target)
		if err != nil {
			return verdict
		}
		now, verdict.Cover = rules.CheckLookup(name), []string{name.String()}
	} else {
		target, err := hostrule.ParseTarget(e.Target, 0)
		if err != nil {
			return verdict
		}
		now, verdict.Cover = rules.CheckResolved(target, e.Addr), hostrule.Cover(target, e.Addr)
	}
	verdict.Outdated = e.Refused() != (now != nil)
	if now != nil && e.Refused() {
		verdict.Reason, verdict.Add = now.Reason, now.Add
	}
	if now != nil && len(now.Add) == 0 {
		verdict.Cover = nil // a deny rule wins
	}
	return verdict
}

// Log returns the log as it was last saved. See [Folder.Flush].
func (f Folder) Log() (Log, error) {
	var log Log
	if err := f.read(logFile, &log); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Log{}, err
	}
	for i, e := range log.Entries {
		log.Entries[i].Count = max(e.Count, e.IPv6Count)
	}
	var refusals []Entry
	if err := f.read(refusalsFile, &refusals); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Log{}, err
	}
	for i := range refusals {
		refusals[i].Kind = proxy.Connection
	}
	log.Entries = append(refusals, log.Entries...)
	return log, nil
}

// HasLog reports whether a gateway has logged anything.
func (f Folder) HasLog() bool {
	_, err := os.Stat(f.path(logFile))
	return err == nil
}

// logWriter is the running gateway's side of [Folder.Log]. No client waits for its disk.
type logWriter struct {
	folder Folder

	mu               sync.Mutex
	allowed, refused list.List // of Entry, newest last
	index            map[entryKey]*list.Element
	dropped          int
	unsaved          bool

	saving sync.Mutex
}

// entryKey has no reason for a refusal by the rules, since that changes with them.
type entryKey struct {
	kind           proxy.Kind
	target, reason string
	byRule         bool
}

func (e Entry) key() entryKey {
	if e.ByRule {
		e.Reason = ""
	}
	return entryKey{e.Kind, e.Target, e.Reason, e.ByRule}
}

func openLog(folder Folder) *logWriter {
	var saved Log
	if folder.read(logFile, &saved) != nil {
		saved = Log{} // a damaged log starts anew
	}
	w := &logWriter{folder: folder, index: map[entryKey]*list.Element{}, dropped: saved.Dropped}
	for _, entry := range saved.Entries {
		w.merge(entry)
	}
	return w
}

func (w *logWriter) add(event proxy.Entry) {
	entry := Entry{Kind: event.Kind, Target: event.Target, Addr: event.Addr, Count: 1}
	if event.IPv6 {
		entry.Count, entry.IPv6Count = 0, 1
	}
	if refusal := event.Refusal; refusal != nil {
		entry.Reason, entry.Add, entry.ByRule = refusal.Reason, refusal.Add, refusal.ByRule
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	entry.Time = time.Now()
	w.merge(entry)
	if !w.unsaved {
		w.unsaved = true
		time.AfterFunc(savePause, w.save)
	}
}

func (w *logWriter) merge(entry Entry) {
	entries := &w.allowed
	if entry.Refused() {
		entries = &w.refused
	}
	if earlier := w.index[entry.key()]; earlier != nil {
		before := entryOf(earlier)
		entry.Count, entry.Addr = entry.Count+before.Count, cmp.Or(entry.Addr, before.Addr)
		entry.IPv6Count += before.IPv6Count
		entries.Remove(earlier)
	} else if entries.Len() == maxEntries {
		delete(w.index, entryOf(entries.Front()).key())
		entries.Remove(entries.Front())
		w.dropped++
	}
	w.index[entry.key()] = entries.PushBack(entry)
}

func entryOf(element *list.Element) Entry {
	entry, _ := element.Value.(Entry)
	return entry
}

// save returns once all that was added before it is in the file.
func (w *logWriter) save() {
	w.saving.Lock()
	defer w.saving.Unlock()
	if log, changed := w.takeUnsaved(); changed {
		slices.SortStableFunc(log.Entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
		_ = w.folder.write(logFile, log) // on a full disk, the next entry tries again
	}
}

func (w *logWriter) takeUnsaved() (log Log, changed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.unsaved {
		return Log{}, false
	}
	w.unsaved, log.Dropped = false, w.dropped
	for _, entries := range []*list.List{&w.allowed, &w.refused} {
		for element := entries.Front(); element != nil; element = element.Next() {
			log.Entries = append(log.Entries, entryOf(element))
		}
	}
	return log, true
}
