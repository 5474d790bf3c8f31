package workspace

import "strings"

// listing is what was found in a folder, by name.
type listing struct {
	entries []Entry    // one that is left out has no kind
	inner   []*listing // of each entry that is a folder
}

// appendTo adds all that is in the folder and below it, sorted by path.
func (l *listing) appendTo(sorted []Entry) []Entry {
	// A folder's contents sort after siblings that begin with its name: "a", "a.b", "a/c".
	var waiting []int
	release := func(next string) {
		for len(waiting) > 0 {
			last := waiting[len(waiting)-1]
			if rest, ok := strings.CutPrefix(next, l.entries[last].Path); ok && rest < "/" {
				return
			}
			sorted, waiting = l.inner[last].appendTo(sorted), waiting[:len(waiting)-1]
		}
	}
	for i := range l.entries {
		if e := &l.entries[i]; e.Kind != 0 {
			release(e.Path)
			if sorted = append(sorted, *e); e.Kind == KindFolder {
				waiting = append(waiting, i)
			}
		}
	}
	release("")
	return sorted
}
