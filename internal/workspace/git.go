package workspace

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const gitFolder = ".git"

// isGit reports whether some file system takes a name for .git.
func isGit(name string) bool {
	visible := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, name)
	visible = strings.TrimRight(visible, ". ")
	return strings.EqualFold(visible, gitFolder) || strings.EqualFold(visible, "git~1")
}

func isRepository(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, gitFolder))
	return err == nil
}

// repositoryOf returns the top of the work tree that dir is in, if there is one,
// and the names that lead from there to dir.
func repositoryOf(dir string) (top string, names []string) {
	for top = dir; !isRepository(top); top = filepath.Dir(top) {
		if top == filepath.Dir(top) {
			return "", nil
		}
		names = slices.Insert(names, 0, filepath.Base(top))
	}
	return top, names
}

// commonFolder is where a work tree has its settings and hooks. In a submodule
// or a linked work tree, small files say where that is.
func commonFolder(top string) string {
	git := filepath.Join(top, gitFolder)
	if target, ok := strings.CutPrefix(gitFile(git), "gitdir: "); ok {
		git = startingAt(top, target)
	}
	return startingAt(git, gitFile(filepath.Join(git, "commondir")))
}

// gitFile returns the text of one of git's small files, or nothing.
func gitFile(name string) string {
	const largest = 16 << 20 // in a mounted folder, a sandbox may have made it
	file, _, err := openRegular(os.OpenFile, name)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, largest))
	return strings.TrimSpace(string(text))
}

func startingAt(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// hooksIn lists the paths of dir from which the repository at top takes hooks:
// behind links in its hooks folder, or where core.hooksPath points. They need
// not exist yet.
func hooksIn(dir, top string) (found []string) {
	git := commonFolder(top)
	places := []string{filepath.Join(git, "hooks")}
	hooksPath := regexp.MustCompile(`(?im)^\s*hooksPath\s*=\s*"?([^"\r\n]*[^"\s])`)
	for _, match := range hooksPath.FindAllStringSubmatch(gitFile(filepath.Join(git, "config")), -1) {
		// Husky points at .husky/_, whose scripts run those in the folder above.
		places = append(places, startingAt(top, strings.TrimSuffix(match[1], "/_")))
	}
	for _, place := range slices.Clone(places) {
		hooks, _ := os.ReadDir(place) // it need not exist
		for _, hook := range hooks {
			places = append(places, filepath.Join(place, hook.Name()))
		}
	}
	for _, place := range places {
		if target, ok := destination(place); ok {
			if relative, inside := Within(dir, target); inside {
				found = append(found, relative)
			}
		}
	}
	return found
}

// mostHops is how many links a path may lead through, as on Linux.
const mostHops = 40

// destination is [filepath.EvalSymlinks] for a path whose end may be missing.
func destination(name string) (target string, ok bool) {
	var missing string
	for hops := 0; hops < mostHops; {
		existing, err := filepath.EvalSymlinks(name)
		if !isMissing(err) {
			return filepath.Join(existing, missing), err == nil
		}
		folder := filepath.Dir(name)
		if link, err := os.Readlink(name); err == nil {
			folder, _ = filepath.EvalSymlinks(folder) // it is there, since the link is
			name, hops = startingAt(folder, link), hops+1
		} else {
			name, missing = folder, filepath.Join(filepath.Base(name), missing)
		}
	}
	return "", false
}
