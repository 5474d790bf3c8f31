package workspace

import (
	"slices"
	"strings"
)

// Keeping returns m with the paths that keep selects as they are in held, so
// that a sync from held leaves those alone.
func (m Manifest) Keeping(held Manifest, keep func(path string) bool) Manifest {
	chosen := make([]Entry, 0, len(m.Entries))
	for before, after := range Pairs(held, m) {
		switch {
		case before != nil && keep(before.Path):
			chosen = append(chosen, *before)
		case after != nil && !keep(after.Path):
			chosen = append(chosen, *after)
		}
	}
	return Manifest{chosen}.AsTree()
}

// AsTree drops, in place, the entries that are below a file or link, and adds the
// folders that are missing above the others.
func (m Manifest) AsTree() Manifest {
	var missing []Entry
	kept, sound := m.Entries[:0], "" // a folder that has been checked, with those above it
	for _, e := range m.Entries {
		if folder := e.Path[:max(strings.LastIndexByte(e.Path, '/'), 0)]; folder != "" && folder != sound {
			found := len(missing)
			if AtOrBelow(folder, func(at string) bool {
				above := Manifest{kept}.Find(at)
				if above == nil {
					missing = append(missing, Entry{Path: at, Kind: KindFolder, Mode: 0o755})
				}
				return above != nil && above.Kind != KindFolder
			}) {
				missing = missing[:found]
				continue
			}
			sound = folder
		}
		kept = append(kept, e)
	}
	return Manifest{kept}.Merged(NewManifest(missing))
}

// Differing returns those of the paths that a sync from m to other would touch.
func (m Manifest) Differing(other Manifest, paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(at string) bool {
		before, after := m.Find(at), other.Find(at)
		return before == after || before != nil && after != nil && before.sameAs(after)
	})
}
