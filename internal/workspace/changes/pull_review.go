package changes

import (
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// Touched lists the paths that the pull writes or removes.
func (p *Pull) Touched() []string {
	paths := slices.Collect(maps.Keys(p.removes))
	for _, w := range p.writes {
		paths = append(paths, w.Path)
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
	if top, _ := hostgit.FindTop(dir); top != "" {
		places = hostgit.HookPaths(dir, top)
	}
	touched, seen := p.Touched(), map[string]bool{}
	for _, at := range touched {
		for parent := range workspace.Parents(at) {
			if nested := filepath.Join(dir, parent); !seen[parent] && hostgit.HasDir(nested) {
				places = append(places, hostgit.HookPaths(dir, nested)...)
			}
			seen[parent] = true
		}
	}
	return slices.DeleteFunc(touched, func(at string) bool {
		return !workspace.AtOrBelow(at, func(at string) bool { return slices.Contains(places, at) })
	})
}

// LinksOut lists the links that the pull makes and that lead out of the folder
// or into .git, also by way of other links.
func (p *Pull) LinksOut() []string {
	targets := map[string]string{}
	for _, w := range p.writes {
		targets[w.Path] = w.Target
	}
	var out []string
	for _, w := range p.writes {
		if w.Kind == workspace.KindLink && p.leadsOut(w.Path, targets) {
			out = append(out, w.Path)
		}
	}
	return out
}

func (p *Pull) leadsOut(link string, written map[string]string) bool {
	at, rest := ".", strings.Split(link, "/")
	for hops := 0; len(rest) > 0 && hops < hostpath.MaxLinks; {
		next := path.Join(at, rest[0])
		if next == ".." || hostgit.IsDirName(rest[0]) {
			return true
		}
		rest = rest[1:]
		target, isWritten := written[next]
		if !isWritten && p.removes[next] == nil {
			target, _ = p.root.Readlink(next) // most are not links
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
