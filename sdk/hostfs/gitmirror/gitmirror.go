// Package gitmirror finds the repository of a mounted worktree or submodule, for a backend to show.
//
// It is unstable: it serves the built-in plugins, and may change in any release.
package gitmirror

import (
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
)

// A Repository is the git folder of a mounted worktree or submodule, which lies outside the mount.
//
// Its files name each other and the work tree by relative paths. So a backend shows it in a
// mirror: a folder with Dir, read-only, at mirror+Dir, and a link to the workspace at
// mirror+WorkTree. It then mounts [Repository.GitFiles] over the workspace's own.
type Repository struct {
	Dir, WorkTree string // absolute, with no links

	gitDirs map[string]string // in Dir, by the .git file that names each
}

// GitFiles returns the contents of .git files that lead into a mirror, by their paths in the workspace.
func (r *Repository) GitFiles(mirror string) map[string]string {
	files := map[string]string{}
	for name, dir := range r.gitDirs {
		files[name] = "gitdir: " + mirror + dir + "\n"
	}
	return files
}

// Find returns nil unless the mount's .git is a file, guarded read-only, whose repository
// can be shown. That rules out one that overlaps a hidden folder or holds a work tree.
//
// A sandbox may have written the file, so the repository must name the folder as its own.
func Find(m sdk.Mount, hidden ...string) *Repository {
	gitDirs := map[string]string{}
	for _, guard := range m.Guards {
		if guard.Kind == sdk.GuardReadOnly && path.Base(guard.Path) == ".git" {
			file := filepath.Join(m.Source, guard.Path)
			if target, ok := strings.CutPrefix(readSmall(file), "gitdir: "); ok {
				gitDirs[guard.Path] = locate(filepath.Dir(file), target)
			}
		}
	}
	r := &Repository{Dir: repositoryDir(gitDirs[".git"], m.Source), WorkTree: m.Source, gitDirs: map[string]string{}}
	overlaps := func(dir string) bool { return holds(dir, r.Dir) || holds(r.Dir, dir) }
	if r.Dir == "" || overlaps(m.Source) || slices.ContainsFunc(hidden, overlaps) || holdsWorktree(r.Dir) {
		return nil
	}
	for name, dir := range gitDirs {
		if holds(r.Dir, dir) {
			r.gitDirs[name] = dir
		}
	}
	return r
}

// repositoryDir returns the folder with the objects of gitDir, or "" if that does not belong to workTree.
func repositoryDir(gitDir, workTree string) string {
	if gitDir == "" {
		return ""
	}
	if common := readSmall(filepath.Join(gitDir, "commondir")); common != "" {
		common = locate(gitDir, common)
		if filepath.Dir(gitDir) != filepath.Join(common, "worktrees") || worktreeOf(gitDir) != workTree {
			return ""
		}
		return common
	}
	setting := regexp.MustCompile(`(?im)^\s*worktree\s*=\s*"?([^"\r\n]*[^"\s])`).FindStringSubmatch(readSmall(filepath.Join(gitDir, "config")))
	if setting == nil || locate(gitDir, setting[1]) != workTree {
		return ""
	}
	return gitDir
}

func worktreeOf(gitDir string) string {
	return locate(gitDir, filepath.Dir(readSmall(filepath.Join(gitDir, "gitdir"))))
}

// holdsWorktree is true of a bare repository with checkouts inside it, whose files nothing would guard.
func holdsWorktree(dir string) bool {
	entries, _ := os.ReadDir(filepath.Join(dir, "worktrees")) // there need be none
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		gitDir := filepath.Join(dir, "worktrees", entry.Name())
		tree := worktreeOf(gitDir)
		return tree != gitDir && holds(dir, tree)
	})
}

// locate resolves a path from dir. It returns "" for one that is missing.
func locate(dir, name string) string {
	if !filepath.IsAbs(name) {
		name = dir + "/" + name
	}
	actual, _ := filepath.EvalSymlinks(name)
	return actual
}

func holds(dir, name string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}

// readSmall returns "" for what is not a regular file.
func readSmall(name string) string {
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	return strings.TrimSpace(string(text))
}
