package localproc

import (
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// certificateDirs have the only links to folders that are followed. Others lead to logs, state and sockets.
var certificateDirs = []string{"/etc/ssl", "/etc/pki"}

// linkTarget is a hidden file or folder that /etc links to.
type linkTarget struct {
	path  string
	links []link // that lead to it
}

// linkedFromEtc lists the targets that every user may read, and that are not hidden on purpose.
func (v view) linkedFromEtc(spec boxSpec) (targets []linkTarget) {
	home, _, _ := resolve(userHome())
	private := slices.Concat(v.secret, v.writable(), reservedPaths, []string{home, spec.mountSource(), "/sys", "/tmp", "/var/tmp"})
	private = slices.DeleteFunc(private, func(dir string) bool { return dir == "" || dir == "/" })
	isPrivate := func(path string) bool {
		return slices.ContainsFunc(private, func(dir string) bool { return contains(dir, path) || contains(path, dir) })
	}
	for _, name := range v.linksOutOf("/etc", 1) {
		actual, links, err := resolve(name)
		if err != nil || isPrivate(actual) || slices.ContainsFunc(links, func(l link) bool { return isPrivate(l.path) }) {
			continue
		}
		info, err := os.Stat(actual)
		if err != nil || info.Mode()&0o004 == 0 || !isReachable(actual) || v.accessTo(actual) != hidden {
			continue
		}
		if info.Mode().IsRegular() || info.IsDir() && slices.ContainsFunc(certificateDirs, containerOf(name)) {
			targets = append(targets, linkTarget{actual, links})
		}
	}
	return targets
}

// linksOutOf lists the links that name a hidden path, in dir and depth levels below it. Every
// start pays for this, so it leaves out the hundreds of alternatives, which are programs.
func (v view) linksOutOf(dir string, depth int) (names []string) {
	entries, _ := os.ReadDir(dir) // what sbx cannot list, a sandbox cannot
	for _, entry := range entries {
		switch name := filepath.Join(dir, entry.Name()); {
		case entry.IsDir() && depth > 0 && name != "/etc/alternatives":
			names = append(names, v.linksOutOf(name, depth-1)...)
		case entry.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(name)
			if !filepath.IsAbs(target) {
				target = filepath.Join(dir, target)
			}
			// Those at the top are few, and may get there through a folder that is shown.
			if dir == "/etc" || v.accessTo(target) == hidden {
				names = append(names, name)
			}
		}
	}
	return names
}

// linkedMounts makes the copies for a start. See refreshLinked.
func (v view) linkedMounts(x box, spec boxSpec) (mounts []mount, err error) {
	if err := os.RemoveAll(x.path(linkedDir)); err != nil {
		return nil, err
	}
	for _, target := range v.linkedFromEtc(spec) {
		shown := mount{mountReadOnly, target.path, target.path}
		if content, ok := readPublic(target.path); ok {
			// A full disk must not keep a sandbox from starting. It then gets the file itself.
			if name := filepath.Join(x.path(linkedDir), url.PathEscape(target.path)); os.MkdirAll(x.path(linkedDir), 0o700) == nil && overwrite(name, content) == nil {
				shown.Source = name
			}
		}
		mounts = append(mounts, shown)
		for _, l := range target.links {
			if v.lacks(l) {
				mounts = append(mounts, mount{mountLink, l.path, l.target})
			}
		}
	}
	slices.SortFunc(mounts, func(a, b mount) int { return strings.Compare(a.Target, b.Target) })
	return slices.Compact(mounts), nil
}
