package workspace

import "slices"

// Keeping returns m with the paths that keep selects as they are in held, so
// that a sync from held leaves those alone.
func (m Manifest) Keeping(held Manifest, keep func(path string) bool) Manifest {
	chosen := map[string]Entry{}
	for before, after := range Pairs(held, m) {
		switch {
		case before != nil && keep(before.Path):
			chosen[before.Path] = *before
		case after != nil && !keep(after.Path):
			chosen[after.Path] = *after
		}
	}
	var entries []Entry
	for path, e := range chosen {
		if AtOrBelow(path, func(at string) bool { return at != path && chosen[at].Kind != 0 && chosen[at].Kind != KindFolder }) {
			continue
		}
		entries = append(entries, e)
		for parent := range Parents(path) {
			if _, ok := chosen[parent]; !ok { // NewManifest drops the repeats
				entries = append(entries, Entry{Path: parent, Kind: KindFolder, Mode: 0o755})
			}
		}
	}
	return NewManifest(entries)
}

// Differing returns those of the paths that a sync from m to other would touch.
func (m Manifest) Differing(other Manifest, paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(at string) bool {
		before, after := m.Find(at), other.Find(at)
		return before == after || before != nil && after != nil && before.sameAs(after)
	})
}
