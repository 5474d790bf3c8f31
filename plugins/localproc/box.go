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

// box locates one sandbox's files: the workspace <root>/<id>, and the private folder
// <root>/<id>.d, of which the sandbox sees only the home and temp folders. If a host folder is
// mounted as the workspace, <root>/<id> stays empty.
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
	cgroupsFile = "cgroups" // lists the sandbox's cgroups; written before they are created
	socketFile  = "socket"
	homeDir     = "home"
	tmpDir      = "tmp"
	varTmpDir   = "var-tmp"
	linkedDir   = "linked" // copies of the files that /etc links to
)

var errIncomplete = sdk.Errorf(sdk.CodeInvalid, "the sandbox was only partly made or removed")

func (x box) workspace() string       { return filepath.Join(x.root, x.id) }
func (x box) private() string         { return x.workspace() + privateSuffix }
func (x box) path(name string) string { return filepath.Join(x.private(), name) }

// hostWorkspace is the host's folder that the sandbox has as its workspace.
func (x box) hostWorkspace(spec boxSpec) string { return cmp.Or(spec.mountSource(), x.workspace()) }

// records is the private folder, which has the sandbox's owner and its lock.
func (x box) records() owned.Folder { return owned.Folder{Dir: x.private(), Name: "sandbox " + x.id} }

// traversable lets other users enter a folder, but not list it.
const traversable = 0o711

// mkdirTraversable creates a folder and its missing parents with that mode, whatever the umask.
func mkdirTraversable(dir string) error {
	if !isMissing(dir) {
		return nil
	}
	if err := mkdirTraversable(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, traversable); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(dir, traversable)
}

// folders returns the folders that the sandbox's commands can write.
func (x box) folders() []string {
	return []string{x.workspace(), x.path(homeDir), x.path(tmpDir), x.path(varTmpDir)}
}

func (x box) makeFolders(spec boxSpec) error {
	for _, dir := range x.folders() {
		err := os.MkdirAll(dir, 0o700)
		if err == nil && spec.confined() {
			err = chownToSandbox(dir, spec.Isolation)
		}
		if err != nil {
			return fmt.Errorf("making the sandbox's folders: %w", err)
		}
	}
	if spec.Isolation.UID != 0 { // without mounts, that user reaches the home and temp folders through this one
		if err := os.Chmod(x.private(), traversable); err != nil {
			return fmt.Errorf("making the sandbox's folders: %w", err)
		}
	}
	return nil
}

// writeSpec replaces the spec atomically. If durable, it also syncs it, so that a power cut cannot
// bring back the previous policy.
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
	sandbox := sdk.Sandbox{ID: x.id, BackendID: x.id, WorkspacePath: insideWorkspace, HostPath: x.hostWorkspace(spec)}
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
		sandbox.Status, sandbox.ExpiresAt = sdk.StatusRunning, spec.expiry().Deadline(ctx, func() (sdk.Guest, error) { return x.guest() })
	case !x.expiredAt(spec).IsZero():
		sandbox.Status, sandbox.Cause, sandbox.ExpiresAt = sdk.StatusStopped, sdk.CauseExpired, x.expiredAt(spec)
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

// destroy needs the sandbox's lock. If it is interrupted, a later call can finish it.
func (x box) destroy(ctx context.Context) error {
	if err := x.endProcesses(ctx); err != nil {
		return err
	}
	return x.removeFiles()
}

func (x box) removeFiles() error {
	return x.records().Remove(append([]string{x.path(specFile)}, x.folders()...)...)
}
