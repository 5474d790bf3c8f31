package workspace

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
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

// withHostMode spares the next sync a difference that is only the umask's.
func (p *Pull) withHostMode(e entry) entry {
	if info, err := p.root.Lstat(e.path); err == nil && e.kind != kindLink && info.Mode()&0o100 == e.mode&0o100 {
		e.mode = info.Mode().Perm()
	}
	return e
}

// KeepContents adds the sandbox's versions to the baseline, for later merges.
func (p *Pull) KeepContents() error {
	const largest = 1 << 20 // that a baseline keeps
	v := p.work.versions
	return v.Baseline.Add(func(yield func([]byte) bool) {
		for _, c := range p.Pulled {
			if !isFile(c.after) || c.after.size > largest {
				continue
			}
			if content, err := os.ReadFile(v.file(c.after.digest)); err == nil && !yield(content) {
				return
			}
		}
	})
}

// Touched lists the paths that the pull writes or removes.
func (p *Pull) Touched() []string {
	paths := slices.Collect(maps.Keys(p.removes))
	for _, w := range p.writes {
		paths = append(paths, w.path)
	}
	slices.Sort(paths)
	return paths
}

// Hooks lists the touched paths that git on the host runs as hooks.
func (p *Pull) Hooks() []string {
	dir, err := filepath.EvalSymlinks(p.root.Name())
	if err != nil {
		return nil
	}
	top := filepath.Join(dir, strings.Repeat("../", strings.Count(p.work.Prefix, "/")))
	places := hooksElsewhere(dir, filepath.Join(top, gitFolder))
	return slices.DeleteFunc(p.Touched(), func(at string) bool {
		return !atOrBelow(at, func(at string) bool { return slices.Contains(places, at) })
	})
}

// LinksOut lists the links that the pull makes and that lead out of the folder
// or into .git, also by way of other links.
func (p *Pull) LinksOut() []string {
	targets := map[string]string{}
	for _, w := range p.writes {
		targets[w.path] = w.target
	}
	var out []string
	for _, w := range p.writes {
		if w.kind == kindLink && p.leadsOut(w.path, targets) {
			out = append(out, w.path)
		}
	}
	return out
}

func (p *Pull) leadsOut(link string, written map[string]string) bool {
	const mostHops = 40
	at, rest := ".", strings.Split(link, "/")
	for hops := 0; len(rest) > 0 && hops < mostHops; {
		next := path.Join(at, rest[0])
		if next == ".." || isGit(rest[0]) {
			return true
		}
		rest = rest[1:]
		target, isWritten := written[next]
		if !isWritten && p.removes[next] == nil {
			target, _ = p.root.Readlink(next) // most are no links
		}
		switch {
		case target == "":
			at = next
		case path.IsAbs(target):
			return true
		default:
			rest, hops = append(strings.Split(target, "/"), rest...), hops+1
		}
	}
	return false
}
