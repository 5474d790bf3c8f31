package mount

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Guards returns the smallest set of guards that hides some paths of dir and makes
// others read-only, with every folder above them pinned so that none can be
// swapped by renaming a parent. Paths that are missing are left out.
func Guards(dir string, hidden, readOnly []string) ([]sdk.Guard, error) {
	wanted := map[string]sdk.GuardKind{}
	for _, path := range readOnly {
		wanted[path] = sdk.GuardReadOnly
	}
	for _, path := range hidden {
		wanted[path] = sdk.GuardHidden
	}
	guards := map[string]sdk.Guard{}
	for path, kind := range wanted {
		above := slices.Collect(workspace.Parents(path))
		if slices.ContainsFunc(above, func(parent string) bool { return wanted[parent] == sdk.GuardHidden || wanted[parent] == kind }) {
			continue
		}
		info, err := os.Lstat(filepath.Join(dir, path))
		switch {
		case hostpath.IsMissing(err):
			continue
		case err != nil:
			return nil, err
		case info.Mode().Type() == fs.ModeSymlink:
			return nil, fmt.Errorf("%s is a link, which a mounted workspace could point elsewhere; put the file itself there, or copy the workspace instead", path)
		}
		guards[path] = sdk.Guard{Path: path, Kind: kind, Identity: hostpath.Identity(filepath.Join(dir, path))}
		for _, parent := range slices.Backward(above) {
			if wanted[parent] != "" {
				break // nothing below a read-only folder can be renamed
			}
			guards[parent] = sdk.Guard{Path: parent, Kind: sdk.GuardPinned}
		}
	}
	var sorted []sdk.Guard
	for _, path := range slices.Sorted(maps.Keys(guards)) {
		sorted = append(sorted, guards[path])
	}
	return sorted, checkSpellings(dir, os.DirFS(dir), sorted)
}

// checkSpellings refuses guards that another spelling would get past. A guard
// covers one name, and a name of n letters has 2^n spellings.
func checkSpellings(dir string, folder fs.FS, guards []sdk.Guard) error {
	for _, guard := range guards {
		parent, name := filepath.Split(guard.Path)
		for _, other := range []string{strings.ToUpper(name), strings.ToLower(name), norm.NFC.String(name), norm.NFD.String(name)} {
			if other == name {
				continue
			}
			if _, err := fs.Lstat(folder, parent+other); err != nil {
				continue
			}
			// Two files may differ only by case. Inode numbers cannot show that, since FUSE invents them.
			entries, err := fs.ReadDir(folder, filepath.Clean(parent))
			if err != nil {
				return err
			}
			if len(slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() != name && entry.Name() != other })) < 2 {
				return fmt.Errorf("%s ignores how names are spelt, so a sandbox could get past the guard of %s by opening %s; "+
					"copy the workspace instead, or move the folder to a case-sensitive volume", dir, guard.Path, parent+other)
			}
		}
	}
	return nil
}
