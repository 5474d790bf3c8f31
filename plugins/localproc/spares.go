package localproc

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/treecopy"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// A spare is a copy of a snapshot that no sandbox has. Destroying a copy reverts its changes and
// makes it a spare, and the next create takes that with one rename. An overlay would need no spares,
// but one that an ordinary user mounts cannot rename folders.
const (
	maxSpares = 4 // of one snapshot

	sparesDir = "spares" // of a snapshot: by boot, and then by number
	spareDir  = "spare"  // of a sandbox: its folders on their way to or from sparesDir
	indexFile = "index"  // of a sandbox or a spare: an indexHeader, and then a treecopy.Index
)

type indexHeader struct {
	Snapshot string // that the folders are a copy of
	Boot     string

	// Shared says that a program on the host, such as an editor, may still have one of the folders open.
	Shared bool
}

// bootID changes when the machine restarts, which may have lost files that were not flushed.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // see canRevert
	return strings.TrimSpace(string(id))
})

func (b *backend) canRevert() bool {
	dir := b.root
	for isMissing(dir) {
		dir = filepath.Dir(dir)
	}
	return bootID() != "" && treecopy.TracksChanges(dir)
}

// baseSupport leaves out Landlock, since only a PID namespace proves that no process still has the folders.
func (b *backend) baseSupport(namespaces sdk.Support) sdk.Support {
	switch {
	case !namespaces.Available:
		return namespaces
	case !b.canRevert():
		return sdk.Unsupported(b.root+" is not on ext4, XFS or Btrfs", `set root in backend "localproc" to a folder that is`)
	default:
		return sdk.Supported("a copy that is reverted and used again")
	}
}

// hasRoom reports whether the disk would be far from full after so many more bytes.
func hasRoom(dir string, size int64) bool {
	var disk unix.Statfs_t
	return unix.Statfs(dir, &disk) == nil && float64(disk.Bavail)*float64(disk.Bsize) > float64(2*size)+1<<30
}

// copyRequest copies the snapshot into a sandbox.
func (s snapshot) copyRequest(x box, contents treecopy.Result) treecopy.Request {
	return treecopy.Request{Trees: trees(s.box, x), Scratch: x.path(scratchDir), FromArchive: true, Modes: contents.Modes, Chown: true}
}

func (s snapshot) spareSlots() (slots []string) {
	for number := range maxSpares {
		slots = append(slots, filepath.Join(s.path(sparesDir), bootID(), strconv.Itoa(number)))
	}
	return slots
}

// index records that the sandbox's folders are as the snapshot's. If that fails, they only make no spare.
func (s snapshot) index(ctx context.Context, x box, shared bool) {
	index, _, err := treecopy.NewIndex(ctx, s.copyRequest(x, treecopy.Result{}))
	if err != nil || x.writeIndex(indexHeader{Snapshot: s.id, Boot: bootID(), Shared: shared}, index) != nil {
		_ = os.Remove(x.path(indexFile))
	}
}

func (x box) writeIndex(header indexHeader, index *treecopy.Index) error {
	// A new file, since ext4 flushes one that is truncated and written again.
	_ = os.Remove(x.path(indexFile))
	file, err := os.OpenFile(x.path(indexFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	encoder := gob.NewEncoder(file)
	return cmp.Or(encoder.Encode(header), encoder.Encode(index), file.Close())
}

// readIndex stops after the header if index is nil.
func (x box) readIndex(index *treecopy.Index) (header indexHeader, err error) {
	file, err := os.Open(x.path(indexFile))
	if err != nil {
		return header, err
	}
	defer file.Close()
	decoder := gob.NewDecoder(bufio.NewReader(file))
	if err = decoder.Decode(&header); err == nil && index != nil {
		err = decoder.Decode(index)
	}
	return header, err
}

// revert undoes the changes to a sandbox's folders. The caller has the snapshot's shared lock.
func (s snapshot) revert(ctx context.Context, x box, contents treecopy.Result, shared bool) error {
	var index treecopy.Index
	header, err := x.readIndex(&index)
	if err == nil {
		err = index.Revert(ctx, s.copyRequest(x, contents))
	}
	if err != nil {
		return err
	}
	header.Shared = shared
	return x.writeIndex(header, &index)
}

// moveSpare renames each of a sandbox's folders, and its index, to or from its spareDir.
func (x box) moveSpare(move func(own, spare string) error) error {
	for i, own := range append(x.folders(), x.path(indexFile)) {
		if err := move(own, filepath.Join(x.path(spareDir), strconv.Itoa(i))); err != nil {
			return err
		}
	}
	return nil
}

// takeSpare gives a sandbox that has no folders those of a spare. After a failure they must be cleared.
func (s snapshot) takeSpare(ctx context.Context, x box, contents treecopy.Result, shared bool) error {
	if !slices.ContainsFunc(s.spareSlots(), func(slot string) bool { return os.Rename(slot, x.path(spareDir)) == nil }) {
		return errors.New("there is no spare")
	}
	if err := x.moveSpare(func(own, spare string) error { return os.Rename(spare, own) }); err != nil {
		return err
	}
	header, err := x.readIndex(nil)
	if err != nil || !header.Shared && !shared {
		return err
	}
	return s.revert(ctx, x, contents, shared)
}

// makeSpare moves away the folders of a sandbox whose processes have ended, if its
// snapshot can use them. Whatever it leaves, or fails at, is removed with the sandbox.
func (b *backend) makeSpare(ctx context.Context, x box, owner string) error {
	spec, err := x.readSpec()
	if err != nil || !spec.Reverts {
		return err
	}
	header, err := x.readIndex(nil)
	if err != nil || header.Boot != bootID() {
		return err
	}
	s := b.snapshot(header.Snapshot)
	folderLock, err := s.records().LockShared(ctx, owner)
	if err != nil {
		return err
	}
	defer folderLock.Release()
	contents, err := s.contents()
	if err != nil || !hasRoom(b.root, contents.Size) || !slices.ContainsFunc(s.spareSlots(), isMissing) {
		return err
	}
	// From here on, the sandbox is partly removed.
	if err := cmp.Or(os.Remove(x.path(specFile)), hostfs.RemoveTree(x.path(spareDir)), s.removeOldSpares()); err != nil {
		return err
	}
	if err := s.revert(ctx, x, contents, header.Shared); err != nil {
		return err
	}
	if err := cmp.Or(os.Mkdir(x.path(spareDir), 0o700), x.moveSpare(os.Rename)); err != nil {
		return err
	}
	for _, slot := range s.spareSlots() {
		if err = cmp.Or(os.MkdirAll(filepath.Dir(slot), 0o700), os.Rename(x.path(spareDir), slot)); err == nil {
			break
		}
	}
	return err
}

// removeOldSpares removes those from before the machine restarted.
func (s snapshot) removeOldSpares() (err error) {
	boots, _ := os.ReadDir(s.path(sparesDir)) // there may be none
	for _, boot := range boots {
		if boot.Name() != bootID() {
			err = cmp.Or(err, hostfs.RemoveTree(filepath.Join(s.path(sparesDir), boot.Name())))
		}
	}
	return err
}
