package localproc

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
)

// mountSource is empty if the workspace is the sandbox's own.
func (s boxSpec) mountSource() string {
	if s.Mount == nil {
		return ""
	}
	return s.Mount.Source
}

// share validates a mounted workspace. Its guards apply only at the workspace's path, so every
// other path to the folder is hidden or refused.
func (v *view) share(spec boxSpec) error {
	source := spec.Mount.Source
	refuse := func(reason string) error {
		return sdk.Errorf(sdk.CodeInvalid, "the workspace cannot mount %s: %s", source, reason)
	}
	if info, err := os.Stat(source); err != nil || !info.IsDir() || source == "/" {
		return refuse("it is not a project's folder; check the workspace's source")
	}
	if actual, _, _ := resolve(source); actual != source {
		return refuse("its path leads through a link; name " + actual + " instead")
	}
	if i := slices.IndexFunc(v.secret, containerOf(source)); i >= 0 {
		return refuse(v.secret[i] + " holds sbx's state or sandboxes, which stay hidden; keep the files elsewhere")
	}
	for _, path := range slices.Concat(spec.ReadPaths, spec.WritePaths) {
		actual, _, _ := resolve(path)
		if contains(source, actual) || contains(actual, source) && slices.Contains(spec.WritePaths, path) {
			return refuse(path + ", in read_paths or write_paths, would be a way around its protected files; remove that entry")
		}
	}
	v.hide(source)

	v.guards = slices.Clone(spec.Mount.Guards)
	for _, secret := range v.secret {
		if contains(source, secret) {
			v.guards = append(v.guards, guardsToHide(secret[len(source)+1:])...)
		}
	}
	for _, guard := range v.guards {
		if err := checkGuard(source, guard); err != nil {
			return err
		}
	}
	return nil
}

func guardsToHide(path string) []sdk.Guard {
	guards := []sdk.Guard{{Path: path, Kind: sdk.GuardHidden}}
	for dir := filepath.Dir(path); dir != "."; dir = filepath.Dir(dir) {
		guards = slices.Insert(guards, 0, sdk.Guard{Path: dir, Kind: sdk.GuardPinned})
	}
	return guards
}

// checkGuard only reports the problem early: the init stage never follows a link.
func checkGuard(source string, guard sdk.Guard) error {
	kinds := []sdk.GuardKind{sdk.GuardPinned, sdk.GuardReadOnly, sdk.GuardHidden}
	if !filepath.IsLocal(guard.Path) || filepath.Clean(guard.Path) == "." || !slices.Contains(kinds, guard.Kind) {
		return sdk.Errorf(sdk.CodeInvalid, "the mount's guard %q, of kind %q, is not supported by localproc", guard.Path, guard.Kind)
	}
	for path := filepath.Join(source, guard.Path); path != source; path = filepath.Dir(path) {
		switch info, err := os.Lstat(path); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		case err != nil:
			return sdk.Errorf(sdk.CodeInvalid, "the mounted workspace's %s cannot be protected: %w", guard.Path, err)
		case info.Mode().Type() == fs.ModeSymlink:
			return sdk.Errorf(sdk.CodeInvalid, "the mounted workspace's %s cannot be protected, because %s is a link; see where it leads, and remove or replace it", guard.Path, path)
		}
	}
	return nil
}
