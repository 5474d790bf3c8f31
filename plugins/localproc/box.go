package localproc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/hostfs/owned"
)

// box is one sandbox's files: the workspace <root>/<id>, and beside it a
// private folder <root>/<id>.d of which the sandbox sees only home and temp.
// Under a mount the former stays empty, and the mounted folder is no part of it.
type box struct {
	root, id string
}

// privateSuffix cannot be part of an id.
const privateSuffix = ".d"

// What the private folder holds.
const (
	// specFile is written once the folders exist, and removed before them.
	specFile = "spec.json"

	stoppedFile = "stopped" // present if the last guest was asked to end
	lockFile    = "lock"    // locked by the guest for as long as it lives
	cgroupsFile = "cgroups" // lists the sandbox's cgroups, from before they are made
	socketFile  = "socket"
	homeDir     = "home"
	tmpDir      = "tmp"
	varTmpDir   = "var-tmp"
)

var errIncomplete = sdk.Errorf(sdk.CodeInvalid, "the sandbox was only partly made or removed")

func (x box) workspace() string       { return filepath.Join(x.root, x.id) }
func (x box) private() string         { return x.workspace() + privateSuffix }
func (x box) path(name string) string { return filepath.Join(x.private(), name) }

// records is the private folder, which has the sandbox's owner and its lock.
func (x box) records() owned.Folder { return owned.Folder{Dir: x.private(), Name: "sandbox " + x.id} }

// passable lets other users go through a folder, but not list it.
const passable = 0o711

// makePassable makes what is missing of a folder's path, whatever the umask.
func makePassable(dir string) error {
	if !isMissing(dir) {
		return nil
	}
	if err := makePassable(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, passable); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(dir, passable)
}

// folders are all that the sandbox's commands can write of it.
func (x box) folders() []string {
	return []string{x.workspace(), x.path(homeDir), x.path(tmpDir), x.path(varTmpDir)}
}

// furnish makes the sandbox's folders, and then records its spec.
func (x box) furnish(spec boxSpec) error {
	if err := x.makeFolders(spec); err != nil {
		return err
	}
	return x.writeSpec(spec, false)
}

func (x box) makeFolders(spec boxSpec) error {
	for _, dir := range x.folders() {
		err := os.MkdirAll(dir, 0o700)
		if err == nil && spec.confined() {
			err = giveToSandbox(dir, spec.Isolation)
		}
		if err != nil {
			return fmt.Errorf("making the sandbox's folders: %w", err)
		}
	}
	if spec.Isolation.UID != 0 { // who has no mounts to lead to the home and temp folders
		if err := os.Chmod(x.private(), passable); err != nil {
			return fmt.Errorf("making the sandbox's folders: %w", err)
		}
	}
	return nil
}

// writeSpec replaces the spec in one step. A durable one is on the disk when it
// returns, so that a power cut cannot bring back the policy before it.
func (x box) writeSpec(spec boxSpec, durable bool) error {
	temporary := x.path(specFile + ".new")
	encoded, err := json.Marshal(spec)
	if err == nil {
		err = os.WriteFile(temporary, encoded, 0o600)
	}
	if err == nil && durable {
		err = flush(temporary)
	}
	if err == nil {
		err = os.Rename(temporary, x.path(specFile))
	}
	if err == nil && durable {
		err = flush(x.private())
	}
	if err != nil {
		return fmt.Errorf("recording the sandbox's settings: %w", err)
	}
	return nil
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (x box) readSpec() (boxSpec, error) {
	var spec boxSpec
	encoded, err := os.ReadFile(x.path(specFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return spec, x.records().ErrUnreadable(err)
	}
	if json.Unmarshal(encoded, &spec) != nil {
		return boxSpec{}, errIncomplete
	}
	return spec, nil
}

func (x box) inspect(ctx context.Context) (sdk.Sandbox, error) {
	spec, specErr := x.readSpec()
	sandbox := sdk.Sandbox{ID: x.id, BackendID: x.id, WorkspacePath: insideWorkspace, HostPath: cmp.Or(spec.mountSource(), x.workspace())}
	if specErr != nil && !errors.Is(specErr, errIncomplete) {
		return sdk.Sandbox{}, specErr
	}
	if !spec.namespaced() {
		sandbox.WorkspacePath = x.workspace()
	}
	if specErr == nil {
		sandbox.Fingerprints = spec.fingerprints()
	}
	sandbox.CreatedAt, sandbox.ExpiresAt = spec.CreatedAt, spec.expiry().At
	if info, err := os.Lstat(x.path(owned.Link)); specErr != nil && err == nil {
		sandbox.CreatedAt = info.ModTime()
	}
	pid, running, err := x.lockHolder()
	switch {
	case err != nil:
		return sdk.Sandbox{}, err
	case specErr != nil:
		sandbox.Status, sandbox.Detail = sdk.StatusFailed, specErr.Error()
	case isMissing(sandbox.HostPath):
		sandbox.Status, sandbox.Detail = sdk.StatusFailed, "its workspace, "+sandbox.HostPath+", was removed"
	case running && hostfs.Stopped(pid):
		sandbox.Status, sandbox.Detail = sdk.StatusRunning, "its guest is frozen: a signal has stopped it"
	case running:
		sandbox.Status, sandbox.ExpiresAt = sdk.StatusRunning, spec.expiry().Deadline(ctx, x.guest)
	case x.expired(spec):
		sandbox.Status, sandbox.Cause = sdk.StatusStopped, sdk.CauseExpired
	case isMissing(x.path(stoppedFile)):
		sandbox.Status, sandbox.Detail = sdk.StatusStopped, "its guest was killed, or the machine restarted"
	default:
		sandbox.Status, sandbox.Cause = sdk.StatusStopped, sdk.CauseRequested
	}
	return sandbox, nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// destroy ends a held sandbox, in an order that a later call can carry on with.
func (x box) destroy(ctx context.Context) error {
	if err := x.endProcesses(ctx); err != nil {
		return err
	}
	return x.removeFiles()
}

func (x box) removeFiles() error {
	return x.records().Remove(append([]string{x.path(specFile)}, x.folders()...)...)
}
