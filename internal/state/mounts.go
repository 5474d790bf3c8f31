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

// MountedFolder lists the configuration files that a folder had before it was
// mounted, and that no sandbox can therefore have written. It describes this
// machine's disk, so it is a file in sbx's home even with shared state.
type MountedFolder struct {
	Folder string   `json:"folder"`
	Known  []string `json:"known"` // relative to Folder
}

const mountSuffix = ".json"

func mountsDir(home string) string { return filepath.Join(home, "mounts") }

func (m MountedFolder) path(home string) string {
	return filepath.Join(mountsDir(home), ManifestKey([]byte(m.Folder))+mountSuffix)
}

// MountedFolders lists the folders that were saved.
func MountedFolders(home string) ([]MountedFolder, error) {
	entries, err := os.ReadDir(mountsDir(home))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing mounted folders: %w", err)
	}
	var folders []MountedFolder
	for _, entry := range entries {
		path := filepath.Join(mountsDir(home), entry.Name())
		document, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) || filepath.Ext(path) != mountSuffix {
			continue
		}
		var m MountedFolder
		if err == nil {
			err = json.Unmarshal(document, &m)
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", path, err)
		}
		folders = append(folders, m)
	}
	return folders, nil
}

// Save records the folder, atomically.
func (m MountedFolder) Save(home string) error {
	document, err := json.Marshal(m)
	if err == nil {
		err = os.MkdirAll(mountsDir(home), 0o700)
	}
	if err == nil {
		err = atomicfile.Write(m.path(home), document, 0o600)
	}
	if err != nil {
		return fmt.Errorf("recording that %s is mounted: %w", m.Folder, err)
	}
	return nil
}

// Remove forgets the folder.
func (m MountedFolder) Remove(home string) error { return os.Remove(m.path(home)) }
