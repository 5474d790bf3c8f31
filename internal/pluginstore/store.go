// Package pluginstore keeps the plugins that `sbx plugin install` has installed. Each
// release has a folder of its own, so that projects can pin different ones.
package pluginstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginsource"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Store is a folder of releases. Whoever changes it holds a lock; readers need none.
type Store struct{ Dir string }

const receiptFile = "receipt.json"

// receipt ties the files of a folder to the download that they came from.
type receipt struct {
	Release model.Release     `json:"release"`
	Files   map[string]string `json:"files"` // SHA-256 digests, by name
}

func readReceipt(folder string) (r receipt, _ error) {
	content, err := os.ReadFile(filepath.Join(folder, receiptFile))
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(content, &r)
	return r, err
}

func (s Store) folder(release model.Release) string {
	return filepath.Join(s.Dir, release.Plugin+"-"+release.Version+"-"+release.Key())
}

func programIn(folder string, release model.Release) string {
	return filepath.Join(folder, pluginsource.ProgramPrefix+release.Plugin)
}

// Path is where a release's program is, if it is installed.
func (s Store) Path(release model.Release) string { return programIn(s.folder(release), release) }

// Verify returns sdk.CodeNotFound for a release that is not installed, and
// sdk.CodeDenied for one whose files have changed since.
func (s Store) Verify(release model.Release) error {
	if err := pluginsource.Check(release); err != nil {
		return err
	}
	folder := s.folder(release)
	if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
		return sdk.Errorf(sdk.CodeNotFound, "plugin %s, from %s, is not installed. Run `sbx plugin install` in its project", release, release.Source)
	}
	r, err := readReceipt(folder)
	intact := err == nil && r.Release.Key() == release.Key() && r.Files[filepath.Base(s.Path(release))] != ""
	for name, digest := range r.Files {
		have, _ := hostpath.SHA256(filepath.Join(folder, name)) // what cannot be read does not match
		intact = intact && have == digest
	}
	if !intact {
		return sdk.Errorf(sdk.CodeDenied, "plugin %s was not run, since %s has changed since it was installed. Run `sbx plugin install` in its project", release, folder)
	}
	return nil
}

// List returns the installed releases, in the order of their folders' names.
func (s Store) List() (releases []model.Release) {
	entries, _ := os.ReadDir(s.Dir) // there is none before the first install
	for _, entry := range entries {
		folder := filepath.Join(s.Dir, entry.Name())
		if r, err := readReceipt(folder); err == nil && s.folder(r.Release) == folder {
			releases = append(releases, r.Release)
		}
	}
	return releases
}

// Batch is a set of releases that are installed together or not at all.
type Batch struct {
	store  Store
	draft  *scratch.Folder
	staged []model.Release
}

// Begin starts a batch, which the caller closes.
func (s Store) Begin(ctx context.Context) (*Batch, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("making a folder for plugins: %w", err)
	}
	draft, err := scratch.New(ctx, s.Dir)
	return &Batch{store: s, draft: draft}, err
}

// Close removes what was not committed.
func (b *Batch) Close() { _ = b.draft.Remove() } // the next batch sweeps what is left

func (b *Batch) staging(release model.Release) string {
	return filepath.Join(b.draft.Path, release.Key())
}

// Stage fetches a release, and returns the path that its program has until Commit.
func (b *Batch) Stage(ctx context.Context, release model.Release) (program string, _ error) {
	folder := b.staging(release)
	if err := os.Mkdir(folder, 0o755); err != nil {
		return "", err
	}
	if err := pluginsource.Fetch(ctx, release, folder); err != nil {
		return "", err
	}
	if err := seal(folder, release); err != nil {
		return "", err
	}
	b.staged = append(b.staged, release)
	return programIn(folder, release), nil
}

// seal writes the receipt. The files are not flushed: Verify notices what a power cut loses.
func seal(folder string, release model.Release) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	r := receipt{release, map[string]string{}}
	for _, entry := range entries {
		if r.Files[entry.Name()], err = hostpath.SHA256(filepath.Join(folder, entry.Name())); err != nil {
			return err
		}
	}
	return atomicfile.Write(filepath.Join(folder, receiptFile), []byte(model.JSONText(r)), 0o644)
}

// Commit moves the staged releases into place and calls finish. If any of that fails, it moves them back.
func (b *Batch) Commit(finish func() error) (err error) {
	var moves [][2]string
	move := func(from, to string) error {
		err := os.Rename(from, to)
		if err == nil {
			moves = append(moves, [2]string{from, to})
		}
		return err
	}
	defer func() {
		if err != nil {
			for _, m := range slices.Backward(moves) {
				err = errors.Join(err, os.Rename(m[1], m[0]))
			}
		}
	}()
	for _, release := range b.staged {
		if b.store.Verify(release) == nil {
			continue // another command has installed it meanwhile, and may be running it
		}
		folder := b.store.folder(release)
		if err := move(folder, b.staging(release)+".damaged"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := move(b.staging(release), folder); err != nil {
			return err
		}
	}
	return finish()
}

// Remove uninstalls a release. It renames the folder first, so that a half-removed one is never found.
func (s Store) Remove(ctx context.Context, release model.Release) error {
	b, err := s.Begin(ctx)
	if err != nil {
		return err
	}
	defer b.Close()
	return os.Rename(s.folder(release), b.staging(release))
}
