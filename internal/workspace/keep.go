package workspace

import "slices"

// Keeping returns m with the paths that keep selects as they are in held, so
// that a sync from held leaves those alone.
func (m Manifest) Keeping(held Manifest, keep func(path string) bool) Manifest {
	chosen := map[string]entry{}
	for before, after := range pairs(held, m) {
		switch {
		case before != nil && keep(before.path):
			chosen[before.path] = *before
		case after != nil && !keep(after.path):
			chosen[after.path] = *after
		}
	}
	var entries []entry
	added := map[string]bool{}
	for path, e := range chosen {
		if slices.ContainsFunc(slices.Collect(parents(path)), func(parent string) bool {
			above, ok := chosen[parent]
			return ok && above.kind != kindFolder
		}) {
			continue
		}
		entries = append(entries, e)
		for parent := range parents(path) {
			if _, ok := chosen[parent]; !ok && !added[parent] {
				added[parent] = true
				entries = append(entries, entry{path: parent, kind: kindFolder, mode: 0o755})
			}
		}
	}
	sortEntries(entries)
	return Manifest{entries: entries}
}
