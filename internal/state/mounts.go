package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
)

// MountedFolder lists the configuration files of a mounted folder that no sandbox
// wrote. It is about this machine's disk, so it is a file in sbx's home
// wherever the records are.
type MountedFolder struct {
	Folder string   `json:"folder"`
	Known  []string `json:"known"` // relative to Folder
}

const watchSuffix = ".json"

func watchDir(home string) string { return filepath.Join(home, "mounts") }

func (w MountedFolder) path(home string) string {
	return filepath.Join(watchDir(home), ManifestKey([]byte(w.Folder))+watchSuffix)
}

// MountedFolders returns every watch.
func MountedFolders(home string) ([]MountedFolder, error) {
	entries, err := os.ReadDir(watchDir(home))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing mounted folders: %w", err)
	}
	var watches []MountedFolder
	for _, entry := range entries {
		path := filepath.Join(watchDir(home), entry.Name())
		document, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) || filepath.Ext(path) != watchSuffix {
			continue
		}
		var w MountedFolder
		if err == nil {
			err = json.Unmarshal(document, &w)
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", path, err)
		}
		watches = append(watches, w)
	}
	return watches, nil
}

// Save writes the watch, whole or not at all.
func (w MountedFolder) Save(home string) error {
	document, err := json.Marshal(w)
	if err == nil {
		err = os.MkdirAll(watchDir(home), 0o700)
	}
	if err == nil {
		err = atomicfile.Write(w.path(home), document, 0o600)
	}
	if err != nil {
		return fmt.Errorf("recording that %s is mounted: %w", w.Folder, err)
	}
	return nil
}

// Remove ends the watch.
func (w MountedFolder) Remove(home string) error { return os.Remove(w.path(home)) }
