package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/docker/docker/api/types/mount"

	"github.com/sbx-provisioner/sbx/sdk"
)

// bindMount leaves out what is mounted below a read-only folder, since that
// would stay writable.
func bindMount(source, target string, readOnly bool) mount.Mount {
	return mount.Mount{Type: mount.TypeBind, Source: source, Target: target, ReadOnly: readOnly, BindOptions: &mount.BindOptions{NonRecursive: readOnly}}
}

// guardKinds leaves out the files' identities: a change of those needs no new container.
func (s spec) guardKinds() map[string]sdk.GuardKind {
	kinds := map[string]sdk.GuardKind{}
	if s.mount != nil {
		for _, guard := range s.mount.Guards {
			kinds[guard.Path] = guard.Kind
		}
	}
	return kinds
}

// guardedMounts returns the workspace's mount, and one for each guard whose
// path is there: a mount point can be neither removed nor renamed.
func (s spec) guardedMounts(home string, own hostDir) ([]mount.Mount, error) {
	source, kinds := s.mount.Source, s.guardKinds()
	// Sbx's own folder may not have existed when the guards were chosen.
	if within(home, source) {
		name := home[len(source)+1:]
		kinds[name] = sdk.GuardHidden
		for name = path.Dir(name); name != "."; name = path.Dir(name) {
			if kinds[name] == "" {
				kinds[name] = sdk.GuardPinned
			}
		}
	}
	readOnly := s.policy.Level == sdk.LevelReadOnly
	mounts := []mount.Mount{bindMount(source, s.workspace(), readOnly)}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		kind := kinds[name]
		if !fs.ValidPath(name) || name == "." || !slices.Contains([]sdk.GuardKind{sdk.GuardPinned, sdk.GuardReadOnly, sdk.GuardHidden}, kind) {
			return nil, s.cannotMount("the guard %q, of kind %q, is not one that this backend can keep", name, kind)
		}
		found, err := s.findGuarded(name)
		if err != nil {
			return nil, err
		}
		above := map[sdk.GuardKind]bool{}
		for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
			above[kinds[parent]] = true
		}
		switch target := path.Join(s.workspace(), name); {
		case found == nil || above[sdk.GuardHidden]:
		case kind != sdk.GuardHidden:
			mounts = append(mounts, bindMount(filepath.Join(source, name), target, readOnly || kind == sdk.GuardReadOnly || above[sdk.GuardReadOnly]))
		case found.IsDir():
			mounts = append(mounts, bindMount(own.emptyFolder(), target, true))
		default:
			mounts = append(mounts, bindMount(own.emptyFile(), target, true))
		}
	}
	return mounts, nil
}

// findGuarded returns nil for a path that is missing. It refuses a link, which
// the engine would follow.
func (s spec) findGuarded(name string) (found fs.FileInfo, err error) {
	for part := name; part != "."; part = path.Dir(part) {
		switch info, err := os.Lstat(filepath.Join(s.mount.Source, part)); {
		case isMissing(err):
		case err != nil:
			return nil, s.cannotMount("%s cannot be guarded: %v", name, err)
		case info.Mode().Type() == fs.ModeSymlink:
			return nil, s.cannotMount("%s cannot be guarded, because %s is a link; see where it leads, and remove or replace it", name, part)
		case part == name:
			found = info
		}
	}
	return found, nil
}

// These empty placeholders are mounted over hidden paths.
func (s hostDir) emptyFile() string   { return filepath.Join(string(s), "blank-file") }
func (s hostDir) emptyFolder() string { return filepath.Join(string(s), "blank-folder") }

// prepareBinding makes the files of sbx's own that a binding mounts.
func (s hostDir) prepareBinding(bound binding) error {
	err := errors.Join(
		os.MkdirAll(s.emptyFolder(), 0o700), os.Chmod(s.emptyFolder(), 0o755),
		os.WriteFile(s.emptyFile(), nil, 0o600), os.Chmod(s.emptyFile(), 0o644),
	)
	if err != nil {
		return fmt.Errorf("making the placeholders that hide the workspace's excluded files: %w", err)
	}
	if bound.repository == nil {
		return nil
	}
	if err := s.prepareRepository(bound.repository, bound.workspace); err != nil {
		return fmt.Errorf("showing the workspace's repository: %w", err)
	}
	return nil
}

func (s hostDir) explainPlaceholders(err error) error {
	return explainUnshared(explainUnshared(err, s.emptyFile()), s.emptyFolder())
}

// guardsFile holds a digest of the guards, identities included, that the container was
// last started with. Losing it costs only a restart.
func (s hostDir) guardsFile() string { return filepath.Join(string(s), "guards") }

func (s hostDir) recordGuards(m *sdk.Mount) error {
	if m == nil {
		return nil
	}
	if err := errors.Join(os.MkdirAll(string(s), 0o700), os.WriteFile(s.guardsFile(), []byte(digestOf(m)), 0o600)); err != nil {
		return fmt.Errorf("recording the workspace's guards: %w", err)
	}
	return nil
}

// renewGuards stops a container whose guards are on files that the host has
// since replaced. Any start mounts the new ones, so no commit is needed.
func (b *backend) renewGuards(ctx context.Context, e *engine, x containerInfo, want *sdk.Mount) error {
	own := b.hostDirOf(x.ref())
	if recorded, _ := os.ReadFile(own.guardsFile()); want == nil || string(recorded) == digestOf(want) {
		return nil
	}
	if err := e.stop(ctx, x); err != nil {
		return err
	}
	return own.recordGuards(want)
}
