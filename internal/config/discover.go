package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Discover finds a configuration's files and reads none of them. chosen holds
// files or folders, relative to dir. With none, the configuration is in dir or
// in its nearest parent that has one. Errors are a [diag.List].
func Discover(dir string, chosen []string) (Source, error) {
	// After sudo -u, the current folder may be out of the user's reach.
	if len(chosen) == 0 || slices.ContainsFunc(chosen, func(name string) bool { return !filepath.IsAbs(name) }) {
		resolved, err := hostpath.Resolve(dir)
		if err != nil {
			return Source{}, cannotRead(dir, err)
		}
		dir = resolved
	}
	if len(chosen) == 0 {
		return discoverUpwards(dir)
	}
	var files []string
	for _, name := range chosen {
		found, err := chosenFiles(dir, name)
		if err != nil {
			return Source{}, err
		}
		for _, file := range found {
			if !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
	}
	root := filepath.Dir(files[0])
	return Source{Root: root, Files: files, Project: placeOf(root, files).ID()}, nil
}

func discoverUpwards(start string) (Source, error) {
	for dir := start; ; dir = filepath.Dir(dir) {
		files, err := filesIn(dir)
		switch {
		case len(files) > 0:
			return Source{Root: dir, Files: files, Project: dir}, nil
		case err != nil && (dir == start || !errors.Is(err, fs.ErrPermission)):
			return Source{}, cannotRead(dir, err)
		case dir == filepath.Dir(dir):
			return Source{}, noConfiguration(start, " or a folder above it")
		}
	}
}

func chosenFiles(dir, name string) ([]string, error) {
	path := hostpath.Join(dir, name)
	info, err := os.Stat(path)
	if err != nil {
		return nil, cannotRead(name, err)
	}
	if !info.IsDir() {
		// A file that is a link belongs to the folder that holds the link.
		folder, err := hostpath.Resolve(filepath.Dir(path))
		if err != nil {
			return nil, cannotRead(name, err)
		}
		return []string{filepath.Join(folder, filepath.Base(path))}, nil
	}
	if path, err = hostpath.Resolve(path); err != nil {
		return nil, cannotRead(name, err)
	}
	files, err := filesIn(path)
	if err != nil {
		return nil, cannotRead(name, err)
	}
	if len(files) == 0 {
		return nil, noConfiguration(path, "")
	}
	return files, nil
}

func filesIn(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var files []string
	for _, entry := range entries {
		if !entry.IsDir() && Discoverable(entry.Name()) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files, err
}

// Discoverable reports whether discovery reads a file of this name. It leaves
// out hidden files, which editors and archivers scatter.
func Discoverable(name string) bool {
	return !strings.HasPrefix(name, ".") &&
		(name == "sbx.hcl" || strings.HasSuffix(name, ".sbx.hcl") || strings.HasSuffix(name, ".sbx.json"))
}

func noConfiguration(dir, beyond string) diag.List {
	advice := "Run `sbx init` to write one, or choose a file with -f."
	entries, _ := os.ReadDir(dir) // only for better advice
	if at := slices.IndexFunc(entries, looksMisnamed); at >= 0 {
		advice = fmt.Sprintf("To use %s, choose it with -f or rename it. `sbx init` writes a new one.", entries[at].Name())
	}
	return diag.Errorf(sdk.CodeNotFound, "No configuration found",
		"There is no sbx.hcl, *.sbx.hcl or *.sbx.json in %s%s. %s", dir, beyond, advice)
}

// looksMisnamed is true of main.hcl, and of the sbx.hcl.txt that some editors save.
func looksMisnamed(entry fs.DirEntry) bool {
	name := strings.TrimSuffix(strings.ToLower(entry.Name()), ".txt")
	return !entry.IsDir() && !strings.HasPrefix(name, ".") && strings.HasSuffix(name, ".hcl") && name != LockFile
}

func cannotRead(name string, err error) diag.List {
	code := sdk.CodeInvalid
	switch {
	case errors.Is(err, hclscan.ErrTooLarge):
		return diag.Errorf(code, "Cannot read "+name, "%s", diag.Sentence(err.Error()))
	case errors.Is(err, fs.ErrNotExist):
		code = sdk.CodeNotFound
	case errors.Is(err, fs.ErrPermission):
		code = sdk.CodeDenied
	}
	return diag.Errorf(code, "Cannot read "+name, "Check the path: %v.", hostpath.Cause(err))
}
