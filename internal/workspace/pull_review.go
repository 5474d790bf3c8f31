package workspace

import (
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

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
	var places []string
	if top, _ := repositoryOf(dir); top != "" {
		places = hooksIn(dir, top)
	}
	touched, seen := p.Touched(), map[string]bool{}
	for _, at := range touched {
		for parent := range parents(at) {
			if nested := filepath.Join(dir, parent); !seen[parent] && isRepository(nested) {
				places = append(places, hooksIn(dir, nested)...)
			}
			seen[parent] = true
		}
	}
	return slices.DeleteFunc(touched, func(at string) bool {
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
