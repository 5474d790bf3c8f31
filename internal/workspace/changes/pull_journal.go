package changes

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// A pull keeps new files, and the host's files that it sets aside, in a stage: a
// folder at the top of the source.
const stagePrefix = ".sbx-pull-"

var stageName = regexp.MustCompile(`(?i)^\.sbx-pull-[A-Z2-7]{8}$`)

// journal says what a stage is for. A sandbox or a cloned repository can put
// anything in the source, so the journal is kept outside, under the stage's name.
//
// It is written twice: with Moves before the first rename, and with Arrived in
// their place once there is nothing left to undo.
type journal struct {
	Source   string // without links
	Stage    string
	Identity string // of the stage, to recognise it after the source has moved
	Baseline workspace.Baseline

	Moves []move
	Made  []string // the folders that the moves make, outermost first

	Arrived receipt
	Prune   []string // the folders to remove if they are empty, innermost first
}

// move is one change on the host.
type move struct {
	Removes, Replaces *workspace.Entry // the host's files
	Writes            *workspace.Entry
	Brings            receipt
}

// role is the prefix of a file's name in a stage, and says what its move uses it for.
type role string

const (
	incoming     role = "new-"    // it leaves the stage when it is put in place
	removed      role = "old-"    // the host's file that is deleted or renamed
	displaced    role = "was-"    // the host's file that is replaced
	linked       role = "link-"   // the same, as a hard link: its path is never empty
	emptyFolders role = "folder-" // empty folders that were in the way
)

func (j *journal) staged(r role, move int) string {
	return j.Stage + "/" + string(r) + strconv.Itoa(move)
}

// checkpoint precedes each step that changes the disk. Tests end a pull there.
var checkpoint = func(_, _ string) {}

// partial ends the name of a file that is being written. The name is fixed, so
// that kills do not pile them up.
const partial = ".partial"

// store replaces a journal or a receipt, and returns once that is on disk.
func store(name string, value any) error {
	checkpoint("write", name)
	file, err := os.OpenFile(name+partial, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// JSON would mangle paths that are not UTF-8.
	if err := errors.Join(gob.NewEncoder(file).Encode(value), flush(file, nil)); err != nil {
		return err
	}
	checkpoint("store", name)
	if err := os.Rename(name+partial, name); err != nil {
		return err
	}
	return flush(os.Open(filepath.Dir(name)))
}

func load(name string, value any) error {
	content, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	if err := gob.NewDecoder(bytes.NewReader(content)).Decode(value); err != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	return nil
}

func discard(name string) error {
	checkpoint("discard", name)
	for _, name := range []string{name + partial, name} {
		if err := os.Remove(name); err != nil && !hostpath.IsMissing(err) {
			return err
		}
	}
	return nil
}

// flush syncs and closes a file or folder that was just opened.
func flush(file *os.File, err error) error {
	if err != nil {
		return err
	}
	err = file.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil // some file systems cannot, for a folder
	}
	return errors.Join(err, file.Close())
}
