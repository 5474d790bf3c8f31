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

// HeldNotes go with [Pull.Held]. They keep the versions that the pull replaced.
func (p *Pull) HeldNotes() Notes {
	var replaced, renamed []entry
	for _, c := range p.Pulled {
		if c.Type() != Renamed {
			replaced = append(replaced, versionAt(c.Path(), c.before))
			continue
		}
		replaced = append(replaced, versionAt(c.OldPath(), c.before), versionAt(c.Path(), nil))
		renamed = append(renamed, versionAt(c.Path(), c.before)) // what the host's edits were merged from
	}
	notes, pulled := p.work.copy.Notes, manifestOf(slices.Clone(replaced))
	isPulled := func(at string) bool { return pulled.find(at) != nil }
	notes.beforeSync, notes.offered = notes.beforeSync.without(isPulled), notes.offered.without(isPulled)
	notes.beforePull = notes.beforePull.with(replaced).with(renamed)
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
