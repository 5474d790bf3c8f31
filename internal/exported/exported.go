// Package exported keeps cached setups in a folder that needs no state, so that several
// homes can share it and CI can carry it from one machine to the next.
//
// An entry is a folder that appears whole, by a rename, and never changes. Those who
// read it share a lock on it, and whoever removes it has that lock alone. Its name is the
// SHA-256 of its record, which has those of its other files.
package exported

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/scratch"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// What an entry holds.
const (
	recordFile   = "record.json" // its modification time is the entry's last use
	manifestFile = "manifest"
	filesFile    = "files"
)

const (
	format        = 1
	longestRecord = 16 << 20
)

// ErrDamaged is for an entry that is not as it was written.
var ErrDamaged = errors.New("it is damaged")

// Folder holds the entries of any number of projects. It need not exist.
type Folder string

// Record is the part of a [model.Snapshot] that a new sandbox needs. It has names and
// digests, and no command, variable or setting.
type Record struct {
	Project string         `json:"project"`
	Sandbox string         `json:"sandbox"`
	Key     model.SetupKey `json:"key"`
	Steps   []string       `json:"steps"`

	// Resumable says that more steps can run on it.
	Resumable bool `json:"resumable,omitempty"`

	Altered      []string          `json:"altered,omitempty"`
	Pinned       bool              `json:"pinned,omitempty"`
	Tags         string            `json:"tags,omitempty"`
	Fingerprints map[string]string `json:"fingerprints,omitempty"`
	Head         model.Head        `json:"head,omitzero"`
	Checkout     model.Checkout    `json:"checkout,omitzero"`
	Exclude      []string          `json:"exclude,omitempty"`
}

type document struct {
	Format int `json:"format"`
	Record
	ManifestDigest string `json:"manifest"`
	FilesDigest    string `json:"files"`
	Size           int64  `json:"size"`
}

// Setup is one entry. If its record is damaged or of another format, that is zero, and matches no key.
type Setup struct {
	document
	Dir    string
	UsedAt time.Time
}

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// open follows no link, since what that leads to could change.
func open(name string, flags int, mode fs.FileMode) (*os.File, error) {
	return os.OpenFile(name, flags|syscall.O_NOFOLLOW, mode)
}

// Add makes an entry, whose files write puts at the path that it is given.
func (f Folder) Add(ctx context.Context, record Record, manifest []byte, write func(path string) error) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	staging, err := scratch.New(ctx, string(f))
	if err != nil {
		return err
	}
	defer staging.Remove() //nolint:errcheck // the next sweep tries again
	made := Setup{Dir: staging.Path, document: document{Format: format, Record: record, ManifestDigest: digestOf(manifest)}}
	if err := write(made.File()); err != nil {
		return err
	}
	files, err := workspace.DescribeFile(ctx, open, made.File())
	if err != nil {
		return err
	}
	made.FilesDigest, made.Size = hex.EncodeToString(files.Digest[:]), files.Size
	encoded := []byte(model.JSONText(made.document))
	if err := cmp.Or(os.WriteFile(made.path(manifestFile), manifest, 0o600), os.WriteFile(made.path(recordFile), encoded, 0o600)); err != nil {
		return err
	}
	if err := os.Rename(made.Dir, filepath.Join(string(f), digestOf(encoded))); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil // another has just added the same
}

// List returns the entries that this user can read, the last used first.
func (f Folder) List() (setups []Setup) {
	entries, _ := os.ReadDir(string(f)) // what cannot be read is a miss
	for _, entry := range entries {
		if !entry.IsDir() || len(entry.Name()) != 2*sha256.Size {
			continue
		}
		setup := Setup{Dir: filepath.Join(string(f), entry.Name())}
		if err := setup.read(); !errors.Is(err, fs.ErrPermission) {
			setups = append(setups, setup)
		}
	}
	slices.SortFunc(setups, func(a, b Setup) int { return b.UsedAt.Compare(a.UsedAt) })
	return setups
}

func (s *Setup) read() error {
	file, info, err := hostpath.OpenRegular(open, s.path(recordFile))
	if err != nil {
		return err
	}
	defer file.Close()
	encoded, err := io.ReadAll(io.LimitReader(file, longestRecord))
	if err != nil || digestOf(encoded) != filepath.Base(s.Dir) {
		return ErrDamaged
	}
	s.UsedAt = info.ModTime()
	var found document
	if json.Unmarshal(encoded, &found) == nil && found.Format == format {
		s.document = found
	}
	return nil
}

func (s Setup) path(name string) string { return filepath.Join(s.Dir, name) }

// File is what the backend exported.
func (s Setup) File() string { return s.path(filesFile) }

// Manifest lists what sbx had copied into the workspace.
func (s Setup) Manifest() ([]byte, error) {
	file, _, err := hostpath.OpenRegular(open, s.path(manifestFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(file)
	if err == nil && digestOf(data) != s.ManifestDigest {
		return nil, ErrDamaged
	}
	return data, err
}

// Hold keeps the entry from being removed.
func (s Setup) Hold(ctx context.Context) (release func(), _ error) {
	hold, err := hostfs.ShareFolder(ctx, s.Dir)
	return hold.Release, err
}

// Verify reads all of the files of an entry that is held.
func (s Setup) Verify(ctx context.Context) error {
	_, err := s.Manifest()
	if err == nil {
		var files workspace.Entry
		if files, err = workspace.DescribeFile(ctx, open, s.File()); err == nil && hex.EncodeToString(files.Digest[:]) != s.FilesDigest {
			return ErrDamaged
		}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, hostpath.ErrNotRegular) || errors.Is(err, syscall.ELOOP) {
		return ErrDamaged
	}
	return err
}

// Touch records a use of a setup, and so of those with its first steps. If that fails, they only look older.
func (f Folder) Touch(used Setup) {
	for _, s := range f.List() {
		if s.Dir == used.Dir || s.Project == used.Project && used.Key.Extends(s.Key) {
			_ = os.Chtimes(s.path(recordFile), time.Time{}, time.Now())
		}
	}
}

// Snapshot describes the setup as state would. Its manifest is not in state.
func (s Setup) Snapshot() *model.Snapshot {
	snapshot := &model.Snapshot{Kind: model.SnapshotSetup, Phase: model.PhaseReady, Key: s.Key, Altered: s.Altered, Pinned: s.Pinned, Tags: s.Tags}
	snapshot.Of.Manifest, snapshot.Of.Fingerprints = s.ManifestDigest, s.Fingerprints
	snapshot.Of.Spec.Workspace = model.Workspace{Head: s.Head, Checkout: s.Checkout, Exclude: s.Exclude}
	for _, name := range s.Steps {
		snapshot.Of.Spec.Setup = append(snapshot.Of.Spec.Setup, model.Step{Name: name})
	}
	return snapshot
}
