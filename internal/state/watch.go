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

// Watch lists the configuration files of a mounted folder that no sandbox
// wrote. It is about this machine's disk, so it is a file in sbx's home
// wherever the records are.
type Watch struct {
	Folder string   `json:"folder"`
	Known  []string `json:"known"` // relative to Folder
}

const watchSuffix = ".json"

func watchDir(home string) string { return filepath.Join(home, "mounts") }

func (w Watch) path(home string) string {
	return filepath.Join(watchDir(home), ManifestKey([]byte(w.Folder))+watchSuffix)
}

// Watches returns every watch.
func Watches(home string) ([]Watch, error) {
	entries, err := os.ReadDir(watchDir(home))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing mounted folders: %w", err)
	}
	var watches []Watch
	for _, entry := range entries {
		path := filepath.Join(watchDir(home), entry.Name())
		document, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) || filepath.Ext(path) != watchSuffix {
			continue
		}
		var w Watch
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
func (w Watch) Save(home string) error {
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
func (w Watch) Remove(home string) error { return os.Remove(w.path(home)) }
