package workspace

import (
	"maps"
	"os"
	"slices"
)

// Held is what the sandbox counts as having received once the pull is applied:
// its own version of each file that was pulled.
func (p *Pull) Held() Manifest {
	entries := map[string]entry{}
	for _, e := range p.work.versions.Held.entries {
		entries[e.path] = e
	}
	gone := map[string]bool{}
	for _, c := range p.Pulled {
		if c.before != nil {
			delete(entries, c.before.path)
			for parent := range parents(c.before.path) {
				gone[parent] = p.work.found.find(parent) == nil
			}
		}
	}
	for _, c := range p.Pulled {
		if c.after == nil {
			continue
		}
		entries[c.after.path] = p.withHostMode(*c.after)
		for parent := range parents(c.after.path) {
			if entries[parent].kind != kindFolder {
				entries[parent] = p.withHostMode(entry{path: parent, kind: kindFolder, mode: 0o755})
			}
		}
	}
	// A folder that the sandbox removed stays listed only for what is left in it.
	for at, e := range entries {
		if e.kind != kindFolder {
			for parent := range parents(at) {
				delete(gone, parent)
			}
		}
	}
	kept := slices.DeleteFunc(slices.Collect(maps.Values(entries)), func(e entry) bool {
		return atOrBelow(e.path, func(at string) bool { return gone[at] || at != e.path && entries[at].kind != kindFolder })
	})
	sortEntries(kept)
	return Manifest{entries: kept}
}

// HeldNotes go with [Pull.Held].
func (p *Pull) HeldNotes() Notes {
	changes, paths := make([]Change, len(p.Pulled)), map[string]bool{}
	for i, c := range p.Pulled {
		changes[i], paths[c.Path()], paths[c.OldPath()] = c.Change, true, true
	}
	notes, isPulled := p.work.copy.Notes.withPulls(changes), func(at string) bool { return paths[at] }
	notes.beforeSync, notes.offered = notes.beforeSync.without(isPulled), notes.offered.without(isPulled)
	return notes
}

// withHostMode spares the next sync a difference that is only the umask's.
func (p *Pull) withHostMode(e entry) entry {
	if info, err := p.root.Lstat(e.path); err == nil && e.kind != kindLink && info.Mode()&0o100 == e.mode&0o100 {
		e.mode = info.Mode().Perm()
	}
	return e
}

// KeepContents adds the sandbox's versions to the baseline, for later merges.
func (p *Pull) KeepContents() error {
	v := p.work.versions
	return v.Baseline.add(func(yield func([]byte) bool) {
		for _, c := range p.Pulled {
			if !isFile(c.after) || c.after.size > maxBaselineFile {
				continue
			}
			if content, err := os.ReadFile(v.file(c.after.digest)); err == nil && !yield(content) {
				return
			}
		}
	})
}
