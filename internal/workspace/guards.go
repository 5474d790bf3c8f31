package workspace

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Guards returns the least set of guards that hides some paths of dir and makes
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
		above := slices.Collect(parents(path))
		if slices.ContainsFunc(above, func(parent string) bool { return wanted[parent] == sdk.GuardHidden || wanted[parent] == kind }) {
			continue
		}
		info, err := os.Lstat(filepath.Join(dir, path))
		switch {
		case isMissing(err):
			continue
		case err != nil:
			return nil, err
		case info.Mode().Type() == fs.ModeSymlink:
			return nil, fmt.Errorf("%s is a link, which a mounted workspace could point elsewhere; put the file itself there, or copy the workspace instead", path)
		}
		guards[path] = sdk.Guard{Path: path, Kind: kind, Identity: identity(filepath.Join(dir, path))}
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
	return sorted, nil
}
