package hostgit

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// Dir is the name of the folder, or file, that marks the top of a work tree.
const Dir = ".git"

// IsDirName reports whether any file system would treat name as .git.
func IsDirName(name string) bool {
	visible := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, name)
	visible = strings.TrimRight(visible, ". ")
	return strings.EqualFold(visible, Dir) || strings.EqualFold(visible, "git~1")
}

// HasDir reports whether dir contains a .git of any kind.
func HasDir(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, Dir))
	return err == nil
}

// FindTop returns the top of the work tree that dir is in, if there is one,
// and the names that lead from there to dir.
func FindTop(dir string) (top string, names []string) {
	for top = dir; !HasDir(top); top = filepath.Dir(top) {
		if top == filepath.Dir(top) {
			return "", nil
		}
		names = slices.Insert(names, 0, filepath.Base(top))
	}
	return top, names
}

// CommonDir is where a work tree has its settings and hooks. In a submodule
// or a linked work tree, small files say where that is.
func CommonDir(top string) string {
	git := filepath.Join(top, Dir)
	if target, ok := strings.CutPrefix(ReadFile(git), "gitdir: "); ok {
		git = hostpath.Join(top, target)
	}
	return hostpath.Join(git, ReadFile(filepath.Join(git, "commondir")))
}

// ReadFile returns the text of one of git's small files, or "" if it cannot be read.
func ReadFile(name string) string {
	const limit = 16 << 20 // in a mounted folder, a sandbox may have made it
	file, _, err := hostpath.OpenRegular(os.OpenFile, name)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, limit))
	return strings.TrimSpace(string(text))
}

// HookPaths lists the paths of dir from which the repository at top takes hooks:
// behind links in its hooks folder, or where core.hooksPath points. They need
// not exist yet.
func HookPaths(dir, top string) (found []string) {
	git := CommonDir(top)
	places := []string{filepath.Join(git, "hooks")}
	hooksPath := regexp.MustCompile(`(?im)^\s*hooksPath\s*=\s*"?([^"\r\n]*[^"\s])`)
	for _, match := range hooksPath.FindAllStringSubmatch(ReadFile(filepath.Join(git, "config")), -1) {
		// Husky points at .husky/_, whose scripts run those in the folder above.
		places = append(places, hostpath.Join(top, strings.TrimSuffix(match[1], "/_")))
	}
	for _, place := range slices.Clone(places) {
		hooks, _ := os.ReadDir(place) // it need not exist
		for _, hook := range hooks {
			places = append(places, filepath.Join(place, hook.Name()))
		}
	}
	for _, place := range places {
		if target, ok := hostpath.Destination(place); ok {
			if relative, inside := hostpath.Within(dir, target); inside {
				found = append(found, relative)
			}
		}
	}
	return found
}
