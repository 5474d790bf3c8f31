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
	held := p.work.contents.Held
	if len(p.Pulled) == 0 {
		return held
	}
	pulled := map[string]workspace.Entry{} // with no kind where nothing is left
	gone := map[string]bool{}              // the folders that the sandbox removed
	for _, c := range p.Pulled {
		if c.before != nil {
			pulled[c.before.Path] = workspace.Entry{Path: c.before.Path}
			for parent := range workspace.Parents(c.before.Path) {
				gone[parent] = p.work.found.Find(parent) == nil
			}
		}
	}
	isFolder := func(at string) bool {
		if e, found := pulled[at]; found {
			return e.Kind == workspace.KindFolder
		}
		e := held.Find(at)
		return e != nil && e.Kind == workspace.KindFolder
	}
	for _, c := range p.Pulled {
		if c.after == nil {
			continue
		}
		pulled[c.after.Path] = p.withHostMode(*c.after)
		for parent := range workspace.Parents(c.after.Path) {
			if !isFolder(parent) {
				pulled[parent] = p.withHostMode(workspace.Entry{Path: parent, Kind: workspace.KindFolder, Mode: 0o755})
			}
		}
	}
	all := held.Merged(workspace.NewManifest(slices.AppendSeq(make([]workspace.Entry, 0, len(pulled)), maps.Values(pulled))))
	// A folder that the sandbox removed stays listed only for what is left in it.
	for at := range gone {
		gone[at] = gone[at] && !slices.ContainsFunc(all.Below(at).Entries, func(e workspace.Entry) bool { return e.Kind != 0 && e.Kind != workspace.KindFolder })
	}
	all.Entries = slices.DeleteFunc(all.Entries, func(e workspace.Entry) bool {
		return e.Kind == 0 || workspace.AtOrBelow(e.Path, func(at string) bool {
			above, found := pulled[at]
			return gone[at] || found && at != e.Path && above.Kind != workspace.KindFolder
		})
	})
	return all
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
