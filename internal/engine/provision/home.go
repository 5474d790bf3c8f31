package provision

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

const (
	findHomeTimeout = time.Minute
	longestHome     = 4 << 10
	asideSuffix     = ".before-sbx"
)

// homeFile is a file block for the home, as it was when the plan read it.
type homeFile struct {
	model.File
	content []byte
}

func (d *desired) readHomeFiles() error {
	if len(d.declared.HomeFiles) == 0 {
		return nil
	}
	d.home, d.Spec.HomeFiles = map[string]homeFile{}, map[string]model.File{}
	for name, declared := range d.declared.HomeFiles {
		file, err := readHomeFile(declared)
		if err != nil {
			return fmt.Errorf("file %q: %w", name, err)
		}
		d.home[name], d.Spec.HomeFiles[name] = file, file.File
	}
	return nil
}

func readHomeFile(declared config.File) (homeFile, error) {
	content, mode := []byte(declared.Content), fs.FileMode(0o644)
	if declared.Source != "" {
		info, err := os.Stat(declared.Source)
		if err != nil {
			return homeFile{}, err
		}
		if content, err = os.ReadFile(declared.Source); err != nil {
			return homeFile{}, err
		}
		mode = info.Mode().Perm()
	}
	digest := fmt.Sprintf("%x", sha256.Sum256(content))
	if declared.Content == model.Unknown {
		digest = model.Unknown
	}
	return homeFile{model.File{Digest: digest, Mode: cmp.Or(fs.FileMode(declared.Mode), mode)}, content}, nil
}

// changedHomeFiles names the files of had that want changes or removes.
func changedHomeFiles(had, want map[string]model.File) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(had)), func(name string) bool { return had[name] == want[name] })
}

// syncHome takes the home from the file blocks of one record to those that are wanted. A block
// that is the same is written only if its file is missing, so the sandbox's edits stay.
func (t *task) syncHome(ctx context.Context, want *desired, had model.Record) error {
	files := want.Spec.HomeFiles
	if len(files)+len(had.Spec.HomeFiles) == 0 {
		return nil
	}
	return t.box.WithRuntime(ctx, func(runtime engine.Runtime) error {
		dir, err := findHome(ctx, runtime, want.Spec)
		if err != nil {
			return err
		}
		home := model.Home{Path: dir, Digests: map[string]string{}}
		for name := range had.Spec.HomeFiles {
			if _, stays := files[name]; stays || home.Within(name, t.box.Record.WorkspacePath) {
				continue
			}
			if had.Home.Digests[name] == "" { // the update that added it failed, so the file may be the sandbox's own
				continue
			}
			if err := runtime.Remove(ctx, sdk.RemoveRequest{Paths: []string{home.Of(name)}}); err != nil && sdk.CodeOf(err) != sdk.CodeNotFound {
				return fmt.Errorf("removing file %q: %w", name, err)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(files)) {
			if home.Within(name, t.box.Record.WorkspacePath) {
				return sdk.Errorf(sdk.CodeInvalid, "file %q would be %s, which is in the workspace; name it relative to that", name, home.Of(name))
			}
			file, declared := want.home[name]
			write := declared && file.File == files[name] // else ignore_changes or a snapshot keeps an older one
			if write && had.Spec.HomeFiles[name] == file.File {
				_, err := runtime.Stat(ctx, sdk.StatRequest{Path: home.Of(name)})
				write = err != nil
			}
			if home.Digests[name] = had.Home.Digests[name]; !write {
				continue
			}
			if had.ID == t.box.Record.ID && had.Home.Digests[name] == "" {
				if err := t.moveAside(ctx, runtime, home, name, files); err != nil {
					return err
				}
			}
			if err := runtime.WriteFile(ctx, sdk.WriteRequest{Path: home.Of(name), Mode: file.Mode, Content: bytes.NewReader(file.content)}); err != nil {
				return fmt.Errorf("writing file %q: %w", name, err)
			}
			home.Digests[name] = file.Digest
		}
		t.box.Record.Home = home
		return nil
	})
}

// moveAside keeps what a sandbox already has at the path of a new file block.
func (t *task) moveAside(ctx context.Context, runtime engine.Runtime, home model.Home, name string, blocks map[string]model.File) error {
	now, err := work.HomeDigests(ctx, runtime, home, []string{name})
	if err != nil || now[name] == "" || now[name] == blocks[name].Digest {
		return err
	}
	aside, err := freeAside(ctx, runtime, home, name, blocks)
	if err == nil {
		err = runtime.Move(ctx, sdk.MoveRequest{From: home.Of(name), To: home.Of(aside)})
	}
	if err != nil {
		return fmt.Errorf("keeping the sandbox's own %s: %w", name, err)
	}
	t.project.Notice("%s: its own %s is now %s", t.address, name, aside)
	return nil
}

// freeAside finds a name that nothing has or is about to get, since a move replaces what is there.
func freeAside(ctx context.Context, runtime engine.Runtime, home model.Home, name string, blocks map[string]model.File) (string, error) {
	for n, aside := 2, name+asideSuffix; ; n, aside = n+1, fmt.Sprintf("%s%s.%d", name, asideSuffix, n) {
		if _, declared := blocks[aside]; declared {
			continue
		}
		if _, err := runtime.Stat(ctx, sdk.StatRequest{Path: home.Of(aside)}); sdk.CodeOf(err) == sdk.CodeNotFound {
			return aside, nil
		} else if err != nil {
			return "", err
		}
	}
}

// unsettleHome returns what to record while files are being written: if that is interrupted,
// they differ from any configuration.
func unsettleHome(had, want map[string]model.File) map[string]model.File {
	unsettled := map[string]model.File{}
	for _, files := range []map[string]model.File{had, want} {
		for name, file := range files {
			if unsettled[name] = file; had[name] != want[name] {
				unsettled[name] = model.File{}
			}
		}
	}
	return unsettled
}

// noteHome records what setup has made of the files, which is nobody's edit.
func (t *task) noteHome(ctx context.Context) error {
	home := t.box.Record.Home
	if len(home.Digests) == 0 {
		return nil
	}
	return t.box.WithRuntime(ctx, func(runtime engine.Runtime) error {
		now, err := work.HomeDigests(ctx, runtime, home, slices.Collect(maps.Keys(home.Digests)))
		maps.Copy(home.Digests, now)
		return err
	})
}

// findHome returns the $HOME of the sandbox's commands.
func findHome(ctx context.Context, runtime engine.Runtime, spec model.Spec) (string, error) {
	dir := spec.Env["HOME"]
	if dir == "" {
		var output strings.Builder
		_, err := runtime.Exec(ctx, sdk.ExecRequest{
			Argv: []string{"/bin/sh", "-c", `printf %s "$HOME"`}, Stdout: &bounded.Writer{To: &output, Left: longestHome}, Timeout: findHomeTimeout,
		})
		if dir = output.String(); err != nil {
			return "", fmt.Errorf("finding its home: %w", err)
		}
	}
	if !path.IsAbs(dir) {
		return "", sdk.Errorf(sdk.CodeInvalid, "a file block under ~ needs the sandbox's home, and it has no HOME or no /bin/sh to ask; set HOME in env to an absolute path")
	}
	return path.Clean(dir), nil
}
