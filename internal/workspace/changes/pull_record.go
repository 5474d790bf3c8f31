package changes

import (
	"maps"
	"os"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// Held is what the sandbox counts as having received once the pull is applied:
// its own version of each file that was pulled.
func (p *Pull) Held() workspace.Manifest {
	entries := map[string]workspace.Entry{}
	for _, e := range p.work.contents.Held.Entries {
		entries[e.Path] = e
	}
	gone := map[string]bool{}
	for _, c := range p.Pulled {
		if c.before != nil {
			delete(entries, c.before.Path)
			for parent := range workspace.Parents(c.before.Path) {
				gone[parent] = p.work.found.Find(parent) == nil
			}
		}
	}
	for _, c := range p.Pulled {
		if c.after == nil {
			continue
		}
		entries[c.after.Path] = p.withHostMode(*c.after)
		for parent := range workspace.Parents(c.after.Path) {
			if entries[parent].Kind != workspace.KindFolder {
				entries[parent] = p.withHostMode(workspace.Entry{Path: parent, Kind: workspace.KindFolder, Mode: 0o755})
			}
		}
	}
	// A folder that the sandbox removed stays listed only for what is left in it.
	for at, e := range entries {
		if e.Kind != workspace.KindFolder {
			for parent := range workspace.Parents(at) {
				delete(gone, parent)
			}
		}
	}
	kept := slices.DeleteFunc(slices.Collect(maps.Values(entries)), func(e workspace.Entry) bool {
		return workspace.AtOrBelow(e.Path, func(at string) bool { return gone[at] || at != e.Path && entries[at].Kind != workspace.KindFolder })
	})
	return workspace.NewManifest(kept)
}

// HeldNotes are the notes to store with [Pull.Held].
func (p *Pull) HeldNotes() Notes {
	changes, paths := make([]Change, len(p.Pulled)), map[string]bool{}
	for i, c := range p.Pulled {
		changes[i], paths[c.Path()], paths[c.OldPath()] = c.Change, true, true
	}
	notes, isPulled := p.work.copy.Notes.withPulls(changes), func(at string) bool { return paths[at] }
	notes.beforeSync, notes.unconfirmed = notes.beforeSync.Without(isPulled), notes.unconfirmed.without(isPulled)
	return notes
}

// withHostMode takes the host's mode, so that the umask causes no difference in the next sync.
func (p *Pull) withHostMode(e workspace.Entry) workspace.Entry {
	if info, err := p.root.Lstat(e.Path); err == nil && e.Kind != workspace.KindLink && info.Mode()&0o100 == e.Mode&0o100 {
		e.Mode = info.Mode().Perm()
	}
	return e
}

// keepContents adds the sandbox's versions to the baseline, for later merges.
func (p *Pull) keepContents() error {
	v := p.work.contents
	return v.Baseline.Add(func(yield func([]byte) bool) {
		for _, c := range p.Pulled {
			if !workspace.IsFile(c.after) || c.after.Size > workspace.MaxBaselineFile {
				continue
			}
			if content, err := os.ReadFile(v.file(c.after.Digest)); err == nil && !yield(content) {
				return
			}
		}
	})
}
